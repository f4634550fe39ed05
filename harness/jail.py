"""Actions that run in a bubblewrap jail: a Python function or any program."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Unpack

import msgspec

from brainloop.domain.commands import Isolation
from brainloop.domain.limits import MIB
from brainloop.harness import syscalls, threads
from brainloop.harness.attempt import Attempt, Outcome
from brainloop.harness.cell import Cell
from brainloop.harness.meters import (
    Bounds,
    Cgroup,
    Reading,
    Rlimits,
    cgroup_homes,
    processes_beside,
    set_rlimit,
    written_bytes,
)
from brainloop.harness.plugin import Access, Plugin, unavailable
from brainloop.harness.protocol import FILES, SOCKET, exceeded

IDLE_WORKERS = 8

_WALLS = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL"),
    *("--die-with-parent", "--new-session", "--as-pid-1", "--hostname", "jail"),
    *("--proc", "/proc", "--dev", "/dev"),
)
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib64"),
    *("/etc/ld.so.cache", "/etc/alternatives", "/etc/localtime"),
)
_FOR_NETWORK = (
    *("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/services", "/etc/protocols"),
    *("/etc/ssl/certs", "/etc/pki/tls/certs", "/etc/pki/ca-trust"),
)
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "HOME": "/tmp",
    "LANG": "C.UTF-8",
    "USER": "jail",  # there is no /etc/passwd to ask
    # NumPy would start a thread with 40 MB for each of the host's cores, and so pass the limits.
    "OMP_NUM_THREADS": str(min(4, os.cpu_count() or 1)),
}
_LIBRARY = "/.harness"


class Jail(Plugin):
    """`Jail("tools.py:resize")` keeps a Python function warm. `Jail(["./scan"])` runs a program.

    It sees the system's libraries, itself, an empty /tmp and what `read` and `write` list. With
    `warm`, a program takes its calls on the socket; without, a function starts anew for each.
    """

    isolation: Isolation = "jail"

    def __init__(
        self, run: str | Sequence[str], /, *, warm: bool | None = None, **access: Unpack[Access]
    ) -> None:
        super().__init__(**access)
        self.source: tuple[Path, bytes] | None = None
        parts = self._function(run) if isinstance(run, str) else self._program(run)
        self.command, self.mounts = parts
        self._warm = isinstance(run, str) if warm is None else warm
        self._on_socket = isinstance(run, str) or self._warm
        self._lock, self._idle = threading.Lock(), list[_Jailed]()
        self._closed = 0
        weakref.finalize(self, _stop_all, self._idle)

    def call(self, attempt: Attempt) -> Outcome:
        bounds, closed = Bounds.of(attempt.contract.constraints), self._closed
        cell = self._take(bounds) or _Jailed(self, bounds, warm=self._on_socket)
        outcome = cell.call(attempt)
        # What went wrong in it, or what it left running, must not reach the next call.
        spoilt = outcome.status == "UNKNOWN" or outcome.error_code == "ERR_RESOURCE_EXCEEDED"
        keep, surplus = self._warm and not spoilt and cell.is_ready() and cell.is_alone(), [cell]
        with self._lock:
            if keep and closed == self._closed:
                self._idle.append(cell)
                surplus, self._idle[:-IDLE_WORKERS] = self._idle[:-IDLE_WORKERS], []
        _stop_all(surplus)
        return outcome

    def close(self) -> None:
        with self._lock:
            self._closed += 1
            _stop_all(self._idle)

    def _take(self, bounds: Bounds) -> "_Jailed | None":
        with self._lock:
            for cell in [it for it in reversed(self._idle) if it.bounds == bounds]:
                self._idle.remove(cell)
                if cell.is_ready():
                    return cell
                cell.stop()
        return None

    def _function(self, target: str) -> tuple[list[str], list[str]]:
        file, _, name = target.rpartition(":")
        if not (file and name.isidentifier()):
            message = 'Give "file.py:function", or a program as a list, since no shell runs it'
            raise ValueError(f"{message}: not {target!r}.")
        [path] = self.existing([file])
        packages = Path(msgspec.__file__).parent.parent
        prefixes = {sys.prefix, sys.base_prefix, os.path.realpath(sys.base_prefix)}
        python = [Path(it, part) for it in prefixes for part in ("bin", "lib", "pyvenv.cfg")]
        mounts = _read_only([*sorted(python), packages])
        for part in Path(__file__).parent.parent.iterdir():  # links, in a checkout
            mounts += ["--ro-bind", str(part.resolve()), f"{_LIBRARY}/brainloop/{part.name}"]
        # Read now, so that editing the file does not change what a version means.
        self.source = path, path.read_bytes()
        self.env = {"PYTHONPATH": f"{_LIBRARY}:{packages}"} | self.env
        worker = [sys.executable, "-P", "-m", "brainloop.harness.worker"]
        return [*worker, str(path), name, "online" if self.network else "offline"], mounts

    def _program(self, command: Sequence[str]) -> tuple[list[str], list[str]]:
        name, *arguments = map(os.fspath, command)
        path = (_ENVIRONMENT | self.env)["PATH"]
        program = shutil.which(str(self.folder / name) if "/" in name else name, path=path)
        if program is None:
            raise ValueError(f"{name} is not a program that can be run.")
        system = program.startswith(tuple(f"{folder}/" for folder in _SYSTEM))
        return [program, *arguments], [] if system else _read_only([Path(program)])


class _Jailed(Cell):
    def __init__(self, jail: Jail, bounds: Bounds, *, warm: bool) -> None:
        self._bwrap = check_host()
        super().__init__(bounds, warm=warm, network=jail.network, writes=bool(jail.writes))
        self._arguments, self._env = self._layout(jail), _ENVIRONMENT | jail.env
        self._cgroup: Cgroup | None = None
        self._pid = 0  # of the first process in the jail
        self._writes, self._written_before = bool(jail.writes), 0

    def call(self, attempt: Attempt) -> Outcome:
        if self._writes and self.process:  # between calls, a worker is alone
            self._written_before = written_bytes([f"/proc/{self._pid}"])
        return super().call(attempt)

    def check_writing(self) -> None:
        most = self.bounds.file_bytes
        processes = processes_beside(self._pid) if self._writes else []
        if written_bytes(processes) - self._written_before > most:
            raise exceeded(f"wrote more than {most / MIB:g} MB to disk")

    def launch(self, attempt: Attempt) -> None:
        """Bubblewrap holds the plugin back until its limits are in place."""
        rules = syscalls.open_filter()
        (told, telling), (held, release) = os.pipe(), os.pipe()
        given = ("--seccomp", str(rules), "--info-fd", str(telling), "--block-fd", str(held))
        # It gets `release` too: if this process died, the pipe's end would let it run unbounded.
        options = {"pass_fds": (rules, telling, held, release), "env": self._env}
        with os.fdopen(told, "rb") as info, os.fdopen(release, "wb", 0) as go:
            try:
                command = [self._bwrap, *given, *self._arguments]
                threads.start(lambda: self.spawn(command, **options)).result()
            finally:
                for descriptor in (rules, telling, held):
                    os.close(descriptor)
            try:
                self._confine(json.loads(info.read())["child-pid"])
            except (OSError, ValueError) as error:
                raise unavailable(f"The jail could not be set up: {error}") from None
            go.write(b"1")

    def kill(self, process: subprocess.Popen[bytes]) -> None:
        """The end of a namespace's first process is the end of all in it, and of bubblewrap.

        Until that has ended, the number is not another's. Not every build of Python has pidfds.
        """
        if not self._pid:
            process.kill()
        elif process.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        process.wait()
        if self._cgroup:
            self._cgroup.remove()

    def exit_code(self, process: subprocess.Popen[bytes]) -> int:
        _, status, used = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if self._cgroup is None:  # its /proc is gone, and its number may be another's
            last, cpu_ms = self.reading or Reading(0, 0, 0, False, False), 1000 * sum(used[:2])
            self.meter, self.reading = None, last._replace(cpu_ms=cpu_ms)
        return process.returncode

    def is_alone(self) -> bool:
        one_thread = self.reading is not None and self.reading.tasks == 1
        return one_thread or len(processes_beside(self._pid)) == 1

    def _confine(self, pid: int) -> None:
        self._pid = pid
        set_rlimit(pid, resource.RLIMIT_FSIZE, self.bounds.file_bytes)
        set_rlimit(pid, resource.RLIMIT_CORE, 0)
        self._cgroup = Cgroup.create(self.bounds)
        if self._cgroup:
            self._cgroup.admit(pid)
        self.meter = self._cgroup or Rlimits(pid, self.bounds)

    def _layout(self, jail: Jail) -> list[str]:
        layout = [*_WALLS, *_read_only(_SYSTEM)]
        for scratch in ("/tmp", "/dev/shm"):
            layout += ["--size", str(self.bounds.memory_bytes), "--tmpfs", scratch]
        if jail.network:
            layout += ["--share-net", *_read_only(_FOR_NETWORK)]
        layout += ["--dir", str(jail.folder), "--chdir", str(jail.folder), *jail.mounts]
        shared = dict.fromkeys(jail.reads, "--ro-bind") | dict.fromkeys(jail.writes, "--bind")
        for path in sorted(shared):  # a folder before what is in it
            layout += [shared[path], str(path), str(path)]
        if jail.source:
            path, text = jail.source
            (self.folder / "source").write_bytes(text)
            layout += ["--ro-bind", f"{self.folder}/source", str(path)]
        for name, mode in ({SOCKET: "ro"} | ({} if self.warm else FILES)).items():
            bind = "--bind" if mode == "rw" else "--ro-bind"
            layout += [bind, f"{self.folder}/{name}", f"/{name}"]
        return [*layout, "--remount-ro", "/dev", "--remount-ro", "/", "--", *jail.command]


@cache
def check_host() -> str:
    """The path of bubblewrap, once it has been seen to work here. Raises ActionFailed otherwise."""
    path = shutil.which("bwrap")
    if path is None:
        raise unavailable("bubblewrap 0.8 or later is not installed")
    trial = [path, "--seccomp", "0", *_WALLS, *_read_only(_SYSTEM), "true"]
    with os.fdopen(syscalls.open_filter()) as rules:
        done = subprocess.run(trial, stdin=rules, capture_output=True, text=True, env=_ENVIRONMENT)
    if done.returncode:
        needs = "it needs version 0.8 or later, and user namespaces"
        raise unavailable(f"bubblewrap does not work here ({needs}): {done.stderr.strip()}")
    if not cgroup_homes() and os.geteuid() == 0:
        raise unavailable("This host grants no cgroup, and root is exempt from other limits")
    return path


def _read_only(paths: Sequence[str | Path]) -> list[str]:
    return [word for path in paths for word in ("--ro-bind-try", str(path), str(path))]


def _stop_all(cells: list[_Jailed]) -> None:
    while cells:
        cells.pop().stop()
