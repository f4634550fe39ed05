"""A subject can be named on every path, and erasure then reaches what came that way."""

import json
from datetime import UTC, datetime

import pytest

import brainloop
from brainloop.domain.loop import Stamp
from brainloop.ingest.importer import Importer
from brainloop.ingest.transcripts import Options
from brainloop.store import erasure
from brainloop.store.archive import Archive
from brainloop.store.committer import Committer
from tests.evidence.records import Database, holding, store_of
from tests.importing.logs import agent, chat, user, write
from tests.support import figures

SUBJECT, TEXT = "customer-4711", "Quillfeather"
NEEDLES = (SUBJECT.encode(), TEXT.encode())
TRACE = "ab" * 16


def span(number, name, parent=None, **attributes):
    return {
        "traceId": TRACE,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": name,
        "startTimeUnixNano": str(1_700_000_000 * 10**9 + number),
        "endTimeUnixNano": str(1_700_000_009 * 10**9 - number),
        "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
    }


def tool(number):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "look_up",
        "gen_ai.tool.call.result": TEXT,
    }
    return span(number, "execute_tool look_up", 1, **attributes)


ROOT = span(1, "invoke_agent support", **{"brainloop.subject": SUBJECT, "input.value": TEXT})


@pytest.fixture
def send(client, tmp_path):
    def send(*spans):
        request = {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}
        importer = Importer(Options(agent="support"), client.send_all)
        assert not importer.run([write(tmp_path / "trace.json", request)], id).rejected

    return send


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


def test_spans_from_before_the_subject_was_named_are_erased_too(database, client, send):
    send(tool(2))
    send(ROOT)
    before = figures(client.kpis())
    assert holding(database.files(), TEXT.encode())
    position, clear = database.event(f"default/intent/{TRACE}", 2)

    done = client.erase(SUBJECT)
    assert (done.were_clear, done.uncompacted) == (2, False)

    send(tool(3))
    assert holding((it for it in database.files() if "pg_wal" not in it.parts), *NEEDLES) == []
    assert client.intents(search=TEXT) == []
    assert figures(client.kpis()) == before
    assert client.verify().ok

    database.put(position, clear)  # as a restore from Kafka would
    with store_of(database.folder) as store:
        erasure.finish_erasures(Committer(store))
    with brainloop.open(database.folder) as again:
        assert TEXT not in json.dumps(again.events(TRACE))


def test_kafka_does_not_bring_erased_spans_back_into_clickhouse(kafka, client, send, folder):
    send(tool(2))
    send(ROOT)
    assert len(client.intents(search=TEXT)) == 1
    client.erase(SUBJECT)
    assert (len(client.intents()), client.intents(search=TEXT)) == (1, [])
    assert holding(Database(folder).files(), *NEEDLES) == []


def test_an_archive_does_not_revive_what_was_named_and_erased_while_it_ran(
    client, send, monkeypatch
):
    send(span(1, "invoke_agent support", **{"input.value": TEXT}))
    write_file = Archive.write

    def meanwhile(*arguments):
        send(span(2, "late", 1, **{"brainloop.subject": SUBJECT}))
        client.erase(SUBJECT)
        return write_file(*arguments)

    monkeypatch.setattr(Archive, "write", meanwhile)
    assert client.archive(datetime.now(UTC)).intents == 0
    assert TEXT not in json.dumps(client.events(TRACE))


def test_a_trace_that_lost_one_of_its_two_keys_can_be_given_up(client, send, folder):
    send(ROOT | {"traceId": "cd" * 16})  # the next trace begins under a key of its own
    send(tool(2))
    send(ROOT)
    with store_of(folder) as store:
        store.keyring.destroy([client.events(TRACE)[0]["key_id"]])
        assert erasure.abandon_keys(Committer(store), "default", Stamp(1, "ana")) == 1

    assert client.verify().ok
    assert [client.intent(it).goal for it in (TRACE, "cd" * 16)] == ["[erased]", TEXT]


def test_a_late_trace_of_an_erased_governed_intent_is_dropped(client, send, folder):
    client.open_intent(TEXT, id=TRACE, agent="support", subject=SUBJECT)
    client.erase(SUBJECT)
    send(tool(2))
    assert holding(Database(folder).files(), *NEEDLES) == []
