"""The report's files, and the command that writes them."""

import csv
import io
import unicodedata
from html.parser import HTMLParser

import pypdfium2
import pytest

from brainloop import BrainLoopError
from brainloop.dashboards.report import render
from brainloop.dashboards.report.spreadsheet import to_csv
from brainloop.sdk.report_files import read_report
from tests.sla.seeded import NASTY
from tests.support import run_cli


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html.decode())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def squeezed(text):
    """Text taken from a PDF can have a radical for the character that shares its glyph."""
    return "".join(unicodedata.normalize("NFKC", text).split())


def test_markup_stays_text_in_html_which_needs_no_other_file(seeded):
    page = Page(render(seeded.report, "html"))
    assert page.text.count(NASTY) >= 2 + 10 + 2  # the name twice, the goals, and two reasons
    assert not page.tags & {"script", "a", "img", "link", "iframe"}
    assert not page.attributes & {"src", "href"}
    assert seeded.report.checkpoint.text in page.text


def test_the_pdf_has_every_outcome_on_page_one_and_keeps_markup_as_text(seeded):
    report = seeded.report
    document = pypdfium2.PdfDocument(render(report, "pdf"))
    pages = [squeezed(page.get_textpage().get_text_range()) for page in document]
    for text in (NASTY, report.customer, report.summary, *(it.shown for it in report.objectives)):
        assert squeezed(text) in pages[0]


def test_the_checkpoint_is_found_in_each_file_and_in_text_copied_from_the_pdf(seeded, tmp_path):
    report = seeded.report
    last_page = list(pypdfium2.PdfDocument(render(report, "pdf")))[-1]
    copied = last_page.get_textpage().get_text_range().encode()
    windows = copied.decode().encode("cp1252", "replace")
    for data in (*(render(report, it) for it in ("html", "csv")), copied, windows):
        (tmp_path / "kept").write_bytes(data)
        assert read_report(tmp_path / "kept") == (report.checkpoint.text, "2026-11")
    with pytest.raises(BrainLoopError, match="holds no checkpoint"):
        read_report(seeded.sla)


def test_formulas_stay_text_in_csv_and_numbers_stay_numbers(seeded):
    rows = list(csv.DictReader(io.StringIO(render(seeded.report, "csv").decode("utf-8-sig"))))
    assert {(it["sla"], it["customer"]) for it in rows} == {(f"'{NASTY}", "'@SUM(1+1) 示例汽车")}
    month = {it["kpi"]: float(it["value"]) for it in rows if it["span"] == "month"}
    assert month == {it.kpi: it.value for it in seeded.report.objectives}
    assert sum(it["span"] == "day" for it in rows) == 30 * len(month)


@pytest.mark.parametrize("text", ["=1", "+1", "-1", "@A1", " =1", "\t1", "\r1", "\n=1", "\uff1d1"])
def test_whatever_starts_a_formula_is_quoted(text):
    assert to_csv([[text, -1, None, 'a",=1']]).decode("utf-8-sig") == (
        f'"\'{text}",-1,"","a"",=1"\r\n'
    )


def test_the_command_writes_files_and_computes_them_again(seeded, tmp_path):
    report = "--data", seeded.folder, "report", seeded.sla
    first, again = tmp_path / "first.json", tmp_path / "again.JSON"
    done = run_cli(*report, "--month", "2026-11", "-o", first, "-o", tmp_path / "r.pdf", code=1)
    assert "Missed" in done.stdout
    assert (tmp_path / "r.pdf").read_bytes().startswith(b"%PDF")
    done = run_cli(*report, "--checkpoint", first, "-o", again, "--json", code=1)
    assert done.json["objectives"][0].keys() >= {"kpi", "value", "good", "total", "met"}
    assert again.read_bytes() == first.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["-o", "r.docx"], "must end in"), (["--month", "Nov 26"], "Write it as 2026-11")],
)
def test_the_command_names_bad_input(seeded, arguments, cause):
    assert (
        cause in run_cli("--data", seeded.folder, "report", seeded.sla, *arguments, code=2).stderr
    )


def test_a_missing_font_is_named_and_no_pdf_of_boxes_is_written(seeded, tmp_path):
    fonts, pdf = tmp_path / "fonts.conf", tmp_path / "r.pdf"
    fonts.write_text(
        f"<fontconfig><dir>{tmp_path}</dir><cachedir>{tmp_path}</cachedir></fontconfig>"
    )
    report = "--data", seeded.folder, "report", seeded.sla, "-o", pdf
    done = run_cli(*report, code=2, env={"FONTCONFIG_FILE": str(fonts)})
    assert "apt install fonts-noto-cjk" in done.stderr
    assert not pdf.exists()


def test_each_command_points_out_a_misspelt_name(seeded, tmp_path):
    (tmp_path / "sla.yaml").write_text(seeded.sla.read_text().replace("agent: line", "agent: Line"))
    for command in (["report"], ["sla", "budgets"], ["sla", "apply"]):
        done = run_cli("--data", seeded.folder, *command, tmp_path / "sla.yaml")
        assert "no agent 'Line' yet, so it selects nothing. The nearest is 'line'" in done.stderr
    seeded.client.remove_sla(seeded.report.name)
