"""Where a projector's events come from."""

from typing import Protocol

from msgspec import Struct

from brainloop.domain.envelope import hash_of
from brainloop.domain.limits import MIB
from brainloop.projections.tables import Place, Progress
from brainloop.store.recorder import Recorder

BATCH_EVENTS, BATCH_BYTES = 50_000, 16 * MIB


class Batch(Struct):
    events: list[tuple[int, bytes]] = []  # each with its position
    origins: list[tuple[int, int]] = []  # on Kafka, the partition and offset of each
    foreign: list[tuple[int, int]] = []
    places: dict[int, Place] = {}  # of the partitions that moved
    more: bool = False


class Feed(Protocol):
    def log(self) -> str:
        """Tells this log from any other."""

    def continues(self, progress: Progress) -> bool: ...

    def take(self, progress: Progress) -> Batch: ...

    def done(self, batch: Batch) -> None:
        """Its rows are durable."""

    def close(self) -> None: ...


class StoreFeed:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def log(self) -> str:
        return "store"

    def continues(self, progress: Progress) -> bool:
        last = progress.place(0)
        return not progress.places or self._recorder.holds(last.position, last.hash)

    def take(self, progress: Progress) -> Batch:
        after = progress.place(0).position
        position, events = self._recorder.log(after, BATCH_EVENTS, BATCH_BYTES)
        if not events:
            return Batch()
        places = {0: Place(position, position, hash_of(events[-1]))}
        more = len(events) == BATCH_EVENTS or sum(map(len, events)) >= BATCH_BYTES
        return Batch(list(enumerate(events, after + 1)), places=places, more=more)

    def done(self, batch: Batch) -> None:
        pass

    def close(self) -> None:
        pass
