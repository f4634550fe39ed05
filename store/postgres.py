"""The PostgreSQL recorder. Any number of servers can share its database."""

import math
import os
import socket
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from eventsourcing.persistence import StoredEvent
from eventsourcing.postgres import PostgresApplicationRecorder, PostgresDatastore
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row, tuple_row
from psycopg.sql import SQL

from brainloop.domain.errors import BrainLoopError
from brainloop.store.recorder import INDEXES, TABLES, Recorder

_PATIENCE_S = 45  # longer than the wait for the write lock
_UNLESS_GIVEN = {
    "application_name": "brainloop",
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "tcp_user_timeout": 20_000,
}
# A node that freezes or vanishes must not keep the write lock, or a role's.
_SESSION = """
SET lock_timeout = '30s'; SET idle_in_transaction_session_timeout = '20s';
SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 5;
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false)
WHERE current_setting('synchronous_commit') = 'off'"""
_BEGIN = "BEGIN; SELECT pg_advisory_xact_lock(hashtext(current_schema), 0)"
_LEAD = "SELECT pg_try_advisory_lock(hashtext(current_schema), hashtext(?))"
# A sequence would leave gaps. Under the write lock, the next position is the last plus one.
_INSERT = """
INSERT INTO stored_events
SELECT id, version, topic, state, n + (SELECT coalesce(max(notification_id), 0) FROM stored_events)
FROM unnest(%b::text[], %b::bigint[], %b::text[], %b::bytea[])
    WITH ORDINALITY AS new(id, version, topic, state, n)"""
_LOG = """
SELECT state FROM (
    SELECT notification_id, state,
        sum(octet_length(state)) OVER (ORDER BY notification_id) - octet_length(state) AS before
    FROM stored_events WHERE notification_id > ? AND notification_id <= ?
) AS page WHERE before < ? ORDER BY notification_id"""


class _Datastore(PostgresDatastore):
    """One connection in place of the pool, so that reads can join a write transaction."""

    def __init__(self, url: str) -> None:
        super().__init__("", "", "", "", "", originator_id_type="text")
        try:
            self._options: dict[str, Any] = _UNLESS_GIVEN | conninfo_to_dict(url)
        except psycopg.Error:  # its message would quote the password
            message = "The store is not a URL like postgresql://USER:PASSWORD@HOST/DATABASE."
            raise BrainLoopError("ERR_INVALID", message) from None
        self._pid, self._lock = os.getpid(), threading.RLock()
        self._connection: psycopg.Connection[Any] | None = None
        self._writing = False
        self.connections = 0
        self._deadline, self._closed = math.inf, threading.Event()
        threading.Thread(target=self._watch, name="brainloop-postgres", daemon=True).start()

    @contextmanager
    def get_connection(self, patience_s: float = _PATIENCE_S) -> Iterator[psycopg.Connection[Any]]:
        if os.getpid() != self._pid:
            message = "A store cannot be shared across fork(): open it in the child."
            raise BrainLoopError("ERR_UNAVAILABLE", message)
        with self._lock:
            self._deadline = time.monotonic() + patience_s
            try:
                if self._connection is None or (self._connection.closed and not self._writing):
                    self._connection = psycopg.connect(
                        autocommit=True, row_factory=dict_row, **self._options
                    )
                    self.connections += 1
                    self._connection.execute(_SESSION)
                yield self._connection
            except psycopg.Error as error:
                reason = " ".join(str(error).split()).rstrip(".")
                raise BrainLoopError("ERR_UNAVAILABLE", f"PostgreSQL failed: {reason}.") from error
            finally:
                self._deadline = math.inf

    def execute(self, query: str, values: Sequence[object] | None = None) -> list[Any]:
        """Outside a write, a connection that broke since its last use is made again."""
        with self.get_connection() as connection:
            try:
                return _fetch(connection, query, values)
            except psycopg.OperationalError:
                if self._writing or not connection.closed:
                    raise
        with self.get_connection() as connection:
            return _fetch(connection, query, values)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self._lock:
            if self._writing:
                yield
                return
            try:
                self.execute(_BEGIN)
                self._writing = True
                yield
                with self.get_connection() as connection:
                    if connection.execute("COMMIT").statusmessage != "COMMIT":
                        raise psycopg.Error("the transaction was rolled back")
            except BaseException:
                self._abandon()
                raise
            finally:
                self._writing = False

    def close(self) -> None:
        if getattr(self, "_connection", None) and os.getpid() == self._pid:
            with self._lock:
                self._abandon()
        if hasattr(self, "_closed"):
            self._closed.set()

    def _watch(self) -> None:
        """A server that accepts and never answers would hold this node's event loop for ever."""
        while not self._closed.wait(5):
            if time.monotonic() > self._deadline and self._connection:
                with (
                    suppress(OSError, psycopg.Error),
                    socket.socket(fileno=os.dup(self._connection.fileno())) as it,
                ):
                    it.shutdown(socket.SHUT_RDWR)

    def _abandon(self) -> None:
        """Closing rolls back, in whatever state the connection is."""
        if self._connection:
            self._connection.close()


def _fetch(connection: psycopg.Connection[Any], query: str, values: Any) -> list[Any]:
    with connection.cursor(row_factory=tuple_row, binary=bool(values)) as cursor:
        cursor.execute(query, values or None)
        return cursor.fetchall() if cursor.description else []


class PostgresRecorder(PostgresApplicationRecorder, Recorder):
    POSITION = "notification_id"
    datastore: _Datastore

    def __init__(self, url: str) -> None:
        datastore = _Datastore(url)
        [(datastore.schema,)] = datastore.execute("SELECT coalesce(current_schema, 'public')")
        super().__init__(datastore)
        self._led: dict[str, int] = {}
        if not self._has_tables():
            with self.exclusive():
                if not self._has_tables():
                    self._create_tables()

    @property
    def epoch(self) -> int:
        return self.datastore.connections

    def exclusive(self) -> Any:
        return self.datastore.exclusive()

    def rows(self, query: str, *values: object) -> list[Any]:
        return self.datastore.execute(_marked(query) if values else query, values)

    def change(self, statement: str, rows: Iterable[Sequence[object]] = ((),)) -> None:
        with self.exclusive(), self.datastore.get_connection() as connection:
            match list(rows):
                case [only]:
                    self.rows(statement, *only)
                case many:
                    connection.cursor().executemany(_marked(statement), many)

    def insert_events(self, stored_events: Sequence[StoredEvent], **_: Any) -> None:
        rows = [(s.originator_id, s.originator_version, s.topic, s.state) for s in stored_events]
        with self.exclusive():
            self.datastore.execute(_INSERT, [list(it) for it in zip(*rows, strict=True)])

    def select_events(self, originator_id: Any, **options: Any) -> Sequence[StoredEvent]:
        """No id holds U+0000, which PostgreSQL would not even compare."""
        return [] if "\0" in originator_id else super().select_events(originator_id, **options)

    def log(self, after: int, most_events: int, most_bytes: int) -> tuple[int, list[bytes]]:
        events = [row[0] for row in self.rows(_LOG, after, after + most_events, most_bytes)]
        return after + len(events), events

    def compact(self) -> None:
        with self.datastore.get_connection(patience_s=math.inf) as connection:
            connection.execute("VACUUM FULL stored_events")

    def lead(self, role: str) -> bool:
        self.rows("SELECT 1")  # a connection that is gone has taken its locks with it
        if self._led.get(role) != self.epoch and self.rows(_LEAD, role)[0][0]:
            self._led[role] = self.epoch
        return self._led.get(role) == self.epoch

    def close(self) -> None:
        self.datastore.close()

    def _has_tables(self) -> bool:
        query = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema AND tablename = 'marks'"
        return bool(self.rows(query))

    def _create_tables(self) -> None:
        by_bytes = 'ALTER TABLE stored_events ALTER originator_id TYPE text COLLATE "C"'
        self.sql_create_statements += [SQL(it).format() for it in (by_bytes, *TABLES, *INDEXES)]
        with self.datastore.get_connection() as connection:
            for statement in self.sql_create_statements:
                connection.execute(statement)


def _marked(query: str) -> str:
    return query.replace("%", "%%").replace("?", "%s")
