"""Reaches the data folder's embedded ClickHouse, and starts its process if nobody has."""

import fcntl
import re
import secrets
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Object
from brainloop.projections.clickhouse import EncodedResults, Results
from brainloop.store.settings import Settings

_STARTS = 3
_PATIENCE_S = 30


def home_of(settings: Settings) -> Path:
    """Tables made from one store must never answer for another."""
    store = re.sub(r":[^:@/]*@|password=[^&\s]*", "", settings.store or "")  # which may change
    source = f"{store} {settings.kafka and (settings.kafka, settings.topic)}"
    suffix = (
        f"-{sha256(source.encode()).hexdigest()[:8]}" if settings.store or settings.kafka else ""
    )
    return settings.folder / f"clickhouse{suffix}"


class Embedded:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._home = settings, home_of(settings)
        self._child: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def query(
        self, queries: Sequence[str], parameters: Object, *, fresh: bool, rebuild: bool = False
    ) -> Results:
        request = {"queries": queries, "parameters": parameters, "fresh": fresh, "rebuild": rebuild}
        reply = self._ask(msgspec.json.encode(request))
        if "code" in reply:
            raise BrainLoopError(**reply)
        return EncodedResults(**reply).results()

    def start(self) -> bool:
        """Starts the process, unless one holds the folder's lock."""
        self._home.mkdir(mode=0o700, exist_ok=True)
        with self._lock, (self._home / "lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            self._stop()
            token = secrets.token_hex(16)
            # The child inherits the lock and the socket, so callers can connect at once.
            with socket.create_server(("127.0.0.1", 0)) as listener:
                (self._home / "address").write_text(f"{listener.getsockname()[1]} {token}")
                self._child = self._spawn(lock.fileno(), listener.fileno(), token)
            return True

    def close(self) -> None:
        with self._lock:
            self._stop()

    def _spawn(self, lock: int, listener: int, token: str) -> subprocess.Popen[bytes]:
        module = f"{__package__}.embedded_server"
        with (self._home / "log").open("w") as log:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(listener)],
                env=self._settings.environment(),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                pass_fds=(lock, listener),
                start_new_session=True,  # Ctrl-C is for the parent, which then ends this
            )
        if child.stdin:
            child.stdin.write(f"{token}\n".encode())
        return child

    def _stop(self) -> None:
        if self._child and self._child.stdin:
            self._child.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(5)
            self._child.kill()
            self._child.wait()
        self._child = None

    def _ask(self, request: bytes) -> Any:
        starts, failures = 0, 0
        while starts <= _STARTS and failures * 0.02 < _PATIENCE_S:
            starts += self.start()
            # Its owner can end at any moment, and then this process takes over.
            with suppress(OSError, ValueError):
                port, token = (self._home / "address").read_text().split()
                with socket.create_connection(("127.0.0.1", int(port))) as connection:
                    connection.sendall(b"%b\n%b\n" % (token.encode(), request))
                    return msgspec.json.decode(connection.makefile("rb").readline())
            failures += 1
            time.sleep(0.02)
        raise BrainLoopError("ERR_UNAVAILABLE", f"ClickHouse does not run: see {self._home}/log.")
