"""A YAML file of plugins, which an operator changes while the agent runs."""

import logging
import os
import threading
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from brainloop.domain.errors import BrainLoopError
from brainloop.harness.attempt import Executor
from brainloop.harness.container import Container
from brainloop.harness.jail import Jail
from brainloop.harness.plugin import Access
from brainloop.harness.versions import Release, Versions


class _Plugin(Struct, kw_only=True, forbid_unknown_fields=True):
    version: str
    jail: str | list[str] | None = None
    container: str | None = None
    command: list[str] = []
    warm: bool | None = None
    read: list[str] = []
    write: list[str] = []
    network: bool = False
    env: dict[str, str] = {}
    max_concurrency: int | None = None


class _Canary(_Plugin, kw_only=True):
    share: float = 0.05


class _Action(_Plugin, kw_only=True):
    canary: _Canary | None = None


class Manifest:
    """A change with a mistake in it is logged, and what was in force stays so."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._lock = Path(path).absolute(), threading.Lock()
        self._executors: dict[bytes, Executor] = {}
        self._actions: dict[str, Versions] = {}
        self._stamp = self._current_stamp()
        self._load()

    def get(self, name: str) -> Versions | None:
        with self._lock:
            if (stamp := self._current_stamp()) != self._stamp:
                self._stamp = stamp
                try:
                    self._load()
                except BrainLoopError as error:
                    logging.getLogger("brainloop").error("Plugins are unchanged. %s", error.message)
            return self._actions.get(name)

    def close(self) -> None:
        for executor in self._executors.values():
            executor.close()

    def _current_stamp(self) -> tuple[int, ...]:
        try:
            found = self._path.stat()
        except OSError:
            return ()
        return found.st_ino, found.st_mtime_ns, found.st_size

    def _load(self) -> None:
        actions, where = {}, str(self._path)
        executors: dict[bytes, Executor] = {}
        try:
            # Every scalar is read as text, so that version 1.10 does not become 1.1.
            listed = YAML(typ="base", pure=True).load(self._path)
            for name, fields in msgspec.convert(listed, dict[str, Any]).items():
                where = f"{self._path}: {name}"
                entry = msgspec.convert(fields, _Action, strict=False)
                canary = self._release(entry.canary, executors) if entry.canary else None
                actions[name] = Versions(self._release(entry, executors), canary)
        except (OSError, ValueError, YAMLError) as error:
            raise BrainLoopError("ERR_INVALID", f"{where}: {error}") from None
        for key in self._executors.keys() - executors.keys():
            self._executors[key].close()
        self._actions, self._executors = actions, executors

    def _release(self, it: _Action | _Canary, executors: dict[bytes, Executor]) -> Release:
        """A plugin whose own entry is unchanged keeps its code and its warm workers."""
        key = msgspec.json.encode([getattr(it, name) for name in _Plugin.__struct_fields__])
        executors[key] = executors.get(key) or self._executors.get(key) or self._executor(it)
        share = it.share if isinstance(it, _Canary) else None
        return Release(executors[key], it.version, share, it.max_concurrency)

    def _executor(self, it: _Plugin) -> Executor:
        access = Access(
            read=it.read, write=it.write, network=it.network, env=it.env, folder=self._path.parent
        )
        if it.jail and not (it.container or it.command):
            return Jail(it.jail, warm=it.warm, **access)
        if it.container and not (it.jail or it.warm):
            return Container(it.container, it.command, **access)
        raise ValueError("Give either `jail` (and `warm`) or `container` (and `command`).")
