"""The work beside the API. `python -m brainloop.server.roles ROLE` runs until its input closes."""

import logging
import sys
import threading
from typing import Protocol

from brainloop.domain.errors import BrainLoopError
from brainloop.store.settings import Settings, settings_from

_PAUSES_S = {"relay": 0.05, "projector": 0.2, "worker": 0.5}
_AFTER_A_FAILURE_S = 1.0
_STARTING = "It is starting."
_log = logging.getLogger(__name__)


class Work(Protocol):
    def advance(self) -> bool:
        """True if there is more to do at once."""

    def close(self) -> None: ...


class Role(threading.Thread):
    """Keeps trying through any outage. `problem` is None while it works, or stands by."""

    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name=name, daemon=True)
        self._settings, self._stopping = settings, threading.Event()
        self.problem: str | None = _STARTING

    def run(self) -> None:
        work, pause_s = None, 0.0
        while not self._stopping.wait(pause_s):
            try:
                work = work or _work_of(self.name, self._settings)
                pause_s, problem = 0 if work.advance() else _PAUSES_S[self.name], None
            except Exception as error:
                pause_s, problem = _AFTER_A_FAILURE_S, str(error)
                if problem != self.problem:
                    bug = not isinstance(error, BrainLoopError)
                    _log.warning("The %s is held up: %s", self.name, error, exc_info=bug)
            if self.problem not in (None, _STARTING) and not problem:
                _log.warning("The %s works again.", self.name)
            self.problem = problem
        if work:
            work.close()

    def stop(self) -> None:
        """After the batch in hand. Whatever is cut short is done again by the next one."""
        self._stopping.set()
        self.join(10)


def _work_of(role: str, settings: Settings) -> Work:
    """Each loads only what it uses."""
    if role == "relay":
        from brainloop.store.relay import Relay

        return Relay(settings)
    if role == "worker":
        from brainloop.server.worker import Worker

        return Worker(settings)
    from brainloop.projections.remote import RemoteProjector

    return RemoteProjector(settings)


if __name__ == "__main__":
    role = Role(sys.argv[1], settings_from())
    role.start()
    sys.stdin.buffer.read()
    role.stop()
