"""How far ClickHouse is behind the store, and waiting until it is not."""

import time
from collections.abc import Callable, Sequence

from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import DatabaseError
from msgspec import Struct

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Object
from brainloop.projections.clickhouse import EncodedResults
from brainloop.projections.feed import StoreFeed
from brainloop.projections.tables import NO_JIT, Progress
from brainloop.store.outbox import Cursor, cursor_of
from brainloop.store.recorder import Recorder

QUERY_SETTINGS = NO_JIT | {
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_validate_utf8": 1,
}
_PATIENCE_S = 15  # without any progress


class Freshness(Struct):
    recorder: Recorder
    through_kafka: bool
    progress: Callable[[], Progress]
    work: Callable[[float], None]  # called while waiting, with the seconds since any progress

    def answer(
        self, clickhouse: Client, queries: Sequence[str], parameters: Object, *, fresh: bool
    ) -> EncodedResults:
        """Asks again if the tables were replaced meanwhile."""
        while True:
            progress, reached = self._wait() if fresh else (self.progress(), 0)
            if progress.generation is None:
                message = "ClickHouse has no tables yet: no projector has run."
                raise BrainLoopError("ERR_BEHIND", message)
            position, lag = self._standing(progress)
            try:
                tables = [clickhouse.raw_query(it, parameters, fmt="JSONEachRow") for it in queries]
            except DatabaseError:
                if self.progress().generation == progress.generation:
                    raise
                continue
            if self.progress().generation == progress.generation:
                return EncodedResults([it.decode() for it in tables], max(position, reached), lag)

    def _published(self) -> Cursor:
        if self.through_kafka:
            return cursor_of(self.recorder)
        position = self.recorder.position()
        return Cursor("store", position, {0: position})

    def _behind(self, progress: Progress, cursor: Cursor) -> dict[int, int]:
        """For each partition that is behind, by how many records."""
        if not (self.through_kafka or StoreFeed(self.recorder).continues(progress)):
            return {0: cursor.position or 1}
        reached = progress if progress.log == cursor.topic else Progress()
        gaps = {n: end - reached.place(n).offset for n, end in cursor.offsets.items()}
        return {n: gap for n, gap in gaps.items() if gap > 0}

    def _standing(self, progress: Progress) -> tuple[int, int]:
        cursor, size = self._published(), self.recorder.position()
        if self.through_kafka and any(it.position > size for it in progress.places.values()):
            message = (
                "ClickHouse holds events that this store does not. If the store was lost, run "
                "`brainloop restore --from kafka`; else set another BRAINLOOP_TOPIC."
            )
            raise BrainLoopError("ERR_LOG_FORKED", message)
        behind = self._behind(progress, cursor)
        position = min([cursor.position, *(progress.place(n).position for n in behind)])
        return position, size - cursor.position + sum(behind.values())

    def _wait(self) -> tuple[Progress, int]:
        target, goal = self.recorder.position(), Cursor()
        seen, moved_at = None, time.monotonic()
        while True:
            cursor, progress = self._published(), self.progress()
            if goal.position < target or goal.topic != cursor.topic:
                goal = cursor
            if progress.generation and goal.position >= target and not self._behind(progress, goal):
                return progress, target
            if seen != (goal, progress):
                seen, moved_at = (goal, progress), time.monotonic()
            elif time.monotonic() > moved_at + _PATIENCE_S:
                part = "relay" if goal.position < target else "projector"
                raise BrainLoopError(
                    "ERR_BEHIND",
                    f"The figures lack {self._standing(progress)[1]:,} events, and the {part} is "
                    "not moving. `brainloop doctor` says why; --stale answers from what is there.",
                )
            self.work(time.monotonic() - moved_at)
