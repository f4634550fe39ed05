"""A plugin's running process, in a jail or a container: talks to it, watches it and stops it.

Nothing that comes from it is trusted, and everything that comes from it is bounded.
"""

import os
import select
import shutil
import socket
import subprocess
import tempfile
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from brainloop.domain import payloads
from brainloop.domain.commands import ResourceUsage
from brainloop.domain.limits import MIB
from brainloop.harness.attempt import Attempt, Outcome
from brainloop.harness.meters import Bounds, Meter, Reading
from brainloop.harness.protocol import (
    FILES,
    PRINTED_BYTES,
    QUESTIONS,
    RESULT_BYTES,
    SOCKET,
    Breach,
    Question,
    Result,
    crash,
    exceeded,
    garbled,
    parsed,
    shaped,
)

_TAIL_BYTES = 1500
_TICK_S = 0.05


class Cell(ABC):
    """A warm cell takes one call after another on its socket. Any other runs once, on files."""

    def __init__(self, bounds: Bounds, *, warm: bool, network: bool, writes: bool) -> None:
        self.bounds, self.warm = bounds, warm
        self._network, self._sealed = network, not (network or writes)
        self.folder = Path(tempfile.mkdtemp(prefix="brainloop-"))
        self.process: subprocess.Popen[bytes] | None = None
        self.meter: Meter | None = None
        self.reading: Reading | None = None
        self._poll = select.poll()
        self._listener = _listen(self.folder)
        self._poll.register(self._listener, select.POLLIN)
        self._peer: socket.socket | None = None
        self._heard, self._tail = bytearray(), b""
        self._printed = self._questions = 0
        self._cpu_before_ms = 0.0
        self._has_input = False
        self._owner: int | None = os.getpid()  # until it is stopped; a fork must leave it alone

    @abstractmethod
    def launch(self, attempt: Attempt) -> None:
        """Starts the process with `spawn`. Raises ActionFailed if it cannot be isolated."""

    @abstractmethod
    def kill(self, process: subprocess.Popen[bytes]) -> None:
        """Returns once none of the plugin's processes is left."""

    def exit_code(self, process: subprocess.Popen[bytes]) -> int:
        return process.wait()

    def crashed(self, exit_code: int) -> Breach:
        return crash(exit_code, self._tail, offline=not self._network)

    def measure(self) -> None:
        self.reading = (self.meter and self.meter.read()) or self.reading

    def check_writing(self) -> None:  # noqa: B027
        """Raises a Breach if this call's files, taken together, are too large."""

    def spawn(self, command: list[str], **options: Any) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=self.folder,
            start_new_session=True,
            **options,
        )
        assert self.process.stdout
        self._stdout = self.process.stdout.fileno()
        self._poll.register(self._stdout, select.POLLIN)

    def call(self, attempt: Attempt) -> Outcome:
        """Blocks. Afterwards the cell is stopped, unless it is warm and has behaved."""
        self._printed = self._questions = 0
        self._has_input, self._tail, keep = False, b"", False
        try:
            result = self._converse(attempt)
            outcome, keep = Outcome(*msgspec.structs.astuple(result)), self.warm
        except TimeoutError:
            outcome = attempt.timed_out("and was killed")
            self.measure()
        except Breach as breach:
            self.measure()
            outcome = self._broken(attempt, self._limit_passed() or breach)
        finally:
            if not keep:
                self.stop()
        if outcome.status == "UNKNOWN" and (self._sealed or not self._has_input):
            outcome.status = "FAILED"  # it had no way to leave an effect
        outcome.resource_usage = self._usage()
        return outcome

    def is_ready(self) -> bool:
        """Whether a warm worker is waiting in silence, as it should between calls."""
        if self._owner != os.getpid() or self._heard or self._peer is None:
            return False
        return all(it == self._stdout and news == select.POLLIN for it, news in self._poll.poll(0))

    def stop(self) -> None:
        if self._owner != os.getpid():
            return
        self._owner = None
        if self.process and self.process.stdout:
            self.process.stdout.close()
            self.kill(self.process)
        for each in (self._listener, self._peer, self.meter):
            if each:
                each.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _converse(self, attempt: Attempt) -> Result:
        if not self.warm:
            self._lay_files(attempt)
        if self.process is None:
            self.launch(attempt)
            self._has_input = not self.warm
        # A cell that runs once is sampled early, since its figures end with it.
        tick_at = time.monotonic() + (_TICK_S if self.warm else _TICK_S / 5)
        while (left_s := attempt.left_s) > 0:
            if self.warm and self._peer and not self._has_input:
                self._has_input = True
                self._say(attempt, attempt.contract)
            wait_s = max(0, min(left_s, tick_at - time.monotonic()))
            for descriptor, _ in self._poll.poll(wait_s * 1000):
                if result := self._attend(attempt, descriptor):
                    self._check()
                    return result
            if time.monotonic() >= tick_at:
                self._check()
                self.check_writing()
                tick_at = time.monotonic() + _TICK_S
        raise TimeoutError

    def _attend(self, attempt: Attempt, descriptor: int) -> Result | None:
        if descriptor == self._stdout:
            return None if self._read_printed() else self._result_on_exit()
        if self._peer is None:
            self._accept()
            return None
        try:
            data = self._peer.recv(1 << 16)
        except ConnectionError:
            data = b""
        if not data:
            self._hang_up(self._peer)
        self._heard += data
        if len(self._heard) > RESULT_BYTES:
            raise exceeded(f"sent more than {RESULT_BYTES // MIB} MiB")
        while b"\n" in data and b"\n" in self._heard:
            line, _, self._heard = self._heard.partition(b"\n")
            message = parsed(bytes(line), "sent a line that")
            if self.warm and isinstance(message, dict) and "status" in message:
                return shaped(message, Result, "sent a result that")
            self._answer(attempt, shaped(message, Question, "sent a question that"))
        return None

    def _accept(self) -> None:
        """One connection at a time. Others wait their turn."""
        self._peer, _ = self._listener.accept()
        self._poll.unregister(self._listener)
        self._poll.register(self._peer, select.POLLIN)
        if self.warm and not self._has_input:  # starting up is not the call's cost
            self.measure()
            self._cpu_before_ms = self.reading.cpu_ms if self.reading else 0
            shutil.rmtree(self.folder, ignore_errors=True)

    def _hang_up(self, peer: socket.socket) -> None:
        self._poll.unregister(peer)
        self._poll.register(self._listener, select.POLLIN)
        self._peer, self._heard = None, bytearray()
        peer.close()

    def _answer(self, attempt: Attempt, it: Question) -> None:
        self._questions += 1
        if self._questions > QUESTIONS:
            raise exceeded(f"asked more than {QUESTIONS} questions")
        try:
            choice = attempt.ask(it.question, it.options, it.default, it.timeout_ms)
        except ValueError as error:
            raise garbled(f"sent a question that is not valid: {error}") from None
        self._say(attempt, {"choice": choice})

    def _say(self, attempt: Attempt, message: object) -> None:
        if self._peer:
            self._peer.settimeout(max(attempt.left_s, 0.001))
            with suppress(ConnectionError):  # its exit will say why
                self._peer.sendall(payloads.encode(message) + b"\n")

    def _read_printed(self) -> bool:
        """False at the end, which comes when the process ends."""
        data = os.read(self._stdout, 1 << 16)
        self._printed, self._tail = self._printed + len(data), (self._tail + data)[-_TAIL_BYTES:]
        if self._printed > PRINTED_BYTES:
            self._tail = b""
            raise exceeded(f"printed more than {PRINTED_BYTES // MIB} MiB")
        return bool(data)

    def _lay_files(self, attempt: Attempt) -> None:
        for name in FILES:
            contents = payloads.encode(attempt.contract) if name == "input.json" else b""
            (self.folder / name).write_bytes(contents)
            (self.folder / name).chmod(0o666)  # for an image's own user; the folder is private

    def _result_on_exit(self) -> Result:
        assert self.process
        code = self.exit_code(self.process)
        self._check()
        status = b"" if self.warm else (self.folder / "status.json").read_bytes().strip()
        crashed = self.crashed(code)
        if not status:
            raise crashed if code or self.warm else garbled("ended without writing /status.json")
        what = "wrote a /status.json that"
        result = shaped(parsed(status, what), Result, what)
        if code and not result.failed:
            raise crashed
        if output := (self.folder / "output.json").read_bytes().strip():
            result.output = parsed(output, "wrote an /output.json that")
        return result

    def _check(self) -> None:
        self.measure()
        if breach := self._limit_passed():
            raise breach
        for name in () if self.warm else ("output.json", "status.json"):
            if (self.folder / name).stat().st_size > RESULT_BYTES:
                raise exceeded(f"wrote more than {RESULT_BYTES // MIB} MiB to /{name}")

    def _limit_passed(self) -> Breach | None:
        if self.reading and self.reading.out_of_memory:
            return exceeded(f"wanted more than {self.bounds.memory_bytes / MIB:g} MB of memory")
        if self.reading and self.reading.out_of_processes:
            return exceeded(f"wanted more than {self.bounds.processes} processes and threads")
        return None

    def _broken(self, attempt: Attempt, breach: Breach) -> Outcome:
        printed = self._tail.decode(errors="replace").strip()
        message = f"{attempt.contract.action_type} {breach}."
        return Outcome(
            status="UNKNOWN",
            error_code=breach.code,
            message=f"{message} It last printed: {printed}" if printed else message,
        )

    def _usage(self) -> ResourceUsage:
        network_bytes = None if self._network else 0
        if self.reading is None:
            return ResourceUsage(network_bytes=network_bytes)
        cpu_ms = max(0, self.reading.cpu_ms - self._cpu_before_ms)
        self._cpu_before_ms = self.reading.cpu_ms
        return ResourceUsage(
            cpu_ms=round(cpu_ms, 3),
            peak_memory_mb=round(self.reading.peak_bytes / MIB, 2) or None,
            network_bytes=network_bytes,
        )


def _listen(folder: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    # The address of a Unix socket holds 107 bytes, which a temporary folder's path may pass.
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        listener.bind(f"/proc/self/fd/{descriptor}/{SOCKET}")
    finally:
        os.close(descriptor)
    (folder / SOCKET).chmod(0o666)
    listener.listen()
    return listener
