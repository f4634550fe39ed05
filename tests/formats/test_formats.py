"""What any release has stored must open, whole, in this one."""

import gzip
import json
import tarfile
from hashlib import sha256
from pathlib import Path

import pytest

import brainloop
from brainloop.domain.envelope import FORMAT
from tests.evidence.records import Database
from tests.formats.fields import promises, table
from tests.support import ROOT, Clock

FORMATS = [Path(__file__).with_name(str(n)) for n in range(1, FORMAT + 1)]


@pytest.mark.parametrize("home", FORMATS, ids=lambda it: it.name)
@pytest.mark.parametrize("form", ["folder", "backup"])
def test_stored_data_opens_with_its_figures_replay_and_proofs(home, form, folder, cli):
    if form == "folder":
        with tarfile.open(home / "data.tar.gz") as packed:
            packed.extractall(folder, filter="data")
    else:
        cli("restore", "--from", home / "backup.gz", "--keys", home / "backup.gz.keys")
    expected = json.loads((home / "expected.json").read_text())

    with brainloop.open(folder, actor="ana", clock=Clock(expected["at_ns"])) as client:
        kpis = client.kpis()
        assert {name: kpis[name] for name in expected["kpis"]} == expected["kpis"]
        assert (kpis["intents"], kpis["false_successes"]) == (6, 1)
        report = client.replay()
        assert (report.replayed, report.diverged, report.erased) == (5, 0, 1)
        assert client.verify(checkpoint=home / "checkpoint.txt").ok
        goals = [client.intent(it).goal for it in ("archived", "encrypted", "erased")]
        assert goals == ["Refund W1", "Refund W2", "[erased]"]
        assert client.approve("waiting", "large").ruling == "approved"


@pytest.mark.parametrize("home", FORMATS, ids=lambda it: it.name)
def test_a_stored_bundle_verifies_and_replays(home, cli):
    assert cli("verify", home / "bundle.json", "--json").json["ok"]
    assert cli("replay", "--all", "--from", home / "bundle.json", "--json").json["diverged"] == 0


def test_every_event_keeps_its_fields_defaults_and_choices():
    frozen, now = set((FORMATS[-1] / "fields.txt").read_text().splitlines()), promises()
    assert frozen - now == set()
    for new in (it for it in now - frozen if it.endswith(" is required")):
        owner = new.rpartition(".")[0].removesuffix(" facts").removesuffix(" content")
        assert not any(it.startswith((f"{owner} ", f"{owner}.")) for it in frozen), new


def test_the_manual_lists_every_event():
    assert table() in (ROOT / "docs" / "events.md").read_text(), f"Paste this:\n{table()}"


def test_a_newer_format_is_refused_by_name(folder, cli, tmp_path):
    with brainloop.open(folder) as client:
        client.open_intent("Go", id="i1", agent="a")
        bundle = client.export("i1")
    Database(folder).rewrite(b'{"format":%d' % FORMAT, b'{"format":99')
    Database(folder).run("INSERT INTO marks VALUES ('format', '99')")
    (tmp_path / "bundle.json").write_bytes(bundle.replace(b"bundle/1", b"bundle/99"))
    [(event,)] = Database(folder).run("SELECT state FROM stored_events")
    trailer = b'{"backup":1,"events":1,"sha256":"%b"}' % sha256(event).hexdigest().encode()
    (tmp_path / "backup.gz").write_bytes(gzip.compress(b"%b\n%b\n" % (event, trailer)))
    new = ("--data", tmp_path / "new")

    for command in (
        ("kpi",),
        ("halt", "--agent", "a"),
        ("restore", "--from", tmp_path / "backup.gz", *new),
        ("verify", tmp_path / "bundle.json"),
    ):
        assert "newer" in cli(*command, code=2).stderr, command
    assert Database(folder).run("SELECT count(*) FROM stored_events") == [(1,)]
