import json
import zipfile
from datetime import date

import openpyxl
import pytest

from brainloop import BrainLoopError
from brainloop.domain.reviews import RowOutcome
from brainloop.ingest.verdicts import VerdictTable
from tests.support import run_cli
from tests.traces.otlp import TRACE, span, tool

CLEAN = [("1042", "right", "Très bien, merci"), ("a-2", "wrong", "")]
SAVED = {
    "plain": 'intent_id,verdict,reason\n1042,right,"Très bien, merci"\na-2,wrong,\n',
    "from a German Excel": (
        "sep=;\r\nIntent ID;Verdict;Comment\r\n1042;WAHR;Très bien, merci\r\na-2;FALSCH;\r\n"
    ),
    "with a title, gaps and a total": (
        "Review, March\n\n,Verdict ,Notes,IntentId\n,,,\n"
        ',Pass,"Très bien, merci",1042.0\n,,,a-3\n, 0,, a-2\n,,,Total\n'
    ),
    "joined": "id\tcorrect\tnote\n1042\t✓\tTrès bien, merci\nid\tcorrect\tnote\na-2\tNo\n",
}


@pytest.fixture
def read(tmp_path):
    """Gives the rows that would be sent, and the report."""

    def read(data=None, name="table.csv", match=None, order=None, encoding=None, **mapped):
        def send(rows):
            sent.extend((it.key, it.verdict, it.reason) for it in rows)
            return [RowOutcome(outcome="recorded")] * len(rows)

        file, sent = tmp_path / name, []
        if data is not None:
            file.write_bytes(data.encode() if isinstance(data, str) else data)
        return sent, VerdictTable(match, mapped, "person", order).record(file, send, encoding)

    return read


@pytest.fixture
def give(project, tmp_path):
    def give(text, match=None):
        (tmp_path / "table.csv").write_text(text)
        table = VerdictTable(match, {}, "person", None)
        return table.record(
            tmp_path / "table.csv", lambda it: project.client.verdicts(it, match=match)
        )

    return give


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", SAVED)
def test_a_table_as_people_save_it_gives_the_same_verdicts(read, form, encoding):
    sent, report = read(SAVED[form].encode(encoding))

    assert (sent, report.problems) == (CLEAN, [])


def test_a_workbook_is_read_from_each_sheet_that_has_the_columns(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["How to review"])
    for name, row in (("May", [1042, True, CLEAN[0][2]]), ("June", ["a-2", 0])):
        sheet = book.create_sheet(name)
        for cells in (["Reviews"], [], ["Ticket No.", "Verdict", "Reason"], row):
            sheet.append(cells)
    sheet.append([1234567890123456789, "right"])
    sheet.append([date(2026, 3, 4), "right"])
    book.save(tmp_path / "table.xlsx")

    sent, report = read(name="table.xlsx", match="ticket")

    assert sent == CLEAN
    assert [it.position for it in report.problems] == ["sheet June, row 5", "sheet June, row 6"]


def test_a_merged_cell_speaks_for_all_its_rows(read, tmp_path):
    book = openpyxl.Workbook()
    for cells in (["id", "verdict"], ["a", "wrong"], ["b"]):
        book.active.append(cells)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "table.xlsx")

    assert read(name="table.xlsx")[0] == [("a", "wrong", ""), ("b", "wrong", "")]


def with_stray_cell(file, place):
    """The sheet says that it is as small as it was without that cell."""
    book = openpyxl.Workbook()
    for cells in (["id", "verdict"], ["a", "wrong"]):
        book.active.append(cells)
    book.active[place] = "x"
    book.save(file)
    with zipfile.ZipFile(file) as saved:
        parts = {it: saved.read(it) for it in saved.namelist()}
    with zipfile.ZipFile(file, "w") as saved:
        for name, part in parts.items():
            saved.writestr(name, part.replace(f"A1:{place}".encode(), b"A1:B2"))


@pytest.mark.parametrize("place", ["BZ1048576", "XFD1048576"])
def test_a_sheet_that_would_fill_the_memory_is_refused_whatever_size_it_states(
    read, tmp_path, place
):
    with_stray_cell(tmp_path / "table.xlsx", place)

    with pytest.raises(BrainLoopError, match="far from the others"):
        read(name="table.xlsx")


def test_a_stray_cell_that_fits_changes_nothing(read, tmp_path):
    with_stray_cell(tmp_path / "table.xlsx", "D1048576")

    assert read(name="table.xlsx")[0] == [("a", "wrong", "")]


def test_another_separator_inside_quotes_is_text(read):
    rows = ["id,verdict,reason", 'a,wrong,"Late;"', *(f"{n},right," for n in range(15_000))]

    assert read("\n".join(rows))[0][0] == ("a", "wrong", "Late;")


def test_a_code_page_is_named_and_never_guessed(read):
    data = SAVED["plain"].encode("cp1252")

    assert read(data, encoding="cp1252")[0] == CLEAN
    with pytest.raises(BrainLoopError, match="--encoding cp1252"):
        read(data)


def test_a_mapped_column_must_exist_and_gives_no_other_field(read):
    table = "id,verdict,notes,x,x\na,wrong,Ana,1,2"

    assert read(table, reviewer="Notes")[0] == [("a", "wrong", "(Ana)")]
    with pytest.raises(BrainLoopError, match="a column 'Step'"):
        read(table, action="Step")


def test_json_lines_are_a_table_too(read):
    lines = [
        {"intentId": 1042, "verdict": True, "reason": CLEAN[0][2]},
        7,
        {"intent_id": "a-2", "verdict": 0},
    ]
    sent, report = read("\n".join(map(json.dumps, lines)), "table.jsonl")

    assert (sent, [it.position for it in report.problems]) == (CLEAN, ["line 2"])


def test_rows_that_cannot_be_used_are_listed_and_stop_no_other(read):
    rows = "a,maybe", ",right", "1.23457E+17,right", "b,0.5", "c,right,so, so", "d,right", "e,"
    sent, report = read("\n".join(["intent_id,verdict", *rows]))

    assert (sent, report.blank) == ([("d", "right", "")], 1)
    causes = ("'maybe'", "nothing to match", "rounded", "'0.5'", "more cells")
    for number, (found, cause) in enumerate(zip(report.problems, causes, strict=True), start=2):
        assert (found.position, cause in found.problem) == (f"row {number}", True)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("table.csv", "ticket,grade\n7,right", "It has: ticket, grade"),
        ("table.csv", "", "It has: nothing"),
        ("table.csv", 'id,verdict,reason\na,right,"Good\nb,wrong,\n', "quotes in row 2"),
        ("table.csv", 'id,verdict,reason\na,right,"Good\nb,wrong,"Bad"\n', "quotes in row 2"),
        ("table.csv", '"ticket";"grade"\n"7";"right"', "It has: ticket, grade"),
        ("table.csv", "case,correct\n7,right", r"needs a column 'intent_id'\."),
        ("table.xlsx", "id,verdict", "Cannot read"),
        ("absent.csv", None, "No such file"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(read, name, data, cause):
    with pytest.raises(BrainLoopError, match=cause):
        read(data, name)


def test_of_rows_that_disagree_the_latest_counts(read):
    dated = "case,grade,date\na,wrong,02/03/2026\na,right,03/02/2026\n"
    columns = {"id": "case", "verdict": "grade"}

    assert read("id,verdict\na,wrong\na,right")[0] == [("a", "right", "")]
    assert read(dated, order="dmy", **columns)[0] == [("a", "wrong", "")]
    assert read("id,verdict,date\na,wrong,46097\na,right,2026-03-15")[0] == [("a", "wrong", "")]
    assert "--date-order" in read(dated, **columns)[1].problems[0].problem


def test_a_table_read_again_adds_nothing_and_a_verdict_can_change_back(project, give):
    project.send(span(1), tool(2))
    for verdict in ("right", "wrong", "right"):
        first, again = (give(f"intent_id,verdict\n{TRACE.upper()},{verdict}") for _ in range(2))
        assert (first.recorded, again.recorded, again.duplicates) == (1, 0, 1)
        assert project.client.intent(TRACE).verdict == verdict

    report = give(f"id,action_id,verdict\n{TRACE},{2:016x},wrong\n{TRACE},none,wrong")

    assert (report.recorded, "no action" in report.problems[0].problem) == (1, True)
    assert project.figures("review_pass_rate", "action_false_success_rate") == (1, 1)


def test_a_tag_finds_its_intent_or_the_last_turn_or_waits_for_one(project, give):
    def root(number, ticket, **more):
        attributes = {"brainloop.tag.ticket": ticket, **more}
        return span(1, None, attributes, trace=f"{number:032x}", at=(number, number))

    chat = {"session.id": "s1"}
    project.send(
        root(1, "T-1"),
        root(2, "T-2", **chat),
        root(3, "T-2", **chat),
        root(4, "T-3"),
        root(5, "T-3"),
    )

    table = "Ticket,Verdict\nt-1,right\nT-2,wrong\nT-3,right\nT-'4,wrong"
    report, again = give(table, "ticket"), give(table, "ticket")
    project.send(tool(2, trace=f"{6:032x}"))
    project.send(root(6, "t-'4"), root(7, "T-'4"))

    assert (report.recorded, report.kept, again.duplicates) == (2, 1, 2)
    assert "2 intents have ticket T-3" in report.problems[0].problem
    verdicts = [project.client.intent(f"{number:032x}").verdict for number in range(1, 8)]
    assert verdicts == ["right", None, "wrong", None, None, "wrong", None]
    assert give("conversation,verdict\ns1,right", "conversation").recorded == 1
    with pytest.raises(BrainLoopError, match="Did you mean 'ticket'"):
        give("tiket,verdict\nT-1,right", "tiket")


def test_the_command_reports_each_kind_of_row_and_an_early_verdict_counts_later(project, tmp_path):
    late, file = "ab" * 16, tmp_path / "review.csv"
    file.write_text(
        f"intent_id,verdict,reason\n{TRACE},wrong,password=hunter22\n{late},right,\nx,[red],\n"
    )
    project.send(span(1))
    run = ("--url", project.server.url, "verdicts", file, "--key")

    done = run_cli(*run, project.key("approver"), code=2)
    project.send(span(1, trace=late))

    assert "recorded: 1. Kept until their intent arrives: 1." in done.stdout
    assert "row 4: The verdict is '[red]'" in done.stderr
    assert project.figures("verified", "false_successes") == (2, 1)
    assert "hunter22" not in str(project.client.events(TRACE))
    assert "ERR_FORBIDDEN" in run_cli(*run, project.key("agent"), code=2).stderr
