"""What is checked before an action starts. Each refusal is an ActionFailed: nothing has run."""

import shutil
from pathlib import Path
from typing import get_args

from brainloop.domain import constraints, limits, payloads
from brainloop.domain.commands import Isolation
from brainloop.domain.contracts import Contract
from brainloop.harness.attempt import Link
from brainloop.harness.context import ActionFailed
from brainloop.harness.log import BACKLOG
from brainloop.harness.versions import Release

_STRENGTH = get_args(Isolation)
_KERNEL_LIMITS = frozenset({"max_memory_mb", "max_processes", "max_disk_mb"})


def check_contract(contract: Contract, link: Link) -> None:
    if not link.approves(contract):
        raise _final("ERR_NOT_APPROVED", f"The Loop has not approved this {contract.action_type}.")
    for name, most in constraints.out_of_bounds(contract.constraints):
        raise _final(f"ERR_CONSTRAINT_INVALID_{name}", f"{name} must be above 0, at most {most}.")
    if payloads.holds_mask((contract.params, contract.constraints)):
        raise _final("ERR_CREDENTIAL_IN_PARAMS", "It would run with a masked credential.")
    if link.log and not link.log.make_room():
        message = f"{BACKLOG} reports are waiting for the server, and none is ever overwritten."
        raise ActionFailed(message, code="ERR_LOG_FULL", suggested_action="Restore the server.")


def check_release(contract: Contract, release: Release, disk_limit: float) -> None:
    has, needs = release.executor.isolation, contract.isolation
    if needs and _STRENGTH.index(has) < _STRENGTH.index(needs):
        message = f"The policy wants {contract.action_type} in a {needs}, but it is a {has} here."
        raise _final("ERR_ISOLATION_UNAVAILABLE", message)
    if has == "function" and (unheld := _KERNEL_LIMITS.intersection(contract.constraints)):
        raise ActionFailed(
            f"{contract.action_type} has a {min(unheld)}, to which no plain function can be held.",
            code="ERR_ISOLATION_UNAVAILABLE",
            retryable=False,
            suggested_action="Run it in a Jail or a Container, or take that limit away.",
        )
    for folder in filter(None, (*release.executor.writes, release.writes_to)):
        _check_disk(Path(folder), contract.constraints.get("max_disk_mb", 0), disk_limit)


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
