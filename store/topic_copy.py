"""The topic read back as one log: its partitions merged by position, and duplicates dropped."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from brainloop.domain.envelope import Head, hash_of
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.streams import TallySet, TurnAdded
from brainloop.store import kafka
from brainloop.store.outbox import Cursor
from brainloop.store.settings import Settings

_IN_FLIGHT_S = 2
_FIRST_GAP = """SELECT position FROM log WHERE NOT EXISTS
    (SELECT 1 FROM log AS next WHERE next.position = log.position + 1) ORDER BY 1 LIMIT 1"""
_head = msgspec.json.Decoder(Head).decode


class TopicCopy:
    """It is kept in a scratch file, so memory does not grow with the topic."""

    def __init__(self, settings: Settings, scratch: Path) -> None:
        self._topic = kafka.find_topic(settings)
        self._rows = sqlite3.connect(scratch)
        self._rows.executescript(
            "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
            "CREATE TABLE log (position INTEGER PRIMARY KEY, data BLOB);"
            "INSERT INTO log VALUES (0, NULL)"
        )
        self._offsets: dict[int, int] = {}
        self._size = 0  # of the store, when the last of these events was published
        self.foreign = 0
        with kafka.reaching(settings), closing(kafka.consumer(settings)) as reader:
            reader.assign(self._topic.all())
            self._read(reader)
            self.size = self._size
            if self._unbroken() < self.size:  # the relay may be at work
                time.sleep(_IN_FLIGHT_S)
                self._read(reader)

    def events(self, until: int | None = None) -> Iterator[bytes]:
        """Refuses a hole, unless `until` ends the log before it."""
        unbroken, wanted = self._unbroken(), self.size if until is None else min(until, self.size)
        if unbroken < wanted:
            message = (
                f"Topic {self._topic.name} has a hole: event {unbroken + 1:,} of {self.size:,} is "
                "missing. Let the relay catch up, or restore a backup; "
                f"`--last-event {unbroken}` gives up all that follows."
            )
            raise BrainLoopError("ERR_INVALID", message)
        last = wanted if wanted == self.size else self._end_of_command(wanted)
        query = "SELECT data FROM log WHERE position BETWEEN 1 AND ? ORDER BY position"
        return (data for (data,) in self._rows.execute(query, (last,)))

    def cursor(self) -> Cursor:
        """For a store that holds all of `events()`."""
        return Cursor(self._topic.id, self.size, self._offsets)

    def close(self) -> None:
        self._rows.close()

    def _read(self, reader: Any) -> None:
        for record in kafka.records_until(reader, reader.end_offsets(self._topic.all())):
            position = kafka.position_of(record)
            if not position:
                self.foreign += 1
                continue
            size = dict(record.headers).get(kafka.LOG_SIZE) or b""
            self._size = max(self._size, position, int(size) if size.isdigit() else 0)
            self._offsets[record.partition] = record.offset + 1
            row = (position, record.value)
            added = self._rows.execute("INSERT OR IGNORE INTO log VALUES (?, ?)", row).rowcount
            if not added and hash_of(self._data(position)) != hash_of(record.value):
                message = f"Topic {self._topic.name} has two different events at {position:,}."
                raise BrainLoopError("ERR_LOG_FORKED", message)

    def _unbroken(self) -> int:
        return int(self._rows.execute(_FIRST_GAP).fetchone()[0])

    def _data(self, position: int) -> bytes:
        query = "SELECT data FROM log WHERE position = ?"
        return bytes(self._rows.execute(query, (position,)).fetchone()[0])

    def _end_of_command(self, position: int) -> int:
        """The last event before the command that `position` belongs to, which may be cut short."""
        command, last = None, position
        for earlier in range(position, 0, -1):
            head = _head(self._data(earlier))
            if head.type == TurnAdded.type and earlier == last:  # it comes before its opening
                last -= 1
            elif head.type != TallySet.type:
                own = (head.project, head.stream, head.command)
                if not head.command or command not in (None, own):
                    break
                command, last = own, earlier - 1
        return last
