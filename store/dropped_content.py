"""Drops content from the store's rows, and keeps Kafka's copies from bringing it back."""

from brainloop.domain.envelope import envelope_of, is_clear, tail_of, with_tail
from brainloop.store.recorder import Recorder

_LAST_DROPPED = "dropped"  # a mark: after this position, all that was in clear still is


def drop(recorder: Recorder, rows: list[tuple[int, bytes]], *, was_clear: bool) -> None:
    """Rewrites the events at these positions. Call it inside the write lock."""
    recorder.rewrite(rows)
    if was_clear and rows:
        last = max(_last_dropped(recorder), *(position for position, _ in rows))
        recorder.set_mark(_LAST_DROPPED, str(last))


def without_dropped(recorder: Recorder, events: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    """For events from Kafka, which keeps content that the store has archived or erased since."""
    last = _last_dropped(recorder)
    old = ",".join(f"{position:d}" for position, _ in events if position <= last)
    if not old:
        return events
    column = recorder.POSITION
    rows = recorder.rows(f"SELECT {column}, state FROM stored_events WHERE {column} IN ({old})")
    gone = {position for position, state in rows if not is_clear(recorder.unpacked(state))}
    return [(at, as_erased(data) if at in gone else data) for at, data in events]


def as_erased(data: bytes) -> bytes:
    return with_tail(data, envelope_of(data), tail_of("withheld", "erased"))


def _last_dropped(recorder: Recorder) -> int:
    return int(recorder.mark(_LAST_DROPPED) or 0)
