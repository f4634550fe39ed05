"""Runs the chores. Of all workers on one store, one is active and the rest stand by."""

import logging
import threading

from brainloop.domain.errors import BrainLoopError
from brainloop.server.backend import CHORES
from brainloop.server.service import Service
from brainloop.store.settings import Settings

_log = logging.getLogger(__name__)


class Worker:
    def __init__(self, settings: Settings) -> None:
        self._service, self._closing = Service(settings, part="server"), threading.Event()
        # A thread each, so that one which waits for ClickHouse or a webhook holds up no other.
        self._threads = [
            threading.Thread(target=self._repeat, args=it, daemon=True) for it in CHORES.items()
        ]
        for thread in self._threads:
            thread.start()

    def advance(self) -> bool:
        self._leads()
        return False

    def close(self) -> None:
        self._closing.set()
        for thread in self._threads:
            thread.join(2)
        self._service.close()

    def _leads(self) -> bool:
        return self._service.committer.store.recorder.lead("worker")

    def _repeat(self, chore: str, seconds: float) -> None:
        pause_s = min(seconds, 5)
        while not self._closing.wait(pause_s):
            pause_s = seconds
            try:
                if self._leads():
                    getattr(self._service, chore)()
            except Exception as error:
                bug = not isinstance(error, BrainLoopError)
                _log.warning("The chore %s failed: %s", chore, error, exc_info=bug)
