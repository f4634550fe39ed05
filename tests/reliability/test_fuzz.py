"""Each reader gets good input with seeded damage. It may accept it, or refuse it with a cause."""

import gzip
import json
import random
import zipfile
from collections import Counter
from contextlib import closing
from io import BytesIO

import pytest
from ruamel.yaml import YAML

import brainloop
from brainloop.domain import signed_notes
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.reviews import RowOutcome
from brainloop.domain.views import Caller
from brainloop.ingest.importer import Importer
from brainloop.ingest.otlp import receiving
from brainloop.ingest.transcripts import Options
from brainloop.ingest.verdicts import VerdictTable
from brainloop.projections.sla.file import parse_sla
from brainloop.replay.bundle import check_bundle, read_bundle
from brainloop.sdk.evidence import read_checkpoint
from brainloop.store.backup import read_backup, write_backup
from brainloop.store.committer import Committer
from brainloop.store.opening import open_recorder, open_store
from brainloop.store.restore import fill
from brainloop.store.settings import Settings
from tests.importing.logs import NOON, Receiver, agent, calls, chat, result, user
from tests.support import ROOT, SCALE, SUPPORT_POLICY, log_of, looked_up
from tests.traces import otlp

ODD = [
    None,
    True,
    -1,
    0,
    2**63,
    10**400,
    1e308,
    -0.5,
    float("nan"),
    "",
    " ",
    "\0",
    "\ud83d",
    "x" * 300,
]
ODD += ["../x", "{", "[[", "9999-12-31T23:59:59Z", "0001-01-01", "1e999", "100%", "٣", "²", "24:00"]
ODD += [[], [None], [[]], {}, {"": {}}, {"type": []}, {"$ref": "#"}, ["a", "a"]]
SPLINTERS = [
    *(bytes([it]) for it in b"\0\xff\n\r\"'\\{}[],:&*!|>%-#\t"),
    b"\xef\xbb\xbf",
    b"9" * 5000,
]
BUNDLES = ROOT / "tests" / "evidence" / "bundles"


def in_bytes(dice, data):
    data = bytearray(data)
    for _ in range(dice.choice([1, 1, 2, 5])):
        at, size = dice.randrange(len(data) + 1), dice.choice([0, 1, 1, 4, 30])
        other = dice.randrange(len(data) + 1)
        new = [b"", dice.randbytes(size), dice.choice(SPLINTERS), data[other : other + 30]]
        data[at : at + size if dice.random() < 0.95 else None] = dice.choice(new)
    return bytes(data)


def in_values(dice, value):
    def places(it):
        for key in (
            list(it) if isinstance(it, dict) else range(len(it)) if isinstance(it, list) else ()
        ):
            yield it, key
            yield from places(it[key])

    value = json.loads(json.dumps(value))
    found = list(places(value))
    for parent, key in dice.sample(found, dice.choice([1, 1, 2, 3])):
        other, its_key = dice.choice(found)
        parent[key] = json.loads(json.dumps(dice.choice([*ODD, *[other[its_key]] * 8])))
    return json.dumps(value).encode()


def in_json(dice, value):
    return (
        in_values(dice, value)
        if dice.random() < 0.7
        else in_bytes(dice, json.dumps(value).encode())
    )


def fuzz(read, damaged, rounds):
    outcomes, crashes = Counter(), {}
    for seed in range(rounds * SCALE):
        data = damaged(random.Random(seed))
        try:
            read(data)
            outcomes["accepted"] += 1
        except BrainLoopError as error:
            outcomes[error.code] += 1
        except BaseException as error:  # a panic in Rust is no Exception
            if isinstance(error, KeyboardInterrupt):
                raise
            crashes.setdefault(type(error), (seed, error))
    print(f"{rounds * SCALE:,} inputs: {dict(outcomes)}")
    if crashes:
        raise BaseExceptionGroup(
            f"Seeds {[it for it, _ in crashes.values()]}", [it for _, it in crashes.values()]
        )
    assert "ERR_INTERNAL" not in outcomes
    assert outcomes.total() > outcomes["accepted"], "Nothing was refused."


def saved(file, data):
    file.write_bytes(data)
    return file


def test_transcripts(tmp_path):
    use = {"type": "tool_use", "id": "t", "name": "pay", "input": {"a": 1}}
    spent = {"usage": {"input_tokens": 3, "output_tokens": 1}, "model": "m", "timestamp": NOON}
    runs = [
        chat(user(), calls(order=7), result(), agent(**spent), id="r", reward=1, duration=2),
        chat(
            user(),
            agent([use]),
            user([{"type": "tool_result", "tool_use_id": "t", "content": "ok"}]),
        ),
    ]

    def read(data):
        file = saved(tmp_path / ("log.json.gz" if data[:1] == b"\x1f" else "log.jsonl"), data)
        for bad in Importer(Options(), Receiver().send).run([file], id).problems:
            raise BrainLoopError("ERR_INVALID", bad.problem)

    def damaged(dice):
        data = in_json(dice, dice.choice(runs))
        return data if dice.random() < 0.9 else in_bytes(dice, gzip.compress(data, mtime=0))

    fuzz(read, damaged, 500)


@pytest.mark.parametrize("kind", ["json", "protobuf"])
def test_otlp_as_far_as_the_store(folder, kind, monkeypatch, caplog):
    said = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "Hi"}]}])
    attributes = {
        "gen_ai.input.messages": said,
        "gen_ai.request.model": "gpt-4o",
        "a": {"b": [1.5]},
    }

    def damaged(dice):
        trace = dice.randbytes(16).hex()
        spans = (
            otlp.span(1, trace=trace),
            otlp.chat(2, 5, attributes, trace=trace),
            otlp.tool(3, trace=trace),
        )
        request = dice.choice(
            [otlp.traces(*spans)] * 3 + [otlp.logs(otlp.evaluation(0.5, trace=trace))]
        )
        data = (
            in_json(dice, request) if kind == "json" else in_bytes(dice, otlp.as_protobuf(request))
        )
        return "resourceLogs" in request, data

    def read(given):
        caller, (logs, data) = Caller("root", "admin", "default"), given
        receiving.receive(
            None, receiving.Delivery(caller, logs, kind == "json", "identity", (), data)
        )

    with closing(Committer(open_store(Settings(folder)))) as committer:
        monkeypatch.setattr(receiving, "_committer", lambda _: committer)
        fuzz(read, damaged, 300)
    assert "A command failed" not in caplog.text
    with brainloop.open(folder) as client:
        assert client.replay().diverged == 0
        assert kind == "protobuf" or client.kpis()["intents"] > 100


def workbook(sheet, head=b""):
    sheets = '<sheets><sheet name="S" sheetId="1" r:id="r"/></sheets>'
    related = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = '<Relationships><Relationship Id="r" Type="{}/{}" Target="{}"/></Relationships>'
    with zipfile.ZipFile(data := BytesIO(), "w") as book:
        for name, text in {
            "_rels/.rels": link.format(related, "officeDocument", "xl/workbook.xml"),
            "xl/workbook.xml": f'<workbook xmlns:r="{related}">{sheets}</workbook>',
            "xl/_rels/workbook.xml.rels": link.format(related, "worksheet", "worksheets/s.xml"),
            "xl/worksheets/s.xml": b"<worksheet>%b<sheetData>%b</sheetData></worksheet>"
            % (head, sheet),
        }.items():
            book.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return data.getvalue()


def cells(**texts):
    cell = '<row><c r="{}" t="inlineStr"><is><t>{}</t></is></c></row>'
    return "".join(cell.format(*it) for it in texts.items()).encode()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "xlsx"])
def test_verdict_tables(tmp_path, suffix):
    row = {
        "intent_id": "i1",
        "verdict": "wrong",
        "reason": "Late",
        "reviewed_at": NOON,
        "basis": "sample",
    }
    text = f'{",".join(row)}\n{",".join(row.values())}\ni1,right,"a, b",3/4/2026,\n'.encode()
    sheet = cells(A1="intent_id", B1="verdict", A2="i1", B2="wrong")

    def damaged(dice):
        if suffix == "xlsx":
            return dice.choice([in_bytes(dice, workbook(sheet)), workbook(in_bytes(dice, sheet))])
        return (
            in_bytes(dice, text)
            if suffix == "csv"
            else b"\n".join(in_json(dice, row) for _ in "ab")
        )

    def read(data):
        table, file = VerdictTable(None, {}, "person", None), saved(tmp_path / f"t.{suffix}", data)
        report = table.record(file, lambda rows: [RowOutcome(outcome="recorded")] * len(rows))
        for bad in report.problems:
            raise BrainLoopError("ERR_INVALID", bad.problem)

    read(
        {
            "csv": text.rpartition(b"i1")[0],
            "jsonl": json.dumps(row).encode(),
            "xlsx": workbook(sheet),
        }[suffix]
    )
    fuzz(read, damaged, 30 if suffix == "xlsx" else 150)  # each workbook takes a process


@pytest.mark.parametrize(
    ("parse", "pattern"), [(parse_policy, "*.policy.yaml"), (parse_sla, "*.sla.yaml")]
)
def test_policies_and_slas(parse, pattern):
    texts = [it.read_bytes() for it in sorted((ROOT / "examples").rglob(pattern))]
    examples = [(it, YAML(typ="safe").load(it)) for it in texts if len(it) < 3000]

    def damaged(dice):
        text, value = dice.choice(examples)
        return in_values(dice, value) if dice.random() < 0.7 else in_bytes(dice, text)

    fuzz(lambda data: parse(data.decode(errors="replace")), damaged, 100)


def test_a_bundle_that_still_verifies_has_the_same_events(tmp_path):
    def events(bundle):
        return [bytes(it.event) for it in bundle.events]

    good = (BUNDLES / "passing.json").read_bytes()
    original, value = events(read_bundle(BUNDLES / "passing.json")), json.loads(good)

    def damaged(dice):
        """The events keep their bytes where only what is around them is changed."""
        around = value | {
            "events": [it | {"event": f"@{n}@"} for n, it in enumerate(value["events"])]
        }
        data = in_values(dice, around)
        for n, event in enumerate(original):
            data = data.replace(b'"@%d@"' % n, event)
        return dice.choice([data, in_bytes(dice, good)])

    def read(data):
        bundle = read_bundle(saved(tmp_path / "bundle.json", data))
        assert not check_bundle(bundle).ok or events(bundle) == original

    fuzz(read, damaged, 200)


def test_a_checkpoint_that_is_still_signed_says_the_same(tmp_path):
    good = read_checkpoint(BUNDLES / "checkpoint.txt")

    def read(data):
        kept = read_checkpoint(saved(tmp_path / "kept.txt", data))
        assert not signed_notes.is_signed(kept) or (kept.size, kept.root) == (good.size, good.root)

    fuzz(read, lambda dice: in_bytes(dice, good.text.encode()), 500)


def test_a_backup_is_restored_whole_or_not_at_all(folder, tmp_path):
    with brainloop.open(folder) as client:
        client.apply_policy(SUPPORT_POLICY)
        looked_up(client, "i1")
    events, file = log_of(folder), tmp_path / "backup"
    write_backup(file, events)
    good = gzip.decompress(file.read_bytes())

    def damaged(dice):
        packed = in_bytes(dice, gzip.compress(good, mtime=0))
        return dice.choice([packed, gzip.compress(in_bytes(dice, good))])

    def read(data):
        recorder.change("DELETE FROM stored_events")
        try:
            fill(recorder, read_backup(saved(file, data)))
        except BrainLoopError:
            assert recorder.position() == 0
            raise
        assert recorder.log(0, 100, 10**6)[1] == events

    with closing(open_recorder(Settings(tmp_path / "restored"))) as recorder:
        fuzz(read, damaged, 150)
