"""What jails and containers share: what they are let see, and how they are called."""

import os
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypedDict, Unpack

from brainloop.harness.attempt import Attempt, Outcome
from brainloop.harness.context import ActionFailed

Paths = Sequence[str | os.PathLike[str]]


class Access(TypedDict, total=False):
    read: Paths
    write: Paths
    network: bool
    env: Mapping[str, str]
    folder: str | os.PathLike[str]  # what relative paths start from; the current one unless given


class Plugin(ABC):
    def __init__(self, **access: Unpack[Access]) -> None:
        if unknown := access.keys() - Access.__annotations__.keys():
            raise TypeError(f"{type(self).__name__} takes no {unknown.pop()!r}.")
        self.folder = Path(access.get("folder", ".")).resolve()
        self.reads = self.existing(access.get("read", ()))
        self.writes = self.existing(access.get("write", ()))
        self.network, self.env = access.get("network", False), dict(access.get("env", {}))

    def existing(self, paths: Paths) -> tuple[Path, ...]:
        if isinstance(paths, str | os.PathLike):
            raise TypeError(f"Give a list of paths: [{os.fspath(paths)!r}].")
        found = tuple(Path(os.path.normpath(self.folder / path)) for path in paths)
        for path in found:
            if not path.exists():
                raise ValueError(f"{path} does not exist.")
        return found

    async def run(self, attempt: Attempt) -> Outcome:
        if sys.platform != "linux":
            raise unavailable("Jails and containers need Linux")
        call = partial(self._call, attempt)
        return await attempt.aside(call) if attempt.is_concurrent else call()

    def _call(self, attempt: Attempt) -> Outcome:
        try:
            return self.call(attempt)
        except (OSError, subprocess.SubprocessError) as error:  # such as no descriptor or disk left
            message = f"The Harness lost hold of {attempt.contract.action_type}: {error}."
            return Outcome(status="UNKNOWN", error_code="ERR_HARNESS_FAULT", message=message)

    @abstractmethod
    def call(self, attempt: Attempt) -> Outcome:
        """Blocks until the plugin has answered or is gone."""


def unavailable(why: str) -> ActionFailed:
    return ActionFailed(
        f"{why.rstrip('.')}.",
        code="ERR_ISOLATION_UNAVAILABLE",
        retryable=False,
        suggested_action="Run `brainloop doctor` on this host.",
    )
