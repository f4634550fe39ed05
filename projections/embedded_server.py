"""The process that owns the embedded ClickHouse: it projects, and answers queries on loopback.

chDB admits one process to a folder, and projecting beside the Loop would take its GIL. This
process is started by `embedded.Embedded`, and ends when its standard input closes.
"""

import hmac
import os
import shutil
import socket
import sys
import tempfile
import threading
import time
import traceback
from pathlib import Path
from typing import Any

import clickhouse_connect
import msgspec
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import Error

from brainloop.projections.projector import SETTINGS, Projector
from brainloop.store.opening import open_recorder
from brainloop.store.settings import settings_from

_PAUSE_S = 1.0
_REQUEST_BYTES = 1 << 20
_QUERY_SETTINGS = {
    "output_format_json_quote_64bit_integers": 0,
    "output_format_json_validate_utf8": 1,
}


class _Engine:
    def __init__(self, folder: Path) -> None:
        self.projecting = threading.Lock()
        self._querying = threading.Lock()
        self._log, self._path = open_recorder(settings_from(folder)), folder / "clickhouse" / "data"
        self._clients: list[Client] = []
        try:
            self._open()
        except Error:  # whatever is wrong with the folder, the events can fill a new one
            traceback.print_exc()
            self.close()
            shutil.rmtree(self._path, ignore_errors=True)
            self._open()

    def _open(self) -> None:
        self._projector = Projector(self._connect(SETTINGS), self._log)
        self._reader = self._connect(_QUERY_SETTINGS)

    def _connect(self, settings: dict[str, Any]) -> Client:
        client = clickhouse_connect.get_client(
            interface="chdb", path=str(self._path), settings=settings
        )
        self._clients.append(client)
        return client

    def catch_up(self) -> None:
        target = self._log.position()
        while self._projector.position < target:
            with self.projecting:
                if self._projector.position < target and not self._projector.advance():
                    return

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        if request["rebuild"]:
            with self._querying, self.projecting:
                self._projector.reset()
        with self._querying:
            if request["fresh"]:
                self.catch_up()
            position = self._projector.position
            results = [
                self._reader.raw_query(sql, request["parameters"], fmt="JSONEachRow").decode()
                for sql in request["queries"]
            ]
        return {"results": results, "position": position, "lag": self._log.position() - position}

    def close(self) -> None:
        while self._clients:
            self._clients.pop().close()


def _serve(engine: _Engine, connection: socket.socket, token: bytes) -> None:
    with connection, connection.makefile("rb") as lines:
        if not hmac.compare_digest(lines.readline(100).strip(), token):
            return
        try:
            reply = engine.answer(msgspec.json.decode(lines.readline(_REQUEST_BYTES)))
        except Exception as error:
            traceback.print_exc()
            reply = {"error": str(error)[:500]}
        connection.sendall(msgspec.json.encode(reply) + b"\n")


def _accept(engine: _Engine, listener: socket.socket, token: bytes) -> None:
    while True:
        connection, _ = listener.accept()
        threading.Thread(target=_serve, args=(engine, connection, token), daemon=True).start()


def _follow(engine: _Engine) -> None:
    while True:
        time.sleep(_PAUSE_S)
        try:
            engine.catch_up()
        except Exception:  # the checkpoint has not moved, so the same events are tried again
            traceback.print_exc()
            time.sleep(10)


def main(folder: Path, listener: socket.socket) -> None:
    os.umask(0o077)
    scratch = folder / "clickhouse" / "tmp"  # inserts pass through files, in clear
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    tempfile.tempdir = str(scratch)
    token = sys.stdin.buffer.readline().strip()
    engine = _Engine(folder)
    threading.Thread(target=_accept, args=(engine, listener, token), daemon=True).start()
    threading.Thread(target=_follow, args=(engine,), daemon=True).start()
    sys.stdin.buffer.read()
    engine.projecting.acquire()
    os._exit(0)  # between batches, nothing is left to flush


if __name__ == "__main__":
    main(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))
