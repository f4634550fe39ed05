"""Fires the timers that are due, now and from then on."""

import logging
import threading

from brainloop.domain.errors import BrainLoopError
from brainloop.ingest.dispatch import Clock
from brainloop.ingest.timers import fire_due
from brainloop.store.committer import Committer

_PAUSE_S = 0.1
_log = logging.getLogger(__name__)


class Timekeeper(threading.Thread):
    def __init__(self, committer: Committer, clock: Clock) -> None:
        super().__init__(name="brainloop-timers", daemon=True)
        self._committer, self._clock, self._stopping = committer, clock, threading.Event()
        self._problem: str | None = None
        self._fire()
        self.start()

    def run(self) -> None:
        while not self._stopping.wait(_PAUSE_S):
            self._fire()

    def stop(self) -> None:
        self._stopping.set()
        self.join()

    def _fire(self) -> None:
        try:
            fire_due(self._committer, self._clock)
            self._problem = None
        except BrainLoopError as error:
            if self._problem != error.message:
                _log.warning("Timers are held up: %s", error)
            self._problem = error.message
