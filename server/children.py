"""Child processes of a server. Each ends when its input closes, so none outlives its parent."""

import logging
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

_RESTART_S = 1.0
_log = logging.getLogger(__name__)


class Child:
    """It is started again if it dies."""

    def __init__(self, module: str, *arguments: object, **options: Any) -> None:
        self._command = [sys.executable, "-P", "-m", module, *map(str, arguments)]
        # Ctrl-C is for the parent, which then ends this.
        self._options: dict[str, Any] = options | {
            "stdin": subprocess.PIPE,
            "start_new_session": True,
        }
        self.process = subprocess.Popen(self._command, **self._options)
        self._stopping = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._keeper.start()

    def stop(self) -> None:
        self._stopping.set()
        self._keeper.join()
        self._reap()

    def _keep(self) -> None:
        while not self._stopping.wait(_RESTART_S):
            if self.process.poll() is not None:
                _log.warning("%s ended, and is started again.", " ".join(self._command[3:]))
                self._reap()
                self.process = subprocess.Popen(self._command, **self._options)

    def _reap(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self.process.communicate(timeout=15)
        self.process.kill()
        self.process.wait()
