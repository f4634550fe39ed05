"""The versions of an action, and which one takes a call."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from os import PathLike
from typing import Any, TypedDict

from brainloop.domain.contracts import Contract
from brainloop.domain.values import Json, Object
from brainloop.harness.attempt import Executor

Probe = Callable[[Json], Any]


class Options(TypedDict, total=False):
    version: str
    canary: float  # the share of calls that this version takes from the stable one
    max_concurrency: int
    writes_to: str | PathLike[str]
    healthy: Probe
    ready: Probe
    verify: Callable[[Object, Json], Any]


@dataclass(frozen=True)
class Release:
    executor: Executor
    version: str | None = None
    canary: float | None = None
    max_concurrency: int | None = None
    writes_to: str | PathLike[str] | None = None
    healthy: Probe | None = None
    ready: Probe | None = None
    verify: Callable[[Object, Json], Any] | None = None

    def __post_init__(self) -> None:
        version = self.version
        if version is not None and not (
            isinstance(version, str) and version.isprintable() and 0 < len(version) <= 64
        ):
            raise ValueError(f"A version is text of 1 to 64 characters, not {version!r}.")
        if self.canary is not None and not 0 < self.canary <= 1:
            raise ValueError(f"`canary` is a share of calls, such as 0.05, not {self.canary!r}.")
        if self.canary and version is None:
            raise ValueError("A canary needs a `version`, so that its calls can be told apart.")
        if self.max_concurrency is not None and self.max_concurrency < 1:
            raise ValueError(f"`max_concurrency` is at least 1, not {self.max_concurrency!r}.")

    @property
    def is_probed(self) -> bool:
        return bool(self.verify or self.ready or self.healthy)


@dataclass(frozen=True)
class Versions:
    stable: Release
    canary: Release | None = None

    def __post_init__(self) -> None:
        if self.canary and self.canary.version == self.stable.version:
            raise ValueError(f"The canary and the stable version are both {self.stable.version}.")

    def pick(self, contract: Contract) -> Release:
        """The same in every process. A retry goes to the stable version."""
        if self.canary is None or contract.attempt > 1:
            return self.stable
        draw = sha256(f"{contract.intent_id} {contract.action_id}".encode()).digest()
        chosen = int.from_bytes(draw[:4]) < (self.canary.canary or 0) * 2**32
        return self.canary if chosen else self.stable

    def close(self, keeping: "Versions | None" = None) -> None:
        kept = keeping.executors() if keeping else []
        for executor in self.executors():
            if executor not in kept:
                executor.close()

    def executors(self) -> list[Executor]:
        return [release.executor for release in (self.stable, self.canary) if release]
