"""Publishes the stored bytes of every event to Kafka, at least once and in order for each key."""

import time
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any
from zlib import crc32

import msgspec
from kafka.errors import KafkaError, UnknownError
from msgspec import Struct

from brainloop.domain.envelope import hash_of
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import MIB
from brainloop.domain.values import from_ns
from brainloop.store import kafka
from brainloop.store.opening import open_recorder
from brainloop.store.outbox import Cursor, cursor_of
from brainloop.store.recorder import Recorder
from brainloop.store.settings import Settings

_BATCH_EVENTS, _BATCH_BYTES = 5000, 16 * MIB
_TAIL_RECORDS = 10
_IDLE_S = 30
_PATIENCE_S = 30


class _Label(Struct):
    project: str
    stream: str
    type: str
    at_ns: int
    hash: str


_label = msgspec.json.Decoder(_Label).decode


class Relay:
    """Of all relays on one store, one publishes and the rest stand by."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._recorder = settings, open_recorder(settings)
        self._producer: Any = None
        self._active_at, self._epoch = 0.0, 0

    def advance(self) -> bool:
        """Publishes one batch. True if more is waiting."""
        try:
            leads = self._recorder.lead("relay")
            # Connecting checks the topic against the store, and either may have been replaced.
            idle = time.monotonic() > self._active_at + _IDLE_S
            if not leads or idle or self._epoch != self._recorder.epoch:
                self._disconnect()
            with kafka.reaching(self._settings):
                return leads and self._publish()
        except BaseException:
            self._disconnect()  # after a failure an idempotent producer may refuse everything
            raise

    def close(self) -> None:
        self._disconnect()
        self._recorder.close()

    def _publish(self) -> bool:
        if self._producer is None:
            self._topic = kafka.find_topic(self._settings, create=True)
            self._cursor = checked_cursor(self._settings, self._topic, self._recorder)
            self._cursor.save(self._recorder)
            self._producer = kafka.producer(self._settings)
            self._active_at, self._epoch = time.monotonic(), self._recorder.epoch
        after, size = self._cursor.position, self._recorder.position()
        if size <= after:
            return False
        position, events = self._recorder.log(after, min(_BATCH_EVENTS, size - after), _BATCH_BYTES)
        futures = [self._send(n, data, b"%d" % size) for n, data in enumerate(events, after + 1)]
        # `flush` is silent on a record that failed, and raises for a batch that was only split.
        with suppress(UnknownError):
            self._producer.flush(_PATIENCE_S)
        offsets = dict(self._cursor.offsets)
        for placed in (future.get(_PATIENCE_S) for future in futures):
            if placed.offset < offsets.get(placed.partition, 0):
                Cursor(self._topic.id).save(self._recorder)
                raise KafkaError("it has lost records that it confirmed, so all are sent again")
            offsets[placed.partition] = placed.offset + 1
        self._cursor, self._active_at = Cursor(self._topic.id, position, offsets), time.monotonic()
        self._cursor.save(self._recorder)
        return position < size

    def _send(self, position: int, data: bytes, size: bytes) -> Any:
        try:
            it = _label(data)
        except msgspec.DecodeError as error:
            message = f"The event at position {position} is unreadable: run `brainloop verify`."
            raise BrainLoopError("ERR_RECORD_UNREADABLE", message) from error
        key = f"{it.project}/{it.stream}".encode()
        headers = [
            ("ce_specversion", b"1.0"),
            ("ce_id", it.hash.encode()),
            ("ce_source", b"/brainloop/" + it.project.encode()),
            ("ce_type", it.type.encode()),
            ("ce_time", _time(it.at_ns)),
            (kafka.POSITION, b"%d" % position),
            (kafka.LOG_SIZE, size),
            ("content-type", b"application/json"),
        ]
        partition = crc32(key) % self._topic.partitions  # the default hash is slow in Python
        return self._producer.send(self._topic.name, data, key, headers, partition)

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            with suppress(KafkaError):
                producer.close(0)


@lru_cache(1)
def _time(at_ns: int) -> bytes:
    return from_ns(at_ns).isoformat().encode()


def checked_cursor(settings: Settings, topic: kafka.Topic, recorder: Recorder) -> Cursor:
    """Where to go on from. Two stores' events must never mix on one topic."""
    with closing(kafka.consumer(settings)) as reader:
        reader.assign(topic.all())
        ends = reader.end_offsets(topic.all())
        for partition, end in ends.items():
            reader.seek(partition, max(0, end - _TAIL_RECORDS))
        for record in kafka.records_until(reader, ends):
            position = kafka.position_of(record)
            if position and not recorder.holds(position, hash_of(record.value)):
                message = (
                    f"Topic {topic.name} holds events that this store does not. Run `brainloop "
                    "restore --from kafka` on an empty store, or set another BRAINLOOP_TOPIC."
                )
                raise BrainLoopError("ERR_LOG_FORKED", message)
    cursor = cursor_of(recorder)
    whole = all(end >= cursor.offsets.get(it.partition, 0) for it, end in ends.items())
    return cursor if whole and cursor.topic == topic.id else Cursor(topic.id)
