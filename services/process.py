"""A server in a child process, which can be killed and started again."""

import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self


class Unavailable(Exception):
    """This machine lacks a program."""


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [it.getsockname()[1] for it in held]


class Process:
    def __init__(self, command: list[Any], log: Path, **options: Any) -> None:
        self._command, self._log, self._options = list(map(str, command)), log, options

    def is_ready(self) -> bool:
        raise NotImplementedError

    def launch(self) -> None:
        with self._log.open("w") as log:
            self.child = subprocess.Popen(
                self._command, stdout=log, stderr=log, start_new_session=True, **self._options
            )

    def wait(self) -> None:
        give_up_at = time.monotonic() + 180
        while not self.is_ready():
            if self.child.poll() is not None or time.monotonic() > give_up_at:
                self.kill()
                raise RuntimeError(f"It did not start:\n{self._log.read_text()[-3000:]}")
            time.sleep(0.1)

    def start(self) -> Self:
        self.launch()
        self.wait()
        return self

    def kill(self) -> None:
        if self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
        self.child.wait()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()
