"""The Harness: one interface over functions, jailed processes and containers."""

import math
import os
import re
import time
from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

import msgspec

from brainloop.domain import limits, payloads
from brainloop.domain.commands import StatusReport
from brainloop.domain.contracts import LEVELS, Contract
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object, digest
from brainloop.harness import door, probes
from brainloop.harness.attempt import Attempt, Executor, Link, Outcome
from brainloop.harness.context import ActionFailed, status_of
from brainloop.harness.function import Function
from brainloop.harness.late import LateCalls
from brainloop.harness.parameters import plain
from brainloop.harness.turnstile import Turnstile
from brainloop.harness.versions import Options, Release, Versions

if TYPE_CHECKING:
    from brainloop.harness.manifest import Manifest

F = TypeVar("F", bound=Callable[..., Any])

_TEXT_CHARACTERS = 2000
_SEND_S = 60  # an event loop that has stopped would never send a late report


class Harness:
    """Safe to share between threads, tasks and clients, and to change while they run.

    `plugins` names a YAML file of jails and containers, which is read again when it changes.
    `disk_limit` is the share of a disk that actions may fill.
    """

    def __init__(
        self, plugins: str | os.PathLike[str] | None = None, *, disk_limit: float = 0.85
    ) -> None:
        if not 0 < disk_limit <= 1:
            raise ValueError(f"`disk_limit` is a share, such as 0.85, not {disk_limit!r}.")
        self._disk_limit = disk_limit
        self._actions: dict[str, Versions] = {}
        self._turnstiles: dict[str, Turnstile] = {}
        self._late = LateCalls()
        self._manifest: Manifest | None = None
        if plugins is not None:
            from brainloop.harness import manifest

            self._manifest = manifest.Manifest(plugins)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the warm workers. They would also end with this process."""
        for versions in self._actions.values():
            versions.close()
        if self._manifest:
            self._manifest.close()

    @overload
    def action(self, function: F, /) -> F: ...
    @overload
    def action(
        self, /, *, name: str | None = None, **options: Unpack[Options]
    ) -> Callable[[F], F]: ...
    def action(self, function: Any = None, /, *, name: str | None = None, **options: Any) -> Any:
        """Adds a function under its own name, or under `name`."""
        if isinstance(function, str):
            raise TypeError(f"Give the name as `name={function!r}`.")

        def register(function: F) -> F:
            self.add(name or function.__name__, function, **options)
            return function

        return register if function is None else register(function)

    def add(
        self, name: str, run: Executor | Callable[..., Any], /, **options: Unpack[Options]
    ) -> None:
        """Replaces the stable version from the next call on, or with `canary` stands beside it."""
        if not (callable(run) or isinstance(run, Executor)):
            raise TypeError(f"An action is a function, a Jail or a Container, not {run!r}.")
        if unknown := options.keys() - Options.__annotations__.keys():
            known = ", ".join(Options.__annotations__)
            raise TypeError(f"{min(unknown)!r} is not one of {known}. Limits go in the policy.")
        release = Release(Function(run) if callable(run) else run, **options)
        before = self._actions.get(name)
        if not release.canary:
            self._swap(name, Versions(release, before.canary if before else None))
        elif before:
            self._swap(name, Versions(before.stable, release))
        else:
            raise ValueError(f"Add a stable version of {name} before its canary.")

    def promote(self, name: str) -> None:
        """Makes the canary the stable version."""
        self._swap(name, Versions(replace(self._canary(name), canary=None)))

    def withdraw(self, name: str) -> None:
        """Sends all calls to the stable version again."""
        self._canary(name)
        self._swap(name, Versions(self._actions[name].stable))

    def schemas(self) -> dict[str, Object]:
        """For each plain function, the JSON Schema of its params, as a policy takes it."""
        executors = {name: versions.stable.executor for name, versions in self._actions.items()}
        return {
            name: it.parameters.schema()
            for name, it in executors.items()
            if isinstance(it, Function)
        }

    async def execute(self, contract: Contract, link: Link) -> StatusReport:
        """Makes one attempt. Whatever goes wrong with it is in the report, which is logged."""
        attempt, release = Attempt(contract, link), None
        try:
            door.check_contract(contract, link)
            versions = self._versions(contract.action_type)
            release = versions.pick(contract)
            outcome = await self._run(attempt, release)
        except ActionFailed as refusal:
            outcome = Outcome(**status_of(refusal))
        report = _report(attempt, release, outcome)
        if report.canary and contract.effect == "read" and not attempt.asked:
            report = await self._beside_stable(attempt, versions.stable, report)
        if link.log:
            link.log.append(contract, report)
        return report

    async def _run(self, attempt: Attempt, release: Release) -> Outcome:
        contract = attempt.contract
        most = min(
            release.max_concurrency or math.inf,
            contract.constraints.get("max_concurrency", math.inf),
        )
        name = contract.action_type
        turnstile = self._turnstiles.get(name) or self._turnstiles.setdefault(name, Turnstile())
        await self._late.wait_for_earlier(attempt)
        if turn := turnstile.enter(most):
            await turnstile.wait(turn, attempt, most)
        try:
            door.check_release(contract, release, self._disk_limit)
            outcome = await release.executor.run(attempt)
        finally:
            if late := attempt.late_call:
                late.add_done_callback(turnstile.leave)  # it keeps its place until it really ends
                if contract.effect != "read":
                    self._late.watch(attempt, late, partial(_report_late, attempt, release))
            else:
                turnstile.leave()
        if not outcome.failed and release.is_probed:
            await probes.confirm(attempt, release, outcome)
        return outcome

    async def _beside_stable(
        self, attempt: Attempt, stable: Release, report: StatusReport
    ) -> StatusReport:
        """Reading is harmless, so the stable version is given the canary's input too."""
        attempt.may_ask = False
        try:
            other = await self._run(attempt, stable) if attempt.left_s > 0 else None
        except ActionFailed:
            return report
        if other is None or other.status == "TIMEOUT" or attempt.asked:
            return report
        theirs = _report(attempt, stable, other)
        same = all(
            getattr(report, name) == getattr(theirs, name)
            for name in ("status", "error_code", "output_hash")
        )
        return msgspec.structs.replace(report, matches_stable=same)

    def _versions(self, name: str) -> Versions:
        versions = self._actions.get(name) or (self._manifest and self._manifest.get(name))
        if not versions:
            message = f"This Harness has no action {name}."
            raise ActionFailed(message, code="ERR_ACTION_MISSING", retryable=False)
        return versions

    def _canary(self, name: str) -> Release:
        canary = self._actions[name].canary if name in self._actions else None
        if canary is None:
            raise ValueError(f"No canary of {name} has been added.")
        return canary

    def _swap(self, name: str, versions: Versions) -> None:
        before, self._actions[name] = self._actions.get(name), versions
        if before:
            before.close(keeping=versions)


def _report_late(attempt: Attempt, release: Release, outcome: Outcome) -> None:
    """A success that still has probes to pass is left to a person."""
    if outcome.failed or not release.is_probed:
        attempt.wait_for(attempt.link.progress(_report(attempt, release, outcome)), _SEND_S)


def _report(attempt: Attempt, release: Release | None, outcome: Outcome) -> StatusReport:
    contract, status, failed = attempt.contract, outcome.status, outcome.failed
    output = None if failed and outcome.output is None else _reportable(outcome.output)
    if status == "SUCCESS" and contract.level == "LAUNCHED":
        status = "LAUNCHED"  # which is all that returning shows
    elif contract.level and status in LEVELS and not contract.reached_by(status):
        status = "SUCCESS"  # it has ended below its level, which makes it a false success
    code = outcome.error_code
    return StatusReport(
        id=attempt.link.new_id(),
        action_id=contract.action_id,
        attempt=contract.attempt,
        status=status,
        start_ns=attempt.start_ns,
        end_ns=max(attempt.start_ns, time.time_ns()),
        output=output,
        output_hash=None if failed else digest(output),
        error_code=re.sub(r"[^\w.-]", "_", str(code))[:256] if code else None,
        retryable=None if outcome.retryable is None else bool(outcome.retryable),
        message=outcome.message and _text(outcome.message),
        suggested_action=outcome.suggested_action and _text(outcome.suggested_action),
        resource_usage=outcome.resource_usage,
        verified=outcome.verified,
        version=release.version if release else None,
        canary=bool(release and release.canary),
        isolation=release.executor.isolation if release else None,
    )


def _reportable(output: object) -> Json:
    """As it will be stored. The effect has happened, so no output may keep it off the record."""
    try:
        data = _encoded(output)
        if len(data) > limits.OUTPUT_BYTES:
            data = payloads.encode(payloads.cut_if_large(payloads.parse(data)))
        if payloads.is_shallow(data):
            return payloads.masked_value(payloads.parse(data), data)
    except Exception:  # its own methods may raise anything
        pass
    return {"not_json": _text(_describe(output))}


def _encoded(output: object) -> bytes:
    try:
        return payloads.encode(output)
    except BrainLoopError:
        plainer = msgspec.to_builtins(output, builtin_types=(Decimal,), enc_hook=plain)
        return payloads.encode(plainer)


def _text(text: object) -> str:
    # Masked before it is cut, since half a credential would not be recognised.
    return str(_reportable(str(text)[: 10 * _TEXT_CHARACTERS]))[:_TEXT_CHARACTERS]


def _describe(output: object) -> str:
    try:
        return repr(output)
    except Exception:
        return object.__repr__(output)
