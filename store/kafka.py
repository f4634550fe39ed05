"""The topic: how to reach it, what it must be like, and how an event lies on it."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import KafkaError, TopicAlreadyExistsError
from msgspec import Struct

from brainloop.domain.envelope import intact
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import EVENT_BYTES, MIB
from brainloop.store.settings import Settings

POSITION, LOG_SIZE = "ce_logindex", "ce_logsize"

_RECORD_BYTES = EVENT_BYTES + MIB
_PATIENCE_S = 15
_KEEPS_ALL = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_SECURITY = {  # the variables BRAINLOOP_KAFKA_…
    "PROTOCOL": "security_protocol",
    "MECHANISM": "sasl_mechanism",
    "USERNAME": "sasl_plain_username",
    "PASSWORD": "sasl_plain_password",
    "CAFILE": "ssl_cafile",
    "CERTFILE": "ssl_certfile",
    "KEYFILE": "ssl_keyfile",
}


class Topic(Struct, frozen=True):
    name: str
    id: str
    partitions: int
    replicas: int
    brokers: int

    def all(self) -> list[TopicPartition]:
        return [TopicPartition(self.name, n) for n in range(self.partitions)]


@contextmanager
def reaching(settings: Settings) -> Iterator[None]:
    try:
        yield
    except (KafkaError, OSError) as error:
        message = f"Kafka at {settings.kafka} failed: {str(error).rstrip('.')}."
        raise BrainLoopError("ERR_UNAVAILABLE", message) from error


def producer(settings: Settings) -> KafkaProducer:
    return KafkaProducer(
        **_options(settings),
        enable_idempotence=True,
        acks="all",
        compression_type="zstd",
        batch_size=MIB // 2,
        linger_ms=1000,  # the relay flushes each batch itself
        max_request_size=_RECORD_BYTES,
        max_block_ms=5000,
        delivery_timeout_ms=20_000,
        allow_auto_create_topics=False,
        metrics_enabled=False,
    )


def consumer(settings: Settings, group: str | None = None) -> KafkaConsumer:
    return KafkaConsumer(
        **_options(settings) | {"request_timeout_ms": 30_000},
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        session_timeout_ms=6000,
        heartbeat_interval_ms=1000,
        fetch_max_wait_ms=100,
        fetch_max_bytes=4 * MIB,
        max_partition_fetch_bytes=MIB // 2,
        max_poll_records=5000,
        allow_auto_create_topics=False,
        metrics_enabled=False,
    )


def find_topic(settings: Settings, *, create: bool = False, check: bool = False) -> Topic:
    """With `create` it is made if absent. With either, one that could lose an event is refused."""
    with reaching(settings), closing(KafkaAdminClient(**_options(settings))) as admin:
        [found] = admin.describe_topics([settings.topic])
        if not found["partitions"] and create:
            _create(admin, settings.topic)
            [found] = admin.describe_topics([settings.topic])
        if not found["partitions"]:
            message = f"Kafka at {settings.kafka} has no topic {settings.topic} that may be read."
            raise BrainLoopError("ERR_NOT_FOUND", message)
        if create or check:
            _check(admin, settings.topic)
        brokers = len(admin.describe_cluster()["brokers"])
    sizes = len(found["partitions"]), len(found["partitions"][0]["replica_nodes"]), brokers
    return Topic(settings.topic, str(found["topic_id"]), *sizes)


def records_until(reader: KafkaConsumer, ends: dict[TopicPartition, int]) -> Iterator[Any]:
    """Reads on from where the consumer stands, to these offsets at least."""
    give_up_at = time.monotonic() + _PATIENCE_S
    while any((reader.position(it, timeout_ms=5000) or 0) < end for it, end in ends.items()):
        for records in reader.poll(100).values():
            yield from records
            give_up_at = time.monotonic() + _PATIENCE_S
        if time.monotonic() > give_up_at:
            raise KafkaError("it stopped sending records")


def position_of(record: Any) -> int | None:
    """None if the record is not an event as the relay publishes them, or is damaged."""
    number = dict(record.headers).get(POSITION) or b""
    return (
        int(number)
        if number.isdigit() and len(number) < 19 and intact(record.value or b"")
        else None
    )


def _options(settings: Settings) -> dict[str, Any]:
    if not settings.kafka:
        message = "Name the brokers with --kafka or BRAINLOOP_KAFKA."
        raise BrainLoopError("ERR_INVALID", message)
    servers = [it.strip() for it in settings.kafka.split(",")]
    if not all(re.fullmatch(r"([\w.-]+|\[[\da-fA-F:]+\])(:\d{1,5})?", it) for it in servers):
        raise BrainLoopError("ERR_INVALID", "Kafka's address is not like HOST:PORT,HOST:PORT.")
    given = {it: value for name, it in _SECURITY.items() if (value := _variable(name))}
    if "sasl_plain_username" in given:  # a password goes in clear only if that is asked for
        given = {"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN"} | given
    elif given:
        given = {"security_protocol": "SSL"} | given
    return given | {
        "bootstrap_servers": servers,
        "client_id": "brainloop",
        "bootstrap_timeout_ms": 5000,
        "request_timeout_ms": 10_000,
        "reconnect_backoff_max_ms": 1000,
    }


def _variable(name: str) -> str | None:
    return os.environ.get(f"BRAINLOOP_KAFKA_{name}")


def _create(admin: KafkaAdminClient, name: str) -> None:
    replicas = min(3, len(admin.describe_cluster()["brokers"]))
    configs = _KEEPS_ALL | {
        "max.message.bytes": str(_RECORD_BYTES),
        "min.insync.replicas": str(max(1, replicas - 1)),
        "unclean.leader.election.enable": "false",
    }
    wanted = {"num_partitions": 12, "replication_factor": replicas, "configs": configs}
    with suppress(TopicAlreadyExistsError):
        admin.create_topics({name: wanted})
    admin.wait_for_topics([name])


def _check(admin: KafkaAdminClient, name: str) -> None:
    asked = ConfigResource("TOPIC", name, [*_KEEPS_ALL, "max.message.bytes"])
    described = admin.describe_configs([asked], config_filter="all")["topic"][name]
    has = {key: it["value"] for key, it in described.items()}
    needs = [f"{key}={value}" for key, value in _KEEPS_ALL.items() if has[key] != value]
    if int(has["max.message.bytes"]) < _RECORD_BYTES:
        needs.append(f"max.message.bytes={_RECORD_BYTES}")
    if needs:
        message = f"Topic {name} could lose events. Set {', '.join(needs)} on it."
        raise BrainLoopError("ERR_INVALID", message)
