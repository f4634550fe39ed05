"""The versions of an action: which one takes a call, and how they compare."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from hashlib import sha256
from os import PathLike
from typing import Any, TypedDict

from msgspec import Struct

from brainloop.domain.contracts import Contract
from brainloop.domain.values import MILLISECOND, Json, Object
from brainloop.harness.attempt import Executor
from brainloop.harness.log import Line

Probe = Callable[[Json], Any]


class Options(TypedDict, total=False):
    version: str
    canary: float  # the share of calls that this version takes from the stable one
    concurrency: int
    writes_to: str | PathLike[str]
    healthy: Probe
    ready: Probe
    verify: Callable[[Object, Json], Any]


@dataclass(frozen=True)
class Release:
    executor: Executor
    version: str | None = None
    canary: float | None = None
    concurrency: int | None = None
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
        if self.concurrency is not None and self.concurrency < 1:
            raise ValueError(f"`concurrency` is at least 1, not {self.concurrency!r}.")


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


class VersionFigures(Struct):
    action_type: str
    version: str | None
    canary: bool
    attempts: int
    statuses: dict[str, int]  # by error code, where there is one
    median_ms: float
    same: int  # attempts that came out as another version did on the same input
    different: int


def compare(lines: Iterable[Line]) -> list[VersionFigures]:
    groups: dict[tuple[str, str | None, bool], list[Line]] = defaultdict(list)
    hashes: dict[tuple[str, str | None], set[tuple[str | None, str]]] = defaultdict(set)
    for line in lines:
        groups[line.action_type, line.version, line.canary].append(line)
        if line.input_hash and line.output_hash:
            hashes[line.action_type, line.input_hash].add((line.version, line.output_hash))

    def agrees(line: Line) -> bool | None:
        if line.matches_stable is not None or line.output_hash is None:
            return line.matches_stable
        seen = hashes[line.action_type, line.input_hash]
        others = {output for version, output in seen if version != line.version}
        return line.output_hash in others if others else None

    figures = []
    for key, group in groups.items():
        verdicts = Counter(map(agrees, group))
        statuses = dict(Counter(line.error_code or line.status for line in group).most_common())
        median_ms = statistics.median(line.end_ns - line.start_ns for line in group) / MILLISECOND
        figures.append(
            VersionFigures(*key, len(group), statuses, median_ms, verdicts[True], verdicts[False])
        )
    return sorted(figures, key=lambda it: it.action_type)
