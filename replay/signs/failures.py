"""Actions that failed for good, and rulings that let a wrong step by or stopped the work."""

import re
from collections.abc import Iterator
from itertools import pairwise

from brainloop.domain.events import IntentEnded, RollbackStarted, Ruling
from brainloop.domain.incidents import Attempt, Blame, Evidence, Step
from brainloop.replay.fields import fields, prose, shown
from brainloop.replay.signs.incident import Incident, Sign, asked, told


def _any_of(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])({pattern})(?![a-z0-9])", re.IGNORECASE)


_OUTAGE = _any_of(
    r"down|outage|unavailable|unreachable|offline|time.?out\w*|timed.out|overdue|overloaded|"
    r"connect\w*|econn\w+|dns|rate.?limit\w*|throttled|bad.gateway|(http|status|err|error).?(50[0234]|429)|"
    r"50[234] (bad|service|gateway)|disk.space|temporarily|"
    r"(service|server|gateway|host)( is)?.not.(available|responding)"
)
_BAD_ORDER = _any_of(
    r"invalid|not.found|no.such|not.enough|insufficient|not.allowed|malformed|bad.request|"
    r"unknown|missing|declined|does.not|cannot|not.available|already|40[049]|422"
)
_CRASH = _any_of(
    r"\w+(?<=[a-z])error|exception|traceback|crash\w*|panic|segfault|resource.exceeded"
)


def failures(incident: Incident) -> Iterator[Sign]:
    """An action is recovered by its alternative, or by a later use of it that succeeds."""
    succeeded = {it.action: step.number for step, it in incident.final if it.outcome == "succeeded"}
    stood_in = {
        it.id for it in incident.steps if it.attempts and it.attempts[-1].outcome == "succeeded"
    }
    tries: dict[str, list[Attempt]] = {}
    for _, attempt in incident.attempts:
        if attempt.outcome in ("failed", "unknown"):
            tries.setdefault(attempt.action_id, []).append(attempt)
    for step, last in incident.final:
        failed = tries.get(last.action_id)
        if not failed or f"{last.action_id}/alternative" in stood_in:
            continue
        recovered = succeeded.get(last.action, 0) >= step.number or last.outcome == "reconciled"
        if not recovered and (incident.went_badly or failed[-1].next in ("person", "alternative")):
            sign = _failure(incident, step, failed)
            # A Brain often tries a look-up that fails, and finds its way all the same.
            if sign.pattern or not incident.reads(last.action) or last is incident.final[-1][1]:
                yield sign


def _failure(incident: Incident, step: Step, failed: list[Attempt]) -> Sign:
    last = failed[-1]
    name, said = last.action, prose(last.code, last.status, last.message, last.output)
    said += prose("", *(it.value for it in fields(last.output)))
    times = f" {len(failed)} times" if len(failed) > 1 else ""
    why = shown(last.message or last.output or last.code)
    evidence = [asked(step, last), *map(told, failed[:1] + failed[1:][-2:])]
    planned = last.next != "brain" and step.origin != "observed"
    if _OUTAGE.search(said) or (planned and not (_BAD_ORDER.search(said) or _CRASH.search(said))):
        lack = (
            "its alternative did not work"
            if last.next == "alternative"
            else "it has no alternative"
        )
        return Sign(
            step=step,
            blame="environment",
            pattern="single_point_of_failure",
            direct=planned or not incident.reads(name),
            action=name,
            cause=f"{name} is out, with no working fallback",
            summary=f"{name} failed{times} with {why}, and {lack}.",
            evidence=evidence,
            fix=f"Give {name} a `fallback_plan.alternative` that does not need the same service.",
        )
    crashed = _CRASH.search(said) and not _BAD_ORDER.search(said)
    known = crashed or _BAD_ORDER.search(said)
    return Sign(
        step=step,
        blame="harness" if crashed else "brain" if known else "unknown",
        direct=False,
        action=name,
        cause=f"{name} {'crashes' if crashed else 'refuses its request' if known else 'fails'}",
        summary=f"{name} failed{times} with {why}, and never succeeded after that.",
        evidence=evidence,
        fix=f"Repair {name}."
        if crashed
        else f"Reject such a request with a schema or rule for {name}, and add a `done_when`.",
    )


def rulings(incident: Incident) -> Iterator[Sign]:
    if not incident.went_badly:
        return
    ruled = [(it, incident.case.history[it.ruled - 1].event) for it in incident.steps if it.ruled]
    for step, ruling in ruled:
        if isinstance(ruling, Ruling) and ruling.ruling == "approved" and ruling.shadow:
            found = ruling.shadow[0]
            rule, would = found.rule or found.code, "denied" if found.effect == "deny" else "held"
            summary = f"{rule} would have {would} step {step.number}, but it is only in shadow."
            yield _ruled(step, "policy", f"{rule} is only in shadow", summary, f"Enforce {rule}.")
    blocked = None  # the first of the rejections that the intent never got past
    for step, _ in ruled:
        if step.kind != "give_up" and step.origin != "undo":
            blocked = blocked or step if step.ruling == "rejected" else None
    if blocked and incident.case.state != "completed":
        yield _blocked(blocked)


def _blocked(step: Step) -> Sign:
    rule, code = step.rule or step.code, step.code or ""
    summary = f"Step {step.number} was rejected, and the intent never got past it: {step.message}"
    blame: Blame = "policy"
    if code == "ERR_RULE_UNEVALUABLE":
        cause, fix = (
            f"{rule} cannot be evaluated",
            f"Guard the optional fields in {rule} with `has()`.",
        )
    elif code == "ERR_APPROVAL_EXPIRED":
        cause, fix = "Nobody answers in time", "Name more approvers, or raise `approval_expires_s`."
    elif (
        code.startswith(("ERR_BUDGET", "ERR_QUOTA", "ERR_POLICY", "ERR_HALTED"))
        and "REPEATS" not in code
    ):
        cause, fix = f"{rule} stops the work", "If the work was sound, raise or lift that limit."
    else:
        blame, cause = "brain", f"The Brain does not get past {rule}"
        fix = f"Tell the Brain what {rule} requires, and what to do when it cannot be met."
    sign = _ruled(step, blame, cause, summary, fix)
    sign.direct = code == "ERR_RULE_UNEVALUABLE"
    return sign


def _ruled(step: Step, blame: Blame, cause: str, summary: str, fix: str) -> Sign:
    what = "; ".join(f"{it.action_type} {shown(it.params)}" for it in step.actions) or step.kind
    return Sign(
        step=step,
        blame=blame,
        action=step.actions[0].action_type if step.actions else None,
        cause=cause,
        summary=summary,
        evidence=[
            Evidence(step.version, f"It proposes {what}."),
            Evidence(step.ruled or step.version, f"The step is {step.ruling} under {step.policy}."),
        ],
        fix=fix,
    )


def silences(incident: Incident) -> Iterator[Sign]:
    for recorded in incident.case.history if incident.steps else ():
        if isinstance(recorded.event, IntentEnded) and recorded.event.cause == "abandoned":
            yield Sign(
                step=incident.steps[-1],
                blame="brain",
                direct=False,
                cause="The agent falls silent",
                summary="After this step it was the agent's turn, and nothing more came from it.",
                evidence=[Evidence(recorded.head.version, "The intent is ended as abandoned.")],
                fix="See whether the agent crashed. If it is only slow, raise `idle_s`.",
            )


def missed_deadlines(incident: Incident) -> Iterator[Sign]:
    """Blames whoever had the intent for longest."""
    history = incident.case.history
    spent: dict[str | None, int] = {}
    for before, recorded in pairwise(history):
        state, event = before.head.state, recorded.event
        spent[state] = spent.get(state, 0) + recorded.head.at_ns - before.head.at_ns
        if isinstance(event, IntentEnded | RollbackStarted) and event.cause == "deadline":
            longest = max(spent, key=spent.__getitem__) or ""
            blame, who = _HOLDERS.get(longest, ("policy", "people"))
            for step in incident.steps[-1:]:
                yield Sign(
                    step=step,
                    blame=blame,
                    direct=False,
                    cause=f"The deadline passes, waiting for {who}",
                    summary=f"The deadline passed. Most of the time went on waiting for {who}.",
                    evidence=[Evidence(recorded.head.version, "The deadline fires.")],
                    fix=f"Bound the wait for {who}, or allow a later deadline.",
                )
            return


_HOLDERS: dict[str, tuple[Blame, str]] = {
    "running": ("brain", "the Brain"),
    "waiting_external": ("harness", "actions"),
    "retrying": ("environment", "retries"),
}
