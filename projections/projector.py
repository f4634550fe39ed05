"""Moves events from a feed into ClickHouse. It starts again when its rows are not of that log."""

from collections.abc import Iterator

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import DatabaseError
from msgspec.structs import asdict

from brainloop.domain.errors import BrainLoopError
from brainloop.projections import tables
from brainloop.projections.feed import Batch, Feed, StoreFeed
from brainloop.projections.tables import Progress
from brainloop.store.recorder import Recorder
from brainloop.store.settings import Settings


def feed_for(settings: Settings, recorder: Recorder, group: str | None = None) -> Feed:
    if not settings.kafka:
        return StoreFeed(recorder)
    from brainloop.projections.kafka_feed import KafkaFeed

    return KafkaFeed(settings, recorder, group)


class Projector:
    """Unless it is `alone`, others may fill or replace the tables at any time.

    A `guest` works for one query, whose settings may be wrong, so it replaces nothing.
    """

    def __init__(self, clickhouse: Client, feed: Feed, *, alone: bool, guest: bool = False) -> None:
        self._clickhouse, self._feed, self._alone, self._guest = clickhouse, feed, alone, guest
        self.progress = tables.progress_of(clickhouse)
        whole = self.progress.generation and not tables.is_damaged(clickhouse)
        if not whole or (alone and tables.has_lost_rows(clickhouse)):
            self.reset()

    def reset(self) -> None:
        if self._guest and tables.exist(self._clickhouse):
            raise BrainLoopError(
                "ERR_LOG_FORKED",
                "ClickHouse's tables come from another store, topic or version. Check the "
                "settings; if they are right, run `brainloop rebuild`.",
            )
        self.progress = Progress()
        tables.create_tables(self._clickhouse)
        self.progress = Progress(tables.generation_of(self._clickhouse))

    def advance(self) -> bool:
        """Projects one batch. True if more is waiting."""
        if not self._alone:
            self.progress = tables.progress_of(self._clickhouse)
        log, before = self._feed.log(), self.progress
        if not (before.generation and before.log in (None, log) and self._feed.continues(before)):
            self.reset()
        batch = self._feed.take(self.progress)
        if batch.places:
            self._write(log, batch)
            self._feed.done(batch)
        return batch.more

    def close(self) -> None:
        self._feed.close()

    def _write(self, log: str, batch: Batch) -> None:
        aside = [(origin, "not an event, or damaged") for origin in batch.foreign]
        aside += self._project(batch, range(len(batch.events)))
        rows = [{"partition": n, "offset": offset, "reason": why} for (n, offset), why in aside]
        tables.insert(self._clickhouse, "set_aside", rows)
        generation = self.progress.generation
        rows = [
            {"generation": generation, "log": log, "partition": n, **asdict(place)}
            for n, place in batch.places.items()
        ]
        tables.insert(self._clickhouse, "progress", rows)
        self.progress = Progress(generation, log, self.progress.places | batch.places)

    def _project(self, batch: Batch, part: range) -> Iterator[tuple[tuple[int, int], str]]:
        """Halves a part that ClickHouse cannot parse, down to the records that are to blame."""
        try:
            if part:
                tables.project(self._clickhouse, batch.events[part.start : part.stop])
        except DatabaseError as error:
            if "(at row " not in str(error):
                raise
            if len(part) == 1:
                position = batch.events[part.start][0]
                origin = batch.origins[part.start] if batch.origins else (0, position)
                yield origin, "ClickHouse cannot read its facts"
            else:
                yield from self._project(batch, part[: len(part) // 2])
                yield from self._project(batch, part[len(part) // 2 :])
