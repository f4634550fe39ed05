"""Actions that run in a container, one for each call, under podman or Docker."""

import json
import math
import os
import resource
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Unpack

from brainloop.domain.commands import Isolation
from brainloop.domain.limits import MIB
from brainloop.domain.values import Object
from brainloop.harness.attempt import Attempt, Outcome
from brainloop.harness.cell import Cell
from brainloop.harness.context import ActionFailed
from brainloop.harness.meters import Bounds, Cgroup, within_own
from brainloop.harness.plugin import Access, Plugin, unavailable
from brainloop.harness.protocol import FILES, SOCKET, Breach, exceeded

_WALLS = (
    *("--rm", "--pull=never", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
    *("--log-driver=none", "--stop-timeout=0"),
)
_PID_MAX = Path("/proc/sys/kernel/pid_max")
_KILLED = 137
_ENGINE_S = 60


class Engine(NamedTuple):
    name: str
    version: str
    command: tuple[str, ...]


class Container(Plugin):
    """The image must be on the host already. `command` takes the place of the image's own."""

    isolation: Isolation = "container"

    def __init__(
        self, image: str, /, command: Sequence[str] = (), **access: Unpack[Access]
    ) -> None:
        super().__init__(**access)
        if isinstance(command, str):
            raise ValueError(
                f"Give the command as a list, since no shell runs it: not {command!r}."
            )
        if not image[:1].isalnum():
            raise ValueError(f"{image!r} is not the name of an image.")
        for path in (*self.reads, *self.writes):
            if ":" in str(path):
                raise ValueError(f"A container cannot be given {path}: its path holds a colon.")
        for name, value in self.env.items():
            if "\n" in name + value:
                raise ValueError(f"A container cannot be given {name!r}: it holds a line break.")
        self.image, self.command = image, tuple(command)
        self._image_id: str | None = None

    def call(self, attempt: Attempt) -> Outcome:
        # Pinned on first use, so that moving a tag does not change what a version means.
        image_id = self._image_id = self._image_id or _find(engine(), self.image)
        return _Contained(self, image_id, Bounds.of(attempt.contract.constraints)).call(attempt)

    def close(self) -> None:
        pass


class _Contained(Cell):
    def __init__(self, plugin: Container, image_id: str, bounds: Bounds) -> None:
        super().__init__(bounds, warm=False, network=plugin.network, writes=bool(plugin.writes))
        self._plugin, self._image_id, self._engine = plugin, image_id, engine()

    def launch(self, attempt: Attempt) -> None:
        plugin, env_file = self._plugin, self.folder / "env"
        env_file.write_text("".join(f"{name}={value}\n" for name, value in plugin.env.items()))
        options = [f"--name={self.folder.name}", "--cidfile=id", f"--env-file={env_file}"]
        if self._engine.name == "podman":  # it ends the container even if this process is killed
            options += [f"--timeout={math.ceil(attempt.left_s) + 1}", "--http-proxy=false"]
        else:  # what it writes should be this user's
            options += [f"--user={os.getuid()}:{os.getgid()}"]
        options += [] if plugin.network else ["--network=none"]
        options += [*_WALLS, *self._limits(), *self._volumes()]
        self.spawn([*self._engine.command, "run", *options, self._image_id, *plugin.command])

    def kill(self, process: subprocess.Popen[bytes]) -> None:
        if process.returncode is not None:
            return
        for _ in range(_ENGINE_S):  # the container may not have been made yet
            _ask(self._engine, "rm", "--force", self.folder.name)
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)
                break
        process.kill()
        process.wait()
        _ask(self._engine, "rm", "--force", self.folder.name)

    def crashed(self, exit_code: int) -> Breach:
        """Its cgroup is gone by now, and not every engine knows whether memory ran out."""
        if exit_code != _KILLED:
            return super().crashed(exit_code)
        most = f"{self.bounds.memory_bytes / MIB:g} MB"
        return exceeded(f"ended with exit code {_KILLED}, most likely killed for passing {most}")

    def measure(self) -> None:
        if self.meter is None:
            with suppress(FileNotFoundError):
                container_id = (self.folder / "id").read_text().strip()
                self.meter = Cgroup.of_container(container_id) if container_id else None
        super().measure()

    def _limits(self) -> list[str]:
        memory, processes, file_bytes = self.bounds
        # An engine's own defaults can lie above what this host allows, and then nothing starts.
        rlimits = {
            "fsize": within_own(resource.RLIMIT_FSIZE, file_bytes),
            "nofile": within_own(resource.RLIMIT_NOFILE, 65_536),
            "nproc": within_own(resource.RLIMIT_NPROC, int(_PID_MAX.read_text())),
        }
        return [
            *(f"--memory={memory}", f"--memory-swap={memory}", f"--pids-limit={processes}"),
            f"--tmpfs=/tmp:size={memory},mode=1777",
            *(f"--ulimit={name}={most}:{most}" for name, most in rlimits.items()),
        ]

    def _volumes(self) -> list[str]:
        shared = dict.fromkeys(self._plugin.reads, "ro") | dict.fromkeys(self._plugin.writes, "rw")
        own = FILES | {SOCKET: "rw"}
        return [
            *(f"--volume={path}:{path}:{mode}" for path, mode in shared.items()),
            *(f"--volume={self.folder / name}:/{name}:{mode},Z" for name, mode in own.items()),
        ]


@cache
def engine() -> Engine:
    """The first that can enforce limits here. Raises ActionFailed if there is none."""
    reasons = []
    for name, look in (("podman", _podman), ("docker", _docker)):
        if path := shutil.which(name):
            try:
                return look(path)
            except (ValueError, subprocess.TimeoutExpired) as reason:
                reasons.append(f"{name} {reason}")
    raise unavailable("; ".join(reasons) or "Neither podman nor Docker is installed")


def _podman(path: str) -> Engine:
    info = _info(path)
    if not {"memory", "pids"} <= set(info["host"].get("cgroupControllers") or ()):
        raise ValueError("cannot limit memory and processes for this user: it needs cgroup v2")
    # Its usual runtime, crun, refuses a host that mounts both versions of cgroups.
    runc = Path("/sys/fs/cgroup/unified").exists() and shutil.which("runc")
    command = (path, "--runtime=runc") if runc else (path,)
    return Engine("podman", info["version"]["Version"], command)


def _docker(path: str) -> Engine:
    info = _info(path)
    if not (info.get("MemoryLimit") and info.get("PidsLimit")):
        raise ValueError("cannot limit memory and processes, or its engine is not running")
    return Engine("docker", info["ServerVersion"], (path,))


def _info(path: str) -> Object:
    done = _ask(Engine("", "", (path,)), "info", "--format={{json .}}")
    if done.returncode:
        raise ValueError(f"does not answer: {done.stderr.strip()[-300:]}")
    return dict(json.loads(done.stdout))


def _find(engine: Engine, image: str) -> str:
    done = _ask(engine, "image", "inspect", "--format={{.Id}}", image)
    if done.returncode:
        raise ActionFailed(
            f"The image {image} is not on this host.",
            code="ERR_IMAGE_MISSING",
            retryable=False,
            suggested_action=f"Run `{engine.name} pull {image}`.",
        )
    return done.stdout.strip()


def _ask(engine: Engine, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [*engine.command, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=_ENGINE_S)
