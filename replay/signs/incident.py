"""An intent as the rules of `explain` see it, and the signs that they find in it."""

from functools import cached_property

from msgspec import Struct

from brainloop.domain.incidents import Attempt, Blame, Evidence, Pattern, Step
from brainloop.domain.policy import Policy
from brainloop.replay.fields import reads_by_name, shown
from brainloop.replay.steps import Case

_QUOTED = 300


class Sign(Struct, kw_only=True):
    """A `direct` sign shows the fault itself. Any other only fits it, and ranks lower."""

    step: Step
    blame: Blame
    pattern: Pattern | None = None
    direct: bool = True
    action: str | None = None
    cause: str
    summary: str
    evidence: list[Evidence]
    fix: str


class Incident:
    def __init__(self, case: Case, policy: Policy, *, as_if_wrong: bool = False) -> None:
        self.case, self.steps, self.policy = case, case.steps, policy
        judged = [it.verdict for _, it in case.verdicts.values()]
        self.wrong = as_if_wrong or "wrong" in judged
        self.went_badly = self.wrong or (case.state == "failed" and case.verdict != "right")

    @cached_property
    def attempts(self) -> list[tuple[Step, Attempt]]:
        return [(step, attempt) for step in self.steps for attempt in step.attempts]

    @cached_property
    def final(self) -> list[tuple[Step, Attempt]]:
        """Of each action, the last attempt that tells how it went."""
        told = (it for it in self.attempts if it[1].outcome not in ("progressed", "abandoned"))
        return list({attempt.action_id: (step, attempt) for step, attempt in told}.values())

    @cached_property
    def effects(self) -> list[tuple[Step, Attempt]]:
        """Actions that change something, and were reported to have done so."""
        claimed = (it for it in self.final if it[1].outcome in ("succeeded", "false_success"))
        return [it for it in claimed if not self.reads(it[1].action)]

    def reads(self, action: str) -> bool:
        """As the policy declares it, or else by its name."""
        declared = self.policy.actions.get(action)
        if declared:
            return declared.effect == "read"
        return reads_by_name(action)


def asked(step: Step, attempt: Attempt, what: object = None) -> Evidence:
    text = f"{attempt.action} is asked for, with {what or shown(attempt.params)}"
    return Evidence(step.version, text, attempt.span)


def told(attempt: Attempt, what: object = None) -> Evidence:
    said = what or attempt.message or (attempt.output is not None and shown(attempt.output))
    status = " ".join(dict.fromkeys(filter(None, [attempt.status or "nothing", attempt.code])))
    text = f"{attempt.action} reports {status}" + (f": {str(said)[:_QUOTED]}" if said else "")
    return Evidence(attempt.version, text, attempt.span)
