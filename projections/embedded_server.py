"""The process that owns the embedded ClickHouse: it projects, and answers queries on loopback.

chDB admits one process to a folder, and projecting beside the Loop would take its GIL. This
process is started by `embedded.Embedded`, and ends when its standard input closes.
"""

import hmac
import os
import re
import resource
import shutil
import socket
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from queue import Empty, LifoQueue
from typing import Any

import clickhouse_connect
import msgspec
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import Error

from brainloop.domain.errors import BrainLoopError
from brainloop.projections.clickhouse import EncodedResults
from brainloop.projections.embedded import home_of
from brainloop.projections.freshness import QUERY_SETTINGS, Freshness
from brainloop.projections.projector import Projector, feed_for
from brainloop.projections.tables import SETTINGS
from brainloop.store.opening import open_recorder
from brainloop.store.outbox import publish_pending, published
from brainloop.store.settings import Settings, settings_from

_PAUSE_S = 1.0
_REQUEST_BYTES = 1 << 20
_QUERIES_AT_ONCE = 4
_DAMAGE = re.compile(
    r"\((CHECKSUM_DOESNT_MATCH|CANNOT_DECOMPRESS|CANNOT_READ_ALL_DATA|CORRUPTED_DATA|UNKNOWN_CODEC"
    r"|TOO_LARGE_SIZE_COMPRESSED)\)"
)


class _Engine:
    def __init__(self, settings: Settings) -> None:
        self.projecting = threading.Lock()
        self._settings, self._path = settings, home_of(settings) / "data"
        self._recorder = open_recorder(settings)
        self._readers: LifoQueue[Client] = LifoQueue()
        writer = None
        try:
            writer = self._connect(SETTINGS)
            self._projector = Projector(writer, feed_for(settings, self._recorder), alone=True)
        except (Error, BrainLoopError):  # whatever is wrong with it, the events can fill a new one
            traceback.print_exc()
            if writer:
                writer.close()
            shutil.rmtree(self._path, ignore_errors=True)
            writer = self._connect(SETTINGS)
            self._projector = Projector(writer, feed_for(settings, self._recorder), alone=True)
        self._writer = writer
        self._seen = self._rested = self._projector.progress
        self._seats = threading.Semaphore(_QUERIES_AT_ONCE)
        self._freshness = Freshness(
            self._recorder, bool(settings.kafka), lambda: self._projector.progress, self._work
        )

    def advance(self) -> bool:
        with self.projecting:
            try:
                return self._projector.advance()
            except BaseException:
                self._projector.close()  # its feed connects again
                raise

    def rest(self) -> None:
        """Hands a burst's memory back, once nothing has come since the last call."""
        with self.projecting:
            progress = self._projector.progress
            if progress == self._seen and progress != self._rested:
                self._rested = progress
                with suppress(Error):  # not every build has jemalloc
                    self._writer.command("SYSTEM JEMALLOC PURGE")
            self._seen = progress

    def answer(self, request: dict[str, Any]) -> EncodedResults:
        """Damage inside a column shows only when it is read."""
        rebuild = request.pop("rebuild")
        try:
            return self._answer(request, rebuild)
        except Error as error:
            if not _DAMAGE.search(str(error)):
                raise
            traceback.print_exc()
            return self._answer(request, rebuild=True)

    def _answer(self, request: dict[str, Any], rebuild: bool) -> EncodedResults:
        if rebuild:
            with self.projecting:
                self._projector.reset()
        with self._seats:
            try:
                reader = self._readers.get_nowait()
            except Empty:
                reader = self._connect(QUERY_SETTINGS)
            try:
                return self._freshness.answer(reader, **request)
            finally:
                self._readers.put(reader)

    def _work(self, stalled_s: float) -> None:
        if self._settings.kafka and (
            stalled_s > 1 or published(self._recorder) < self._recorder.position()
        ):
            publish_pending(self._settings)
        self.advance()

    def _connect(self, settings: dict[str, Any]) -> Client:
        return clickhouse_connect.get_client(
            interface="chdb", path=str(self._path), settings=settings
        )


def _serve(engine: _Engine, connection: socket.socket, token: bytes) -> None:
    with connection, connection.makefile("rb") as lines:
        if not hmac.compare_digest(lines.readline(100).strip(), token):
            return
        try:
            reply: object = engine.answer(msgspec.json.decode(lines.readline(_REQUEST_BYTES)))
        except BrainLoopError as error:
            reply = {"code": error.code, "message": error.message}
        except Exception as error:
            traceback.print_exc()
            reply = {"code": "ERR_UNAVAILABLE", "message": f"ClickHouse failed: {str(error)[:500]}"}
        connection.sendall(msgspec.json.encode(reply) + b"\n")


def _accept(engine: _Engine, listener: socket.socket, token: bytes) -> None:
    while True:
        connection, _ = listener.accept()
        threading.Thread(target=_serve, args=(engine, connection, token), daemon=True).start()


def _follow(engine: _Engine) -> None:
    while True:
        time.sleep(_PAUSE_S)
        try:
            while engine.advance():
                time.sleep(0.001)  # a query that waits for the lock gets its turn
            engine.rest()
        except Exception:  # progress has not moved, so the same events are tried again
            traceback.print_exc()
            time.sleep(5)


def main(settings: Settings, listener: socket.socket) -> None:
    os.umask(0o077)
    os.nice(5)  # rulings come first
    # chDB would load these, for 35 MB that nothing here uses.
    sys.modules.update(dict.fromkeys(("pyarrow", "numpy")))  # type: ignore[arg-type]
    _, most = resource.getrlimit(resource.RLIMIT_DATA)  # a heavy operation may have started this
    resource.setrlimit(resource.RLIMIT_DATA, (most, most))
    scratch = home_of(settings) / "tmp"  # inserts pass through files, in clear
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    tempfile.tempdir = str(scratch)
    token = sys.stdin.buffer.readline().strip()
    engine = _Engine(settings)
    threading.Thread(target=_accept, args=(engine, listener, token), daemon=True).start()
    threading.Thread(target=_follow, args=(engine,), daemon=True).start()
    sys.stdin.buffer.read()
    engine.projecting.acquire()
    os._exit(0)  # between batches, nothing is left to flush


if __name__ == "__main__":
    main(settings_from(), socket.socket(fileno=int(sys.argv[1])))
