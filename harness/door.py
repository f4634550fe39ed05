"""What is checked before an action starts. Each refusal is an ActionFailed: nothing has run."""

import shutil
import threading
import time
from concurrent.futures import Future
from pathlib import Path
from typing import get_args

from brainloop.domain import constraints, limits, payloads
from brainloop.domain.commands import Isolation
from brainloop.domain.contracts import Contract
from brainloop.harness.attempt import Attempt, Link
from brainloop.harness.context import ActionFailed
from brainloop.harness.log import BACKLOG
from brainloop.harness.versions import Release

_STRENGTH = get_args(Isolation)


def check_contract(contract: Contract, link: Link) -> None:
    if not link.approves(contract):
        raise _final("ERR_NOT_APPROVED", f"The Loop has not approved this {contract.action_type}.")
    for name, most in constraints.out_of_bounds(contract.constraints):
        raise _final(f"ERR_CONSTRAINT_INVALID_{name}", f"{name} must be above 0, at most {most}.")
    if payloads.holds_mask((contract.params, contract.constraints)):
        raise _final("ERR_CREDENTIAL_IN_PARAMS", "It would run with a masked credential.")
    if link.log and not link.log.make_room():
        message = f"{BACKLOG} reports are waiting for the backend, and none is ever overwritten."
        raise ActionFailed(message, code="ERR_LOG_FULL", suggested_action="Restore the backend.")


def check_release(contract: Contract, release: Release, disk_limit: float) -> None:
    has, needs = release.executor.isolation, contract.isolation
    if needs and _STRENGTH.index(has) < _STRENGTH.index(needs):
        message = f"The policy wants {contract.action_type} in a {needs}, but it is a {has} here."
        raise _final("ERR_ISOLATION_UNAVAILABLE", message)
    more_mb = contract.constraints.get("max_disk_mb", 0)
    for folder in release.executor.writes:
        _check_disk(folder, more_mb, disk_limit)
    if release.writes_to:
        _check_disk(Path(release.writes_to), more_mb, disk_limit)
    elif more_mb and has == "function":
        _check_disk(Path.cwd(), more_mb, disk_limit)


def _check_disk(folder: Path, more_mb: float, limit: float) -> None:
    existing = next(it for it in (folder, *folder.absolute().parents) if it.exists())
    _, used, free = shutil.disk_usage(existing)
    share = (used + more_mb * limits.MIB) / max(1, used + free)  # as `df` counts
    if share > limit:
        raise ActionFailed(
            f"The disk of {folder} would be {share:.0%} full, and the limit is {limit:.0%}.",
            code="ERR_DISK_SPACE_INSUFFICIENT",
            suggested_action="Free some space on that disk.",
        )


def _final(code: str, message: str) -> ActionFailed:
    return ActionFailed(message, code=code, retryable=False)


class Turnstile:
    """Counts the calls of one action, from threads and tasks alike, and queues those too many."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0
        self._queue: dict[Future[None], float] = {}

    def enter(self, most: float) -> Future[None] | None:
        """None if it is let in at once, and otherwise its turn, for `wait`."""
        with self._lock:
            if self._inside < most:
                self._inside += 1
                return None
            turn: Future[None] = Future()
            self._queue[turn] = most
            return turn

    async def wait(self, turn: Future[None], attempt: Attempt, most: float) -> None:
        try:
            await attempt.link.pace.wait(turn, attempt.left_s)
        except BaseException:
            if not self._withdraw(turn):
                self.leave()
            raise
        if self._withdraw(turn):
            name = attempt.contract.action_type
            message = f"{name} runs {most:g} at a time, and its turn did not come in time."
            raise ActionFailed(message, code="ERR_CONCURRENCY_LIMIT")
        attempt.start_ns = time.time_ns()  # the wait is not the action's duration

    def leave(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            for turn, most in self._queue.items():
                if self._inside < most:
                    del self._queue[turn]
                    self._inside += 1
                    turn.set_result(None)
                    break

    def _withdraw(self, turn: Future[None]) -> bool:
        """False if it has been let in."""
        with self._lock:
            return self._queue.pop(turn, None) is not None
