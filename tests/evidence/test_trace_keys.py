"""A trace that begins under a key of its own, and goes on under its subject's."""

import json
from datetime import UTC, datetime

import pytest

import brainloop
from brainloop import BrainLoopError
from brainloop.store.keyring_files import open_database
from brainloop.store.outbox import publish_pending
from brainloop.store.settings import settings_from
from tests.evidence.records import Database, holding, published, store_of
from tests.evidence.traces import NEEDLES, ROOT, SUBJECT, TEXT, TRACE, send, span, tool
from tests.support import SUPPORT_POLICY, figures, run_cli

OTHER = "cd" * 16


@pytest.fixture
def trace(client):
    """Its two keys. The first trace, of someone else, shows that the sender names subjects."""
    send(client, span(1, "run", **{"brainloop.subject": "max"}) | {"traceId": OTHER})
    send(client, tool(2))
    send(client, ROOT)
    keys = list(dict.fromkeys(it["key_id"] for it in client.events(TRACE)))
    assert len(keys) == 2
    return keys


def keys_in(folder):
    with store_of(folder) as store:
        return store.keyring.ids()


def test_it_is_listed_replayed_exported_held_archived_and_erased(client, trace, folder, tmp_path):
    events, before = client.events(TRACE), figures(client.kpis())
    client.legal_hold(subject=SUBJECT)
    assert client.archive(datetime.now(UTC)).held == 1
    client.legal_hold(subject=SUBJECT, release=True)
    assert client.archive(datetime.now(UTC)).intents == 1

    assert client.events(TRACE) == events
    assert {it.id: it.goal for it in client.intents()}[TRACE] == TEXT
    assert (client.replay().replayed, client.backtest(SUPPORT_POLICY).steps) == (2, 1)
    (tmp_path / "bundle.json").write_bytes(client.export(TRACE))
    brainloop.assert_replays(tmp_path / "bundle.json")

    assert client.erase(SUBJECT).were_clear == 0

    assert keys_in(folder).isdisjoint(trace)
    assert holding(Database(folder).files(), *NEEDLES) == []
    assert (client.verify().ok, figures(client.kpis())) == (True, before)


def test_a_backup_has_both_keys_and_says_when_they_are_left_out(client, trace, cli, tmp_path):
    cli("backup", backup := tmp_path / "backup")
    restore = ("--data", copy := tmp_path / "copy", "restore", "--from", backup, "--json")
    assert "lacks the keys of 3" in run_cli(*restore).json["warnings"][0]

    run_cli("--data", copy, "keyring", "restore", f"{backup}.keys")

    with brainloop.open(copy) as restored:
        assert restored.events(TRACE) == client.events(TRACE)


def test_kafka_and_older_keys_do_not_undo_an_erasure(kafka, client, trace, cli, folder, tmp_path):
    cli("keyring", "backup", keys := tmp_path / "keys")
    publish_pending(settings_from(folder))
    client.erase(SUBJECT)
    publish_pending(settings_from(folder))
    assert not any(it in published(kafka) for it in NEEDLES)

    run_cli("--data", copy := tmp_path / "copy", "restore", "--from", "kafka", "--keys", keys)

    assert keys_in(copy) == keys_in(folder)
    with brainloop.open(copy) as restored:
        assert (restored.events(TRACE), restored.verify().ok) == (client.events(TRACE), True)


def test_two_nodes_take_turns_at_it(postgres, client, folder, tmp_path):
    with brainloop.open(tmp_path / "second", actor="ana", keyring=str(folder / "keyring")) as node:
        send(client, span(1, "run", **{"brainloop.subject": "max"}) | {"traceId": OTHER})
        send(node, tool(2))
        send(client, ROOT)
        send(node, tool(3))
        assert json.dumps(client.events(TRACE)).count(f'"output": "{TEXT}"') == 2

        assert client.erase(SUBJECT).were_clear == 0

        send(node, tool(4))
        assert TEXT not in json.dumps(node.events(TRACE))
        assert (node.verify().ok, len(keys_in(folder))) == (True, 1)


@pytest.mark.parametrize("lost", [0, 1], ids=["its own", "its subject's"])
def test_giving_up_one_key_takes_what_an_erasure_would(client, trace, cli, folder, lost):
    with store_of(folder) as store:
        store.keyring.destroy([trace[lost]])

    assert cli("keyring", "abandon", "--yes", "--json").json == {"subjects": 1}

    assert [it in keys_in(folder) for it in trace] == [False, lost == 0]
    assert (client.intent(TRACE).goal, client.verify().ok) == ("[erased]", True)
    assert client.replay(OTHER).replayed == 1


def test_a_key_that_cannot_be_stored_is_a_reason_to_send_again(client, trace, folder):
    with open_database(folder / "keyring/subjects.sqlite") as keyring:
        keyring.execute(
            "CREATE TRIGGER full BEFORE INSERT ON subjects BEGIN SELECT raise(FAIL, 'full'); END"
        )
    with pytest.raises(BrainLoopError, match="ERR_UNAVAILABLE"):
        client.open_intent("Call", agent="support", subject="new")
