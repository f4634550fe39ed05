"""The lock that writers to one SQLite file queue on. SQLite's own wait sleeps, and can starve."""

import fcntl
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import IO

from brainloop.domain.errors import BrainLoopError

PATIENCE_S = 30


class WriteLock:
    """Between processes. One thread uses it at a time."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._handle: IO[str] = file.open("a")

    def acquire(self) -> None:
        try:
            fcntl.flock(self._handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            old, self._handle = self._handle, self._wait()
            old.close()

    def release(self) -> None:
        fcntl.flock(self._handle, fcntl.LOCK_UN)

    def close(self) -> None:
        self._handle.close()

    def _wait(self) -> IO[str]:
        """`flock` has no timeout, so a thread waits in it, with a handle of its own."""
        taken: Future[IO[str]] = Future()
        threading.Thread(target=_take, args=(self._file.open("a"), taken), daemon=True).start()
        try:
            return taken.result(PATIENCE_S)
        except BaseException as error:
            taken.add_done_callback(lambda it: it.result().close())  # which frees the lock
            if not isinstance(error, TimeoutError):
                raise
        message = f"Another process has held {self._file} for {PATIENCE_S} s. Is it suspended?"
        raise BrainLoopError("ERR_UNAVAILABLE", message)


def _take(handle: IO[str], taken: Future[IO[str]]) -> None:
    fcntl.flock(handle, fcntl.LOCK_EX)
    taken.set_result(handle)
