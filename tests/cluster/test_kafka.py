import json
import os
import shutil
from contextlib import closing
from datetime import datetime
from hashlib import sha256

import pytest
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

import brainloop
from brainloop import BrainLoopError
from brainloop.domain import limits
from brainloop.domain.values import from_ns
from brainloop.store.kafka import find_topic
from brainloop.store.outbox import publish_pending
from brainloop.store.relay import Relay
from brainloop.store.settings import settings_from
from tests.cluster.conftest import Topic
from tests.support import (
    SUPPORT_POLICY,
    eventually,
    figures,
    log_of,
    looked_up,
    real_data,
    refund,
    run_cli,
)


def record_refunds(folder, count=3):
    with brainloop.open(folder) as client:
        client.apply_policy(SUPPORT_POLICY)
        for n in range(count):
            looked_up(client, f"i{n}", f"W{n}", conversation="chat")
            client.propose(f"i{n}", refund(10, f"W{n}"))
    return log_of(folder)


def position(record):
    return int(dict(record.headers)["ce_logindex"])


def test_the_same_figures_as_the_default_mode_and_again_from_kafka_alone(
    tmp_path, request, postgres_server, monkeypatch
):
    runs, plain, node = (
        real_data("tau-bench/gpt-4o-airline.json.gz"),
        tmp_path / "a",
        tmp_path / "b",
    )
    run_cli("--data", plain, "import", runs)
    expected = figures(run_cli("--data", plain, "kpi", "--json").json)
    request.getfixturevalue("postgres")
    topic = request.getfixturevalue("topic")

    run_cli("--data", node, "import", runs)
    log = log_of(node)
    assert [it.value for it in sorted(topic.records(), key=position)] == log
    assert figures(run_cli("--data", node, "kpi", "--json").json) == expected

    shutil.rmtree(node)
    monkeypatch.setenv("BRAINLOOP_STORE", postgres_server.database())
    restored = run_cli("--data", node, "restore", "--from", "kafka", "--json").json
    assert (restored["events"], log_of(node)) == (len(log), log)
    assert figures(run_cli("--data", node, "kpi", "--json").json) == expected
    assert (expected["intents"], expected["false_successes"]) == (200, 98)
    assert len(topic.records()) == len(log)  # nothing is published a second time


def test_records_are_keyed_by_stream_with_cloudevents_headers(topic, folder):
    log = record_refunds(folder)
    partitions = {}
    for record in topic.records():
        event, headers = json.loads(record.value), {k: v.decode() for k, v in record.headers}
        assert record.key.decode() == f"default/{event['stream']}"
        assert partitions.setdefault(record.key, record.partition) == record.partition
        assert datetime.fromisoformat(headers.pop("ce_time")) == from_ns(event["at_ns"])
        assert headers == {
            "ce_specversion": "1.0",
            "ce_id": event["hash"],
            "ce_source": "/brainloop/default",
            "ce_type": event["type"],
            "ce_logindex": str(log.index(record.value) + 1),
            "ce_logsize": str(len(log)),
            "content-type": "application/json",
        }
    assert b"default/project" in partitions


def test_the_topic_keeps_everything_and_one_that_would_not_is_refused(topic, folder):
    record_refunds(folder, 1)
    with closing(KafkaAdminClient(bootstrap_servers=topic.servers)) as admin:
        has = admin.describe_configs([ConfigResource("TOPIC", topic.name)])["topic"][topic.name]
        admin.create_topics({"weekly": {"num_partitions": 1}}, wait_for_metadata=True)
    assert has["retention.ms"]["value"] == "-1"
    with pytest.raises(BrainLoopError, match=r"Set retention\.ms=-1, max\.message\.bytes="):
        publish_pending(settings_from(folder, topic="weekly"))


def test_the_largest_event_gets_through(topic, folder):
    noise = os.urandom(limits.COMMAND_BYTES // 2 - 200).hex()
    with brainloop.open(folder) as client:
        client.open_intent(noise, id="big", agent="a")
    assert [it.value for it in topic.records()] == log_of(folder)
    with brainloop.open(folder) as client:
        assert client.kpis()["intents"] == 1


def test_a_standby_takes_over_from_the_confirmed_cursor(either_store, topic, folder):
    with closing(Relay(settings_from(folder))) as standby:
        with closing(Relay(settings_from(folder))) as active:
            active.advance()
            log = record_refunds(folder)
            standby.advance()
            assert topic.records() == []
            active.advance()
            with brainloop.open(folder) as client:
                client.supply("i0", "more")
        while len(topic.records()) == len(log):
            standby.advance()
    assert sorted(map(position, topic.records())) == list(range(1, len(log) + 2))


def test_a_record_that_the_broker_refuses_holds_the_cursor(topic, folder):
    def limit(size):
        with closing(KafkaAdminClient(bootstrap_servers=topic.servers)) as admin:
            admin.alter_configs([ConfigResource("TOPIC", topic.name, {"max.message.bytes": size})])

    with closing(Relay(settings_from(folder))) as relay:
        relay.advance()
        limit("1000")
        with brainloop.open(folder) as client:
            client.open_intent(os.urandom(5000).hex(), id="large", agent="a")
            client.verdict("large", "wrong")  # in the same batch, which the producer then splits
            client.open_intent("Small", agent="a")
            with pytest.raises(BrainLoopError, match="MessageSizeTooLarge"):
                relay.advance()
            assert client.pipeline()[1].lag_events == 3
        limit(str(20 * limits.MIB))
        relay.advance()
    assert {it.value for it in topic.records()} == set(log_of(folder))


def test_another_store_cannot_publish_to_the_topic(topic, tmp_path):
    log = record_refunds(tmp_path / "first")
    record_refunds(tmp_path / "second")
    with pytest.raises(BrainLoopError, match="holds events that this store does not"):
        publish_pending(settings_from(tmp_path / "second"))
    assert "restore --from kafka" in run_cli("--data", tmp_path / "second", "doctor", code=1).stdout
    assert len(topic.records()) == len(log)


def test_a_topic_that_was_deleted_is_filled_again(topic, folder):
    log = record_refunds(folder)
    with brainloop.open(folder) as client:
        before = figures(client.kpis())
        with closing(KafkaAdminClient(bootstrap_servers=topic.servers)) as admin:
            admin.delete_topics([topic.name])
            eventually(lambda: topic.name not in admin.list_topics())
        publish_pending(settings_from(folder))
        assert figures(client.kpis()) == before
    assert len(topic.records()) == len(log)


def test_foreign_and_broken_records_are_set_aside_and_stop_nothing(topic, folder, tmp_path):
    log = record_refunds(folder)
    good = next(it for it in topic.records() if b"step.proposed" in it.value)
    head = good.value[: good.value.index(b',"content_hash"')].replace(
        b'"act"', b'"act","actions":7'
    )
    unparsable = b'%b,"hash":"%b"}' % (head, sha256(head).hexdigest().encode())
    bad = [
        (b"hello", []),
        (None, good.headers),
        (good.value.replace(b"It is next", b"It is nest"), good.headers),
        (good.value[:-20], good.headers),
    ]
    topic.send([(good.partition, good.key, value, headers) for value, headers in bad])

    restored = run_cli("--data", tmp_path / "new", "restore", "--from", "kafka", "--json").json
    assert (restored["foreign"], log_of(tmp_path / "new")) == (4, log)

    with brainloop.open(folder) as client, closing(Relay(settings_from(folder))) as relay:
        relay.advance()
        topic.send([(good.partition, good.key, unparsable, good.headers)])
        client.verdict(json.loads(good.value)["stream"][7:], "right")
        relay.advance()
        kpis = client.kpis()
        assert (kpis["intents"], kpis["verified"], kpis["lag_events"]) == (3, 1, 0)
        assert client.pipeline()[-1].set_aside == 5


@pytest.mark.parametrize("lost", ["middle", "tail"])
def test_a_topic_with_a_hole_is_refused(topic, folder, tmp_path, monkeypatch, lost):
    log = record_refunds(folder)
    tallies = [n for n, data in enumerate(log, start=1) if b'"tally.set"' in data]
    gone = tallies[0] if lost == "middle" else len(log)
    holed = Topic(topic.servers, f"{topic.name}-holed")
    monkeypatch.setenv("BRAINLOOP_TOPIC", holed.name)
    find_topic(settings_from(folder), create=True)
    kept = [it for it in topic.records() if position(it) != gone]
    holed.send([(it.partition, it.key, it.value, it.headers) for it in kept * 2])
    restore = ("--data", tmp_path / "new", "restore", "--from", "kafka")

    assert f"event {gone} of {len(log)} is missing" in run_cli(*restore, code=2).stderr
    assert log_of(tmp_path / "new") == []

    run_cli(*restore, "--last-event", gone - 1)
    assert log_of(tmp_path / "new") == log[: gone - 3]  # a ruling goes with its quota's draw


def test_replay_from_kafka_needs_no_store(topic, folder, tmp_path):
    record_refunds(folder)
    nowhere = {"BRAINLOOP_STORE": "postgresql://nobody@%2Fnowhere/none"}
    options = ("--data", tmp_path / "none", "--from", "kafka", "--json")
    report = run_cli("replay", "--all", *options, env=nowhere).json
    assert (report["replayed"], report["diverged"]) == (3, 0)
