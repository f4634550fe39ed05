"""Limits that the kernel holds a plugin to, and what it has used: by cgroup, or else by rlimit."""

import errno
import itertools
import os
import resource
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

from brainloop.domain.limits import MIB
from brainloop.domain.values import Object

DEFAULT_MEMORY_MB = 512
DEFAULT_PROCESSES = 64
DEFAULT_FILE_MB = 1024

_MOUNT = Path("/sys/fs/cgroup")
_V1_CONTROLLERS = ("memory", "pids", "cpuacct")
_PIDS_GAUGES = ("pids.current", "pids.events")
_V1_GAUGES = ("cpuacct.usage", "memory.max_usage_in_bytes", "memory.oom_control", *_PIDS_GAUGES)
_V2_GAUGES = ("cpu.stat", "memory.peak", "memory.events", *_PIDS_GAUGES)
_AGENT_LEAF = "brainloop-agent"
# Where podman and Docker put a container: by cgroupfs, by systemd, and rootless.
_CONTAINER_PLACES = (
    "libpod_parent/libpod-{id}",
    "machine.slice/libpod-{id}.scope",
    "docker/{id}",
    "system.slice/docker-{id}.scope",
    "user.slice/user-{uid}.slice/user@{uid}.service/user.slice/libpod-{id}.scope",
    "user.slice/user-{uid}.slice/user@{uid}.service/user.slice/docker-{id}.scope",
)
_serial = itertools.count()


class Bounds(NamedTuple):
    memory_bytes: int
    processes: int  # threads count too
    file_bytes: int

    @classmethod
    def of(cls, constraints: Object) -> "Bounds":
        return cls(
            int(constraints.get("max_memory_mb", DEFAULT_MEMORY_MB) * MIB),
            int(constraints.get("max_processes", DEFAULT_PROCESSES)),
            int(constraints.get("max_disk_mb", DEFAULT_FILE_MB) * MIB),
        )


class Reading(NamedTuple):
    cpu_ms: float
    peak_bytes: int
    tasks: int
    out_of_memory: bool
    out_of_processes: bool


class Meter(Protocol):
    def read(self) -> Reading | None:
        """None once there is nothing left to read."""

    def close(self) -> None: ...


class Cgroup:
    """One folder under cgroup v2, or one for each controller under v1."""

    def __init__(self, folders: list[Path]) -> None:
        self._folders, self._v2 = folders, len(folders) == 1
        self._memory, self._pids, cpu = folders * 3 if self._v2 else folders
        names = _V2_GAUGES if self._v2 else _V1_GAUGES
        homes = (cpu, self._memory, self._memory, self._pids, self._pids)
        self._gauges = [home / name for home, name in zip(homes, names, strict=True)]
        self._descriptors: list[int] = []  # kept open, since each warm call reads them all

    @classmethod
    def create(cls, bounds: Bounds) -> "Cgroup | None":
        """Below this process's own cgroup, whose limits therefore still hold."""
        if not (homes := cgroup_homes()):
            return None
        name = f"brainloop-{os.getpid()}-{next(_serial)}"
        group = cls([home / name for home in homes])
        try:
            for folder in group._folders:
                folder.mkdir(exist_ok=True)
            group._limit(bounds)
        except OSError:
            group.remove()
            raise
        return group

    @classmethod
    def of_container(cls, container_id: str) -> "Cgroup | None":
        roots = [_MOUNT] if _is_v2() else [_MOUNT / name for name in _V1_CONTROLLERS]
        for pattern in _CONTAINER_PLACES:
            place = pattern.format(id=container_id, uid=os.getuid())
            if (roots[0] / place).exists():
                return cls([root / place for root in roots])
        return None

    def admit(self, pid: int) -> None:
        for folder in self._folders:
            (folder / "cgroup.procs").write_text(str(pid))

    def read(self) -> Reading | None:
        try:
            for gauge in self._gauges[len(self._descriptors) :]:
                self._descriptors.append(os.open(gauge, os.O_RDONLY))
            cpu, peak, kills, tasks, refusals = [os.pread(it, 8192, 0) for it in self._descriptors]
        except OSError:
            return None
        cpu_ms = _after(cpu, b"usage_usec") / 1e3 if self._v2 else int(cpu) / 1e6
        over = _after(kills, b"oom_kill") > 0, _after(refusals, b"max") > 0
        return Reading(cpu_ms, int(peak), int(tasks), *over)

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def remove(self) -> None:
        for folder in self._folders:
            with suppress(OSError):  # a later process sweeps it up
                folder.rmdir()

    def _limit(self, bounds: Bounds) -> None:
        (self._pids / "pids.max").write_text(str(min(bounds.processes, 2**22)))
        memory = str(bounds.memory_bytes)
        (self._memory / ("memory.max" if self._v2 else "memory.limit_in_bytes")).write_text(memory)
        swap = self._memory / ("memory.swap.max" if self._v2 else "memory.memsw.limit_in_bytes")
        if swap.exists():
            swap.write_text("0" if self._v2 else memory)


class Rlimits:
    """The kernel bounds each process's memory and their number. Their sum is watched from here."""

    def __init__(self, pid: int, bounds: Bounds) -> None:
        self._pid, self._bounds, self._peak = pid, bounds, 0
        set_rlimit(pid, resource.RLIMIT_DATA, bounds.memory_bytes)
        # One above, so that a plugin which only uses its allowance can be told from one past it.
        set_rlimit(pid, resource.RLIMIT_NPROC, bounds.processes + 1)

    def read(self) -> Reading | None:
        ticks = tasks = held_kb = 0
        folders = processes_beside(self._pid)
        for folder in folders:
            with suppress(OSError, ValueError):  # it has just ended
                fields = _read(folder, "stat").rpartition(b")")[2].split()
                ticks, tasks = ticks + sum(map(int, fields[11:15])), tasks + int(fields[17])
                held_kb += _held_kb(folder, alone=len(folders) == 1)
        if not tasks:
            return None
        self._peak = max(self._peak, held_kb * 1024)
        over = self._peak > self._bounds.memory_bytes, tasks > self._bounds.processes
        return Reading(ticks * 1000 / os.sysconf("SC_CLK_TCK"), self._peak, tasks, *over)

    def close(self) -> None:
        pass


def _held_kb(folder: str, *, alone: bool) -> int:
    """Memory of its own, and not the libraries that it maps."""
    if alone:  # the kernel knows one process's peak, also between two looks
        status = _read(folder, "status")
        return _after(status, b"VmHWM:") - _after(status, b"RssFile:")
    shares = _read(folder, "smaps_rollup")  # forks share pages
    return _after(shares, b"Pss_Anon:") + _after(shares, b"Pss_Shmem:")


def written_bytes(folders: list[str]) -> int:
    """What these processes and their ended children have put on disks and not taken back."""
    total = 0
    for folder in folders:
        with suppress(OSError, ValueError):  # it has just ended
            io = _read(folder, "io")
            total += _after(io, b"write_bytes:") - _after(io, b"cancelled_write_bytes:")
    return total


def set_rlimit(pid: int, kind: int, most: int) -> None:
    most = within_own(kind, most)
    resource.prlimit(pid, kind, (most, most))


def within_own(kind: int, most: int) -> int:
    hard = resource.getrlimit(kind)[1]
    return most if hard == resource.RLIM_INFINITY else min(most, hard)


def processes_beside(pid: int) -> list[str]:
    """The /proc folders of a jail's processes, given its first."""
    proc = f"/proc/{pid}/root/proc"
    try:
        if os.path.samefile(proc, "/proc"):  # noqa: PTH121
            return []  # the jail is still being built, and this is the host's
        return [f"{proc}/{name}" for name in os.listdir(proc) if name.isdigit()]  # noqa: PTH208
    except OSError:
        return []


@cache
def cgroup_homes() -> list[Path]:
    """Where this process may make cgroups. Empty if the host grants none."""
    try:
        rows = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
        own = {name: path.lstrip("/") for _, names, path in rows for name in names.split(",")}
        if _is_v2():
            homes = [_v2_home(_MOUNT / own[""])]
        else:
            homes = [_MOUNT / name / own[name] for name in _V1_CONTROLLERS]
    except (OSError, KeyError):
        return []
    if not all(os.access(home, os.W_OK) for home in homes):
        return []
    for left in (folder for home in homes for folder in home.glob("brainloop-[0-9]*-*")):
        if not Path("/proc", left.name.split("-")[1]).exists():  # its maker was killed
            with suppress(OSError):
                left.rmdir()
    return homes


def _is_v2() -> bool:
    return (_MOUNT / "cgroup.controllers").exists()


def _v2_home(own: Path) -> Path:
    """Version 2 gives limits to a cgroup's children only while it holds no process itself."""
    home = own.parent if own.name == _AGENT_LEAF else own
    try:
        (home / "cgroup.subtree_control").write_text("+memory +pids")
    except OSError as error:
        members = (home / "cgroup.procs").read_text().split()
        delegated = {"user.delegate", "trusted.delegate"} & set(os.listxattr(home))
        if error.errno != errno.EBUSY or not (delegated or members == [str(os.getpid())]):
            raise
        (home / _AGENT_LEAF).mkdir(exist_ok=True)
        for pid in members:
            (home / _AGENT_LEAF / "cgroup.procs").write_text(pid)
        (home / "cgroup.subtree_control").write_text("+memory +pids")
    (home / "memory.peak").stat()  # Linux 5.19 or later
    return home


def _after(text: bytes, key: bytes) -> int:
    words = text.split()
    return int(words[words.index(key) + 1])


def _read(folder: str, name: str) -> bytes:
    """Several are read on each warm call, where `Path.read_bytes` would double the cost."""
    descriptor = os.open(f"{folder}/{name}", os.O_RDONLY)
    try:
        return os.read(descriptor, 8192)
    finally:
        os.close(descriptor)
