"""Which stage a step leads to, and whether it may go there."""

from collections.abc import Callable

from brainloop.domain.commands import StepDecision
from brainloop.domain.policy import Policy
from brainloop.domain.terms import Deny

MayEnter = Callable[[str, str], bool]  # from a stage, whether another's `requires` holds


def named_stage(
    policy: Policy, decision: StepDecision, here: str, may_enter: MayEnter, deny: Deny
) -> str:
    """The stage that a Brain asks for."""
    there, allowed = decision.next_stage, policy.stage(here).next
    if there is None or there in (here, decision.stage):
        return here
    if there not in allowed:
        options = " or ".join(allowed) or "no other stage"
        deny("ERR_STAGE_ILLEGAL", f"Stage {here!r} leads to {options}, not to {there!r}.")
    elif not may_enter(here, there):
        _deny_entry(policy, there, deny)
    return there


def needed_stage(
    policy: Policy, decision: StepDecision, here: str, may_enter: MayEnter, deny: Deny
) -> str:
    """A tool call names none: the nearest that allows it, of those that a Brain could reach."""

    def fits(stage: str) -> bool:
        return all(policy.allows(stage, it.action_type) for it in decision.actions)

    reached, barred = [here], list[str]()
    for stage in reached:
        if fits(stage):
            return stage
        for there in policy.stage(stage).next:
            if there not in reached:
                (reached if may_enter(stage, there) else barred).append(there)
    if wanted := next(filter(fits, barred), None):
        _deny_entry(policy, wanted, deny)
    return wanted or here


def _deny_entry(policy: Policy, stage: str, deny: Deny) -> None:
    deny("ERR_STAGE_PRECONDITION", f"Stage {stage!r} requires {policy.stage(stage).requires}")
