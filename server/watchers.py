"""Wakes those who wait for a stream to change, whichever process or node changes it.

One thread follows the log for all of them, and only while somebody waits.
"""

import threading
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

from brainloop.domain.errors import BrainLoopError
from brainloop.store.recorder import Recorder

_PAUSE_S = 0.025


class Watchers:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._lock = recorder, threading.Lock()
        self._waiting: dict[str, set[Future[None]]] = defaultdict(set)
        self._closing = threading.Event()
        self._follower: threading.Thread | None = None

    @contextmanager
    def watching(self, *streams: str) -> Iterator[Future[None]]:
        """Read the streams inside this: any commit after that read completes the future."""
        woken: Future[None] = Future()
        with self._lock:
            if self._closing.is_set():
                raise BrainLoopError("ERR_UNAVAILABLE", "BrainLoop is shutting down.")
            if self._follower is None:
                position = self._recorder.position()
                self._follower = threading.Thread(
                    target=self._follow, args=(position,), name="brainloop-watch", daemon=True
                )
                self._follower.start()
            for stream in streams:
                self._waiting[stream].add(woken)
        try:
            yield woken
        finally:
            with self._lock:
                for stream in streams:
                    self._waiting[stream].discard(woken)
                    if not self._waiting[stream]:
                        del self._waiting[stream]

    def close(self) -> None:
        with self._lock:
            self._closing.set()
            follower = self._follower
        self._wake(None)
        if follower:
            follower.join()

    def _follow(self, seen: int) -> None:
        while not self._closing.wait(_PAUSE_S):
            with self._lock:
                if not self._waiting:
                    self._follower = None
                    return
            try:
                position = self._recorder.position()
                if position != seen:
                    self._wake(self._recorder.streams_written(seen, position))
                    seen = position
            except BrainLoopError:
                self._wake(None)  # each meets the outage in its own read, and tells its caller

    def _wake(self, streams: set[str] | None) -> None:
        with self._lock:
            for stream in self._waiting if streams is None else streams & self._waiting.keys():
                for woken in self._waiting[stream]:
                    if not woken.done():
                        woken.set_result(None)
