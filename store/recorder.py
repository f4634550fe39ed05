"""What BrainLoop asks of a database beyond `eventsourcing`'s recorder, in SQL that both speak.

Events are numbered 1, 2, 3… in the order of their commits, with no gap: that is their position.
"""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar

from eventsourcing.persistence import ApplicationRecorder

from brainloop.domain.envelope import hash_of

TABLES = (
    # For each intent, a time no later than that of its next timer.
    "CREATE TABLE timers (stream TEXT PRIMARY KEY, due_ns BIGINT)",
    "CREATE TABLE leases (stream TEXT PRIMARY KEY, runner TEXT, until_ns BIGINT)",
    "CREATE TABLE marks (name TEXT PRIMARY KEY, value TEXT)",  # where background work has got to
)
INDEXES = ("CREATE INDEX timers_due ON timers (due_ns)",)
_MOST_LISTED = 50_000  # events
_SET_TIMER = """INSERT INTO timers VALUES (?, ?)
                ON CONFLICT (stream) DO UPDATE SET due_ns = excluded.due_ns"""
_SET_MARK = (
    "INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET value = excluded.value"
)


class Recorder(ApplicationRecorder):
    POSITION: ClassVar[str]  # that column of `stored_events`

    @abstractmethod
    def exclusive(self) -> AbstractContextManager[object]:
        """No other process writes inside this, and what is written is on disk when it ends."""

    @abstractmethod
    def rows(self, query: str, *values: object) -> list[Any]:
        """Each `?` in the query stands for a value."""

    @abstractmethod
    def change(self, statement: str, rows: Iterable[Sequence[object]] = ((),)) -> None:
        """Runs it for each row, as part of the open `exclusive`, or else in one of its own."""

    @abstractmethod
    def log(self, after: int, most_events: int, most_bytes: int) -> tuple[int, list[bytes]]:
        """The stored bytes that follow a position, and the position of the last."""

    @abstractmethod
    def compact(self) -> None:
        """Gives back the space of rows that were rewritten, and leaves no copy of them there."""

    @abstractmethod
    def lead(self, role: str) -> bool:
        """Whether this is the one recorder that holds the role. It keeps it until it closes."""

    @abstractmethod
    def close(self) -> None: ...

    def clear_journal(self) -> None:
        """Drops the old rows that a write-ahead log holds, if the database lets a client do so."""

    @property
    def epoch(self) -> int:
        """Changes when the database may have been replaced, so that nothing cached is trusted."""
        return 0

    def position(self) -> int:
        return self.rows(f"SELECT max({self.POSITION}) FROM stored_events")[0][0] or 0

    def states(self, stream: str, after: int = 0, limit: int | None = None) -> list[bytes]:
        """A stream's stored bytes, at a third of the cost of `select_events`."""
        if "\0" in stream:  # no id holds it, and PostgreSQL would not even compare it
            return []
        query = """SELECT state FROM stored_events WHERE originator_id = ?
                   AND originator_version > ? ORDER BY originator_version LIMIT ?"""
        rows = self.rows(query, stream, after, 2**62 if limit is None else limit)
        return [self.unpacked(row[0]) for row in rows]

    def holds(self, position: int, event_hash: str) -> bool:
        """Whether the event at this position is the one with this hash."""
        last, events = self.log(position - 1, 1, 1)
        return last == position and hash_of(events[0]) == event_hash

    def rewrite(self, events: Iterable[tuple[int, bytes]]) -> None:
        """Replaces the bytes at these positions. Read them only by `log` and `select_events`."""
        rows = [(self.packed(data), position) for position, data in events]
        self.change(f"UPDATE stored_events SET state = ? WHERE {self.POSITION} = ?", rows)

    def packed(self, data: bytes) -> bytes:
        """As it lies in the table."""
        return data

    def unpacked(self, state: Any) -> bytes:
        return bytes(state)

    def streams_written(self, after: int, position: int) -> set[str] | None:
        """Since `after`, now that the log is at `position`. None stands for any stream."""
        if not 0 < position - after < _MOST_LISTED:
            return None
        query = f"SELECT originator_id FROM stored_events WHERE {self.POSITION} > ?"
        return {row[0] for row in self.rows(query, after)}

    def streams_between(self, after: str, before: str, limit: int) -> list[str]:
        query = """SELECT DISTINCT originator_id FROM stored_events
                   WHERE originator_id > ? AND originator_id < ? ORDER BY 1 LIMIT ?"""
        return [row[0] for row in self.rows(query, after, before, limit)]

    def set_timers(self, timers: dict[str, int | None]) -> None:
        if ended := [(stream,) for stream, due_ns in timers.items() if due_ns is None]:
            self.change("DELETE FROM timers WHERE stream = ?", ended)
        if due := [timer for timer in timers.items() if timer[1] is not None]:
            self.change(_SET_TIMER, due)

    def timers_due(self, at_ns: int, limit: int) -> list[str]:
        query = "SELECT stream FROM timers WHERE due_ns <= ? ORDER BY due_ns LIMIT ?"
        return [row[0] for row in self.rows(query, at_ns, limit)]

    def mark(self, name: str) -> str | None:
        found = self.rows("SELECT value FROM marks WHERE name = ?", name)
        return found[0][0] if found else None

    def set_mark(self, name: str, value: str) -> None:
        self.rows(_SET_MARK, name, value)
