import json
import os
from datetime import UTC, datetime, timedelta
from functools import partial
from hashlib import sha256

import pytest
import zstandard

import brainloop
from brainloop import BrainLoopError
from brainloop.domain.values import from_ns
from brainloop.server import evidence
from brainloop.store import archiving
from brainloop.store.outbox import publish_pending
from brainloop.store.settings import settings_from
from tests.evidence.records import Database, holding, published, refunded, store_of
from tests.support import SUPPORT_POLICY, figures, looked_up, run_cli

LATER = datetime.now(UTC) + timedelta(days=1)


def test_an_archive_frees_space_and_changes_nothing_else(database, client, monkeypatch):
    monkeypatch.setattr(archiving, "_FILE_EVENTS", 50)
    for n in range(20):
        note = " ".join(sha256(b"%d %d" % (n, word)).hexdigest() for word in range(50))
        refunded(client, f"i{n}", f"W9900{n}", constraints={"note": note})
    client.verdict("i1", "wrong")
    kept, size, events = client.checkpoint(), database.size(), client.events("i1")
    before, rows = figures(client.kpis()), client.intents()

    done = client.archive(LATER)

    assert (done.intents, len(done.files) > 1) == (20, True)
    assert database.size() < size * 0.8
    live = (it for it in database.files() if "pg_wal" not in it.parts and it.suffix != ".zst")
    assert holding(live, b"W9900") == []
    found = client.verify(checkpoint=kept)
    assert (found.ok, found.archived) == (True, done.events)
    client.rebuild()
    assert figures(client.kpis()) == before
    assert (client.intents(), client.events("i1")) == (rows, events)
    report = client.replay()
    assert (report.replayed, report.diverged) == (20, 0)
    assert client.archive(LATER).intents == 0


def test_only_what_ended_before_the_date_and_is_not_held_is_archived(folder, clock):
    with brainloop.open(folder, clock=clock) as client:
        client.apply_policy(SUPPORT_POLICY)
        refunded(client, "old", "W1")
        refunded(client, "held", "W2")
        refunded(client, "hers", "W3", subject="zoe")
        looked_up(client, "open", "W4")
        clock.advance(60)
        refunded(client, "new", "W5")
        client.verdict("old", "right", reason="A late verdict does not keep it.")
        client.legal_hold("held")
        client.legal_hold(subject="zoe")

        done = client.archive(from_ns(clock.ns))

    [file] = (folder / "archive").iterdir()
    lines = zstandard.decompress(file.read_bytes()).splitlines()
    assert {json.loads(it)["stream"] for it in lines} == {"intent/old"}
    assert (done.intents, done.held, done.events) == (1, 2, len(lines))


def test_an_archived_subject_stays_encrypted_and_can_still_be_erased(client, folder):
    refunded(client, "hers", "W770077007", subject="zoe")
    client.archive(LATER)
    [file] = (folder / "archive").iterdir()
    assert b"W770077007" not in zstandard.decompress(file.read_bytes())
    assert client.replay("hers").replayed == 1

    client.erase("zoe")

    assert (client.intent("hers").goal, client.verify().ok) == ("[erased]", True)


def test_a_changed_or_missing_archive_file_is_named(client, folder):
    refunded(client, "i1")
    with store_of(folder) as store:
        before = store.recorder.log(0, 1000, 10**6)[1]
        client.archive(LATER)
        after = store.recorder.log(0, len(before), 10**6)[1]
        assert before == [store.archive.whole(it) for it in after] != after
    [file] = (folder / "archive").iterdir()

    changed = zstandard.decompress(file.read_bytes()).replace(b"80.0", b"99.0")
    file.write_bytes(zstandard.compress(changed))
    fault = client.verify().fault
    assert (fault.version, file.name in fault.message) == (6, True)
    assert client.replay("i1").diverged

    file.unlink()
    assert "missing" in client.verify().fault.message
    with brainloop.open(folder) as again:
        assert again.replay().unreadable == 1
        with pytest.raises(BrainLoopError, match="ERR_ARCHIVE_MISSING"):
            again.intent("i1")


def test_a_changed_event_is_not_moved(client, folder):
    refunded(client, "i1")
    Database(folder).edit("default/intent/i1", 6, b"80.0", b"99.0")
    with pytest.raises(BrainLoopError, match="brainloop verify"):
        client.archive(LATER)


def test_kafka_does_not_bring_archived_content_back_into_clickhouse(database, kafka, client):
    refunded(client, "old", "W770077007")
    looked_up(client, "open", "W110011001")
    assert len(client.intents(search="W770077007")) == 1
    rows = client.intents()

    client.archive(LATER)

    assert (client.intents(), client.intents(search="W770077007")) == (rows, [])
    assert [it.id for it in client.intents(search="W110011001")] == ["open"]


def test_a_new_topic_gets_no_archived_content_and_replays_only_beside_the_archive(
    kafka, client, cli, folder, tmp_path, monkeypatch
):
    refunded(client, "old", "W770077007")
    publish_pending(settings_from(folder))
    client.archive(LATER)
    assert b"W770077007" in published(kafka)

    monkeypatch.setenv("BRAINLOOP_TOPIC", os.environ["BRAINLOOP_TOPIC"] + "-new")
    publish_pending(settings_from(folder))

    assert b"W770077007" not in published(kafka)
    report = cli("replay", "--all", "--from", "kafka", "--json").json
    assert (report["replayed"], report["diverged"]) == (1, 0)

    elsewhere = partial(run_cli, "--data", tmp_path / "elsewhere")
    [warning] = elsewhere("restore", "--from", "kafka", "--json").json["warnings"]
    assert next((folder / "archive").iterdir()).name in warning
    assert "archive file: 1 intent" in elsewhere("replay", "--all", code=1).stdout
    with brainloop.open(tmp_path / "elsewhere") as restored:
        assert figures(restored.kpis()) == figures(client.kpis())
        assert [it.goal for it in restored.intents()] == ["[archived]"]
        refunded(restored, "new", "W2")
    elsewhere("backtest", SUPPORT_POLICY, code=1)


def test_a_large_store_is_compacted_only_when_that_is_asked_for(client, folder, monkeypatch):
    monkeypatch.setattr(evidence, "_COMPACTED_UP_TO_EVENTS", 10)
    refunded(client, "i1", constraints={"note": os.urandom(50_000).hex()})
    database = Database(folder)
    size = database.size()

    assert (client.archive(LATER).uncompacted, database.size() >= size) == (True, True)
    assert not client.archive(LATER, compact=True).uncompacted
    assert database.size() < size


def test_an_operator_holds_and_archives_from_the_command_line(client, cli):
    refunded(client, "i1")
    refunded(client, "i2", "W2")
    assert "Case 7" in cli("legal-hold", "place", "i2", "--reason", "Case 7").stdout
    printed = cli("archive", "--before", f"{LATER:%d %B %Y}").stdout
    assert "Archived 1 intent" in printed
    assert "legal hold: 1 intent" in printed
    assert "Cannot read the time" in cli("archive", "--before", "soon", code=2).stderr
