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
    concurrency: int | None = None


class _Canary(_Plugin, kw_only=True):
    share: float = 0.05


class _Action(_Plugin, kw_only=True):
    canary: _Canary | None = None


class Manifest:
    """A change with a mistake in it is logged, and what was in force stays so."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._lock = Path(path).absolute(), threading.Lock()
        self._entries: dict[str, _Action] = {}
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
        for versions in self._actions.values():
            versions.close()

    def _current_stamp(self) -> tuple[int, ...]:
        try:
            found = self._path.stat()
        except OSError:
            return ()
        return found.st_ino, found.st_mtime_ns, found.st_size

    def _load(self) -> None:
        entries, actions, where = {}, {}, str(self._path)
        try:
            # Every scalar is read as text, so that version 1.10 does not become 1.1.
            listed = YAML(typ="base", pure=True).load(self._path)
            for name, fields in msgspec.convert(listed, dict[str, Any]).items():
                where = f"{self._path}: {name}"
                entry = entries[name] = msgspec.convert(fields, _Action, strict=False)
                unchanged = entry == self._entries.get(name)
                actions[name] = self._actions[name] if unchanged else self._versions(entry)
        except (OSError, ValueError, YAMLError) as error:
            raise BrainLoopError("ERR_INVALID", f"{where}: {error}") from None
        before, self._entries, self._actions = self._actions, entries, actions
        for name, versions in before.items():
            versions.close(keeping=actions.get(name))

    def _versions(self, entry: _Action) -> Versions:
        canary = self._release(entry.canary, entry.canary.share) if entry.canary else None
        return Versions(self._release(entry, None), canary)

    def _release(self, it: _Plugin, share: float | None) -> Release:
        access = Access(
            read=it.read, write=it.write, network=it.network, env=it.env, folder=self._path.parent
        )
        executor: Jail | Container
        if it.jail and not (it.container or it.command):
            executor = Jail(it.jail, warm=it.warm, **access)
        elif it.container and not (it.jail or it.warm):
            executor = Container(it.container, it.command, **access)
        else:
            raise ValueError("Give either `jail` (and `warm`) or `container` (and `command`).")
        return Release(executor, it.version, share, it.concurrency)
