"""Events from the topic. Where to read comes from ClickHouse, beside the rows that it describes."""

from contextlib import suppress
from hashlib import sha256
from typing import Any

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError

from brainloop.projections.feed import BATCH_BYTES, BATCH_EVENTS, Batch
from brainloop.projections.tables import Place, Progress
from brainloop.store import kafka
from brainloop.store.dropped_content import without_dropped
from brainloop.store.outbox import cursor_of
from brainloop.store.recorder import Recorder
from brainloop.store.settings import Settings


class _Rebalances(ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the consumer's own thread, where it must not block."""

    count = 0

    def on_partitions_revoked(self, revoked: Any) -> None:
        self.count += 1

    def on_partitions_assigned(self, assigned: Any) -> None:
        self.count += 1


class KafkaFeed:
    """In a `group`, projectors share the partitions. Without one, this reads them all."""

    def __init__(self, settings: Settings, recorder: Recorder, group: str | None) -> None:
        self._settings, self._recorder, self._group = settings, recorder, group
        self._consumer: Any = None
        self._topic: kafka.Topic
        self._relays_topic = ""
        self._rebalances = _Rebalances()
        self._placed_after = -1  # so many rebalances
        self._at: dict[int, Place] = {}  # where the consumer is known to stand
        self._unchecked: set[int] = set()

    def log(self) -> str:
        if self._relays_topic != (published_to := cursor_of(self._recorder).topic):
            self._relays_topic = published_to  # the topic may have been made again
            if self._consumer and published_to != self._topic.id:
                self.close()
        if self._consumer is None:
            self._topic = kafka.find_topic(self._settings, create=True)
            with kafka.reaching(self._settings):
                self._consumer, self._at = kafka.consumer(self._settings, self._group), {}
                if self._group:
                    self._consumer.subscribe([self._topic.name], listener=self._rebalances)
                else:
                    self._consumer.assign(self._topic.all())
        return self._topic.id

    def continues(self, progress: Progress) -> bool:
        return True  # `take` checks each partition by itself

    def take(self, progress: Progress) -> Batch:
        batch, size, wait_ms = Batch(), 0, 150
        with kafka.reaching(self._settings):
            self._seek(progress)
            while not batch.more and (polled := self._consumer.poll(wait_ms)):
                if self._rebalances.count != self._placed_after:
                    batch.more = True  # these came from the group's offsets, not from ours
                    break
                for partition, records in polled.items():
                    size += self._add(batch, partition, records)
                batch.more = size >= BATCH_BYTES or len(batch.events) >= BATCH_EVENTS
                wait_ms = 20 if sum(map(len, polled.values())) > 1000 else 0
        batch.events = without_dropped(self._recorder, batch.events)
        return batch

    def done(self, batch: Batch) -> None:
        if self._group:  # for Kafka's own tools: no projector reads these offsets
            offsets = {
                TopicPartition(self._topic.name, n): OffsetAndMetadata(place.offset)
                for n, place in batch.places.items()
            }
            with suppress(KafkaError):
                self._consumer.commit(offsets, timeout_ms=2000)

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            with suppress(KafkaError):
                consumer.close(timeout_ms=2000)

    def _seek(self, progress: Progress) -> None:
        if self._placed_after != (count := self._rebalances.count):
            self._placed_after, self._at = count, {}
        for partition in self._consumer.assignment():
            place = progress.place(partition.partition)
            if self._at.get(partition.partition) != place:
                self._consumer.seek(partition, max(0, place.offset - 1))
                self._at[partition.partition] = place
                self._unchecked.add(partition.partition)

    def _add(self, batch: Batch, partition: TopicPartition, records: list[Any]) -> int:
        n = partition.partition
        if n not in self._at:
            return 0
        place = self._at[n]
        if n in self._unchecked and place.offset:
            self._unchecked.remove(n)
            if (records[0].offset + 1, _hash(records[0])) != (place.offset, place.hash):
                self._consumer.seek(partition, 0)  # the broker has lost what was projected
                return 0
            records = records[1:]
        self._unchecked.discard(n)
        position, size = place.position, 0
        for record in records:
            if found := kafka.position_of(record):
                position, size = found, size + len(record.value)
                batch.events.append((position, record.value))
                batch.origins.append((n, record.offset))
            else:
                batch.foreign.append((n, record.offset))
        if records:
            self._at[n] = batch.places[n] = Place(
                records[-1].offset + 1, position, _hash(records[-1])
            )
        return size


def _hash(record: Any) -> str:
    return sha256(record.value or b"").hexdigest()
