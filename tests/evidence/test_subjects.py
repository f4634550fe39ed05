"""A subject can be named on every path, and erasure then reaches what came that way."""

import json
from datetime import UTC, datetime

from msgspec import Raw

import brainloop
from brainloop.domain.requests import Item
from brainloop.domain.reviews import evaluation_id
from brainloop.server import evidence
from brainloop.store import erasure
from brainloop.store.archive import Archive
from brainloop.store.committer import Committer
from brainloop.store.dropped_content import without_dropped
from tests.evidence.records import Database, holding, store_of
from tests.evidence.traces import NEEDLES, ROOT, SUBJECT, TEXT, TRACE, send, span, tool
from tests.importing.logs import agent, chat, user, write
from tests.support import figures, run_cli


def test_an_import_is_encrypted_and_importing_it_again_revives_nothing(client, cli, tmp_path):
    log = write(tmp_path / "log.jsonl", chat(user(TEXT), agent(TEXT), id="c1", customer=SUBJECT))
    load = ("import", log, "--map", "subject=customer", "--json")
    assert cli(*load).json["imported"] == 1
    assert TEXT in json.dumps(client.events("c1"))
    assert holding(Database(tmp_path / "data").files(), *NEEDLES) == []

    assert client.erase(SUBJECT).were_clear == 0

    assert cli(*load).json["duplicates"] == 1
    assert (client.intent("c1").goal, client.intent("c1").state) == ("[erased]", "completed")
    assert "erased" in cli("show", "c1").stdout


def test_a_trace_that_names_its_subject_at_once_is_never_in_clear(server, client, folder):
    key = server.key("support", "agent")
    request = {"resourceSpans": [{"scopeSpans": [{"spans": [tool(2), ROOT]}]}]}
    assert server.request("POST", "/v1/traces", key, json=request, timeout=60).status == 200
    assert TEXT in json.dumps(client.events(TRACE))
    assert client.kpis()["intents"] == 1
    assert holding(Database(folder).files(), *NEEDLES) == []

    assert server.client("dpo", "admin").erase(SUBJECT).intents == 1

    assert TEXT not in repr(server.client("vi", "viewer").intent(TRACE))


def test_spans_from_before_the_subject_was_named_are_erased_too(database, client):
    send(client, tool(2))
    send(client, ROOT)
    before = figures(client.kpis())
    assert holding(database.files(), TEXT.encode())
    position, clear = database.event(f"default/intent/{TRACE}", 2)

    done = client.erase(SUBJECT)
    assert (done.were_clear, done.uncompacted) == (2, False)

    send(client, tool(3))
    assert holding((it for it in database.files() if "pg_wal" not in it.parts), *NEEDLES) == []
    assert client.intents(search=TEXT) == []
    assert figures(client.kpis()) == before
    assert client.verify().ok

    database.put(position, clear)  # as a restore from Kafka would
    with store_of(database.folder) as store:
        erasure.finish_erasures(Committer(store))
    assert holding((it for it in database.files() if "pg_wal" not in it.parts), *NEEDLES) == []
    with brainloop.open(database.folder) as again:
        assert TEXT not in json.dumps(again.events(TRACE))


def test_kafka_does_not_bring_erased_spans_back_into_clickhouse(kafka, client, folder):
    send(client, tool(2))
    send(client, ROOT)
    assert len(client.intents(search=TEXT)) == 1
    client.erase(SUBJECT)
    assert (len(client.intents()), client.intents(search=TEXT)) == (1, [])
    assert holding(Database(folder).files(), *NEEDLES) == []


def test_an_archive_does_not_revive_what_was_named_and_erased_while_it_ran(client, monkeypatch):
    send(client, span(1, "invoke_agent support", **{"input.value": TEXT}))
    write_file = Archive.write

    def meanwhile(*arguments):
        send(client, span(2, "late", 1, **{"brainloop.subject": SUBJECT}))
        client.erase(SUBJECT)
        return write_file(*arguments)

    monkeypatch.setattr(Archive, "write", meanwhile)
    assert client.archive(datetime.now(UTC)).intents == 0
    assert TEXT not in json.dumps(client.events(TRACE))


def test_a_late_trace_of_an_erased_governed_intent_is_dropped(client, folder):
    client.open_intent(TEXT, id=TRACE, agent="support", subject=SUBJECT)
    client.erase(SUBJECT)
    send(client, tool(2))
    assert holding(Database(folder).files(), *NEEDLES) == []


def test_a_restored_backup_knows_which_of_kafkas_copies_were_erased(client, cli, folder, tmp_path):
    send(client, tool(2))
    send(client, ROOT)
    in_kafka = Database(folder).event(f"default/intent/{TRACE}", 2)
    client.erase(SUBJECT)
    cli("backup", backup := tmp_path / "backup")

    run_cli("--data", copy := tmp_path / "copy", "restore", "--from", backup)

    with store_of(copy) as store:
        [(_, projected)] = without_dropped(store.recorder, [in_kafka])
    assert (TEXT.encode() in in_kafka[1], TEXT.encode() in projected) == (True, False)


def test_the_reason_of_a_hold_from_before_the_subject_was_named_is_erased(client, folder):
    send(client, span(2, "early", 1))
    client.legal_hold(TRACE, reason=f"{TEXT} v. Acme")
    send(client, ROOT)
    client.legal_hold(TRACE, release=True)

    client.erase(SUBJECT)

    assert (holding(Database(folder).files(), *NEEDLES), client.verify().ok) == ([], True)


def test_a_sqlite_store_too_large_to_compact_still_loses_the_text(client, folder, monkeypatch):
    monkeypatch.setattr(evidence, "_COMPACTED_UP_TO_EVENTS", 0)
    send(client, tool(2))
    send(client, ROOT)
    assert client.erase(SUBJECT).uncompacted
    assert holding(Database(folder).files(), *NEEDLES) == []


def test_a_late_evaluation_of_an_erased_trace_loses_its_reason(client, folder):
    send(client, span(2, "early", 1, **{"brainloop.subject": SUBJECT}))
    client.erase(SUBJECT)
    verdict = {"id": evaluation_id("tone", 1, "wrong"), "verdict": "wrong", "reason": TEXT}
    review = json.dumps({"how": "evaluation", "span": tool(3)["spanId"], "verdict": verdict})
    client.send_all([Item(type="review", intent_id=TRACE, body=Raw(review))])
    assert client.intent(TRACE).verdict == "wrong"
    assert holding(Database(folder).files(), *NEEDLES) == []
