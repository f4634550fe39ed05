"""The SQLite recorder. Any number of processes can share its file."""

import fcntl
import os
import sqlite3
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import zstandard
from eventsourcing.persistence import StoredEvent
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore

from brainloop.domain.errors import BrainLoopError
from brainloop.store.recorder import INDEXES, TABLES, Recorder
from brainloop.store.write_lock import PATIENCE_S, WriteLock

_PACKED_FROM_BYTES = 4096
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "fullfsync = ON",  # on macOS a plain fsync stops at the drive's cache
    "secure_delete = ON",  # or erased text would stay in the file's free pages
    "cache_size = -32768",
    "wal_autocheckpoint = 1000",
)


class _Transaction:
    """Joins the transaction that is open. A single read needs none, and is given no `queue`."""

    def __init__(
        self, cursor: sqlite3.Cursor, lock: "threading.RLock", queue: WriteLock | None
    ) -> None:
        self._cursor, self._lock, self._queue = cursor, lock, queue

    def __enter__(self) -> sqlite3.Cursor:
        self._lock.acquire()
        queue, self._queue = self._queue, None  # it stays only with the outermost write
        try:
            if queue and not self._cursor.connection.in_transaction:
                self._queue = queue
                queue.acquire()
                self._cursor.execute("BEGIN IMMEDIATE")
            return self._cursor
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        try:
            if self._queue:
                try:
                    self._cursor.connection.__exit__(kind, error, traceback)
                finally:
                    self._queue.release()
        except sqlite3.Error as failure:
            error = failure
        finally:
            self._lock.release()
        if isinstance(error, sqlite3.Error):
            raise BrainLoopError("ERR_UNAVAILABLE", f"The event store failed: {error}.") from error


class _Datastore(SQLiteDatastore):
    """One connection in place of the pool, so that reads can join a write transaction."""

    def __init__(self, file: Path) -> None:
        super().__init__(str(file), originator_id_type="text")
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._queue = WriteLock(file.with_name("write.lock"))
        self._connection = sqlite3.connect(
            file, timeout=PATIENCE_S, isolation_level=None, check_same_thread=False
        )
        self._connection.row_factory = sqlite3.Row
        self._cursor = self._connection.cursor()
        with self.transaction(commit=False) as cursor:
            for pragma in _PRAGMAS:
                cursor.execute(f"PRAGMA {pragma}").fetchall()

    def transaction(self, *, commit: bool) -> Any:
        if commit and os.getpid() != self._pid:
            message = "A data folder cannot be shared across fork(): open it in the child."
            raise BrainLoopError("ERR_UNAVAILABLE", message)
        return _Transaction(self._cursor, self._lock, self._queue if commit else None)

    def close(self) -> None:
        super().close()
        if hasattr(self, "_connection") and os.getpid() == self._pid:
            with self._lock, suppress(sqlite3.ProgrammingError):  # it is closed already
                self._cursor.close()  # or its statement would keep the file open
                self._connection.close()
        if hasattr(self, "_queue"):
            self._queue.close()


class SqliteRecorder(SQLiteApplicationRecorder, Recorder):
    POSITION = "rowid"

    def __init__(self, file: Path) -> None:
        self._folder = file.parent
        self._led: dict[str, IO[str]] = {}
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)  # SQLite does not wait to switch to WAL
            if not file.exists():  # closing any descriptor of an open database would drop its locks
                file.touch(mode=0o600)
            super().__init__(_Datastore(file))
            if not self.rows("SELECT 1 FROM sqlite_master WHERE name = 'marks'"):
                self.create_table()
        finally:
            os.close(descriptor)

    def construct_create_table_statements(self) -> list[str]:
        return [
            *super().construct_create_table_statements(),
            *(f"{it} WITHOUT ROWID" for it in TABLES),
            *INDEXES,
        ]

    def exclusive(self) -> Any:
        return self.datastore.transaction(commit=True)

    def compact(self) -> None:
        self.rows("VACUUM")
        self.clear_journal()

    def clear_journal(self) -> None:
        self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def _insert_events(self, c: Any, stored_events: Sequence[StoredEvent], **_: Any) -> None:
        rows = [
            (s.originator_id, s.originator_version, s.topic, self.packed(s.state))
            for s in stored_events
        ]
        c.executemany(self.insert_events_statement, rows)

    def packed(self, data: bytes) -> bytes:
        return zstandard.compress(data, 1) if len(data) >= _PACKED_FROM_BYTES else data

    def unpacked(self, state: Any) -> bytes:
        if not isinstance(state, bytes):  # an edited row, which `verify` must get to report
            return str(state).encode()
        if state[:4] == zstandard.FRAME_HEADER:
            with suppress(zstandard.ZstdError):  # whoever decodes the event then names it
                return zstandard.decompress(state)
        return state

    def select_events(self, originator_id: Any, **options: Any) -> Sequence[StoredEvent]:
        return [
            replace(it, state=self.unpacked(it.state)) if it.state[:1] != b"{" else it
            for it in super().select_events(originator_id, **options)
        ]

    def log(self, after: int, most_events: int, most_bytes: int) -> tuple[int, list[bytes]]:
        query = "SELECT rowid, state FROM stored_events WHERE rowid > ? ORDER BY rowid LIMIT ?"
        position, events = after, []
        with self.datastore.transaction(commit=False) as cursor:
            cursor.execute(query, (after, most_events))
            while most_bytes > 0 and (row := cursor.fetchone()):
                events.append(self.unpacked(row[1]))
                position, most_bytes = row[0], most_bytes - len(events[-1])
            cursor.execute("SELECT 1")  # an unfinished read would hold back checkpoints
        return position, events

    def lead(self, role: str) -> bool:
        if role not in self._led:
            self._led[role] = (self._folder / f"{role}.lock").open("a")
        try:
            fcntl.flock(self._led[role], fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def close(self) -> None:
        self.datastore.close()
        for lock in self._led.values():
            lock.close()

    def rows(self, query: str, *values: object) -> list[Any]:
        with self.datastore.transaction(commit=False) as cursor:
            cursor.execute(query, values)
            return list(cursor.fetchall())

    def change(self, statement: str, rows: Iterable[Sequence[object]] = ((),)) -> None:
        with self.exclusive() as cursor:
            for row in rows:
                cursor.execute(statement, row)
