"""Fills an empty store, with all of the events or with none."""

from collections.abc import Iterable

import msgspec
from eventsourcing.persistence import StoredEvent

from brainloop.domain.envelope import Head, intact
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.lifecycle import ENDINGS
from brainloop.domain.limits import MIB
from brainloop.store.opening import check_format
from brainloop.store.recorder import Recorder

_BATCH_BYTES = 4 * MIB
_head = msgspec.json.Decoder(Head).decode


def check_empty(recorder: Recorder) -> None:
    if count := recorder.position():
        message = f"The store holds {count:,} events already. Restore into an empty one."
        raise BrainLoopError("ERR_INVALID", message)


def fill(recorder: Recorder, events: Iterable[bytes]) -> int:
    """Byte for byte and in order. Open intents get a timer that is due, which then finds theirs."""
    timers: dict[str, int | None] = {}
    batch: list[StoredEvent] = []
    size = 0
    with recorder.exclusive():
        check_empty(recorder)
        for position, data in enumerate(events, start=1):
            if not intact(data):
                message = f"Event {position:,} is not the one that was written: its hash fails."
                raise BrainLoopError("ERR_INVALID", message)
            head = _head(data)
            check_format(f"Event {position:,}", head.format)
            stream = f"{head.project}/{head.stream}"
            if head.state in ENDINGS:
                timers.pop(stream, None)
            elif head.state:
                timers[stream] = 0
            batch.append(StoredEvent(stream, head.version, head.type, data))
            size += len(data)
            if size > _BATCH_BYTES:
                recorder.insert_events(batch)
                batch, size = [], 0
        if batch:
            recorder.insert_events(batch)
        recorder.set_timers(timers)
        return recorder.position()
