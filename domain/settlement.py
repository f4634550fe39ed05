"""What follows from an attempt: success at the required level, or the next tier of the plan."""

from collections.abc import Callable, Iterator
from functools import partial

from msgspec.structs import replace

from brainloop.domain.commands import ActionRequest, Level, Reconciliation, StatusReport
from brainloop.domain.conditions import Unevaluable
from brainloop.domain.contracts import LEVELS, reaches
from brainloop.domain.events import Outcome, Settlement, StepDerived, Tier, Undoing
from brainloop.domain.hearing import Hearing
from brainloop.domain.judgement import breaker_keys
from brainloop.domain.loop import OpenAction
from brainloop.domain.policy import NO_POLICY, Action, Policy
from brainloop.domain.ruling import rule
from brainloop.domain.scope import Scope
from brainloop.domain.terms import UNDECLARED
from brainloop.domain.values import SECOND, Json, digest

_FAILURES: dict[str, Outcome] = {"FAILED": "failed", "TIMEOUT": "unknown", "UNKNOWN": "unknown"}


def is_failure(report: StatusReport) -> bool:
    return report.status in _FAILURES


def declared(hearing: Hearing, action: OpenAction) -> tuple[Policy, Action]:
    """An action is held to the policy version that approved it."""
    policy = hearing.context.world.policy(action.policy) if action.policy else NO_POLICY
    policy = policy.in_shadow if action.contract.shadow else policy
    return policy, policy.actions.get(action.contract.action_type, UNDECLARED)


def settle_report(hearing: Hearing, action: OpenAction, report: StatusReport) -> None:
    timed = report.start_ns is not None and report.end_ns is not None
    settlement = replace(
        _assess(hearing, action, report),
        status=report.status,
        duration_ns=(report.end_ns or 0) - (report.start_ns or 0) if timed else None,
        resource_usage=report.resource_usage,
        version=report.version,
        canary=report.canary,
        matches_stable=report.matches_stable,
    )
    _conclude(hearing, action, settlement, report.retryable)


def settle_overdue(hearing: Hearing, action: OpenAction) -> None:
    if action.progressed:
        message = f"It never reported {action.contract.level}."
        overdue = _settlement(action, "false_success", "ERR_LEVEL_NOT_REACHED", message)
    else:
        overdue = _settlement(action, "unknown", "ERR_ACTION_OVERDUE", "No report came in time.")
    # An approval that nobody used in time has expired, and a retry would revive it.
    expired = action.phase == "issued" and action.proposal.held_ns and action.outcome is None
    retryable = False if expired else None
    _conclude(hearing, action, replace(overdue, checked=action.progressed), retryable)


def settle_by_person(hearing: Hearing, action: OpenAction, *, again: bool, reason: str) -> None:
    """A person has the action tried once more, or gives it up and lets the Brain go on."""
    settlement = _settlement(action, "abandoned", None, reason or None)
    if again:
        policy, _ = declared(hearing, action)
        retry = replace(action.contract, attempt=action.contract.attempt + 1, not_before_ns=None)
        expires_ns = hearing.at_ns + int(policy.approval_expires_s * SECOND)
        settlement = replace(settlement, next="retry", retry=retry, expires_ns=expires_ns)
    else:
        tallies = _released(hearing, action, settlement)
        settlement = replace(settlement, next="brain", tallies=tallies, seen=hearing.take_seen())
    hearing.record(settlement)


def reconcile(hearing: Hearing, action: OpenAction, found: Reconciliation) -> None:
    """A person has looked at the real world. Their word stands in for a report and its check."""
    if found.happened:
        settlement = _settlement(action, "reconciled", None, found.reason or None)
        hearing.record(replace(settlement, undo=_undo(hearing, action, found.output)))
    else:
        write_off(hearing, action, found.reason or None)


def write_off(hearing: Hearing, action: OpenAction, message: str | None) -> None:
    """Closes an action that had no effect, and gives back what it took from quotas."""
    settlement = _settlement(action, "abandoned", None, message)
    tallies = hearing.add(action.refunds())
    hearing.record(replace(settlement, tallies=tallies, seen=hearing.take_seen()))


def _scope(hearing: Hearing, action: OpenAction, output: Json) -> Scope:
    contract, (policy, _) = action.contract, declared(hearing, action)
    return Scope(
        hearing.loop,
        policy,
        params=contract.params,
        constraints=contract.constraints,
        output=output,
    )


def _settlement(
    action: OpenAction, outcome: Outcome, code: str | None, message: str | None
) -> Settlement:
    contract = action.contract
    return Settlement(
        outcome=outcome,
        code=code,
        message=message,
        action_id=contract.action_id,
        action_type=contract.action_type,
        attempt=contract.attempt,
        replaces=action.proposal.replaces,
    )


def _assess(hearing: Hearing, action: OpenAction, report: StatusReport) -> Settlement:
    if outcome := _FAILURES.get(report.status):
        return _settlement(action, outcome, report.error_code or report.status, report.message)
    contract, status = action.contract, report.status
    policy, declaration = declared(hearing, action)
    if status in LEVELS and not (contract.reached_by(status) or policy.shadow):
        return _settlement(action, "progressed", None, f"Waiting for {contract.level}.")
    code, message = _contradiction(hearing, action, declaration.check, report)
    succeeded = code is None or policy.shadow
    recovered = succeeded and action.failed_ns is not None
    return replace(
        _settlement(action, "succeeded" if succeeded else "false_success", code, message),
        checked=bool(contract.level or declaration.check) or report.verified is not None,
        input_hash=action.fingerprint,
        output_hash=report.output_hash or digest(report.output),
        undo=_undo(hearing, action, report.output) if succeeded and declaration.undo else None,
        recovers=action.failed_type if recovered else None,
        recovered_by=action.tier or "retry" if recovered else None,
        recovery_ns=hearing.at_ns - (action.failed_ns or 0) if recovered else None,
    )


def _contradiction(
    hearing: Hearing, action: OpenAction, check: str | None, report: StatusReport
) -> tuple[str | None, str | None]:
    contract = action.contract
    if report.verified is False:
        return report.error_code or "ERR_EFFECT_MISSING", report.message or "Its effect is missing."
    scope = partial(_scope, hearing, action, report.output)
    failures = failed_tests(contract.level, check, report.status, scope)
    return next(((code, message) for code, message, _ in failures), (None, None))


def failed_tests(
    level: Level | None, check: str | None, status: str | None, scope: Callable[[], Scope]
) -> Iterator[tuple[str, str, bool]]:
    """Of each test that a reported success fails: code, message, and whether it was evaluable."""
    if not reaches(status, level):
        yield "ERR_LEVEL_NOT_REACHED", f"It reported {status}, not {level}.", True
    try:
        if check and not scope().holds(check):
            yield "ERR_CHECK_FAILED", f"It reported success, but `{check.strip()}` is false.", True
    except Unevaluable as error:
        yield "ERR_CHECK_FAILED", f"Its output cannot be checked: {error}.", False


def _undo(hearing: Hearing, action: OpenAction, output: Json) -> Undoing | None:
    undo = declared(hearing, action)[1].undo
    if undo is None or action.proposal.origin == "undo" or action.contract.shadow:
        return None
    params, scope = action.request.params, _scope(hearing, action, output)
    try:
        if undo.params is not None:
            params = {name: scope.value(source) for name, source in undo.params.items()}
    except Unevaluable:
        return Undoing(request=ActionRequest(action_type=undo.action), complete=False)
    return Undoing(request=ActionRequest(action_type=undo.action, params=params))


def _conclude(
    hearing: Hearing, action: OpenAction, settlement: Settlement, retryable: bool | None
) -> None:
    if settlement.outcome == "progressed":
        hearing.record(settlement)
        return
    _, declaration = declared(hearing, action)
    tallies = _breaker(hearing, action, settlement) if declaration.breaker else {}
    if settlement.outcome != "succeeded":
        settlement = _fall_back(hearing, action, declaration, settlement, retryable)
        if settlement.next in (None, "brain"):
            tallies |= _released(hearing, action, settlement)
    if seen := hearing.take_seen():
        settlement = replace(settlement, seen=seen, tallies=tallies)
    hearing.record(settlement)
    alternative = action.contract.fallback_plan.alternative
    if alternative and settlement.next == "alternative":
        derived = StepDerived(
            step=f"{settlement.action_id}/alternative",
            origin="alternative",
            actions=(alternative.instead_of(action.request),),
            replaces=settlement.action_id,
        )
        hearing.record(derived)
        rule(hearing)


def _fall_back(
    hearing: Hearing,
    action: OpenAction,
    declaration: Action,
    failure: Settlement,
    retryable: bool | None,
) -> Settlement:
    contract = action.contract
    tier = _next_tier(hearing, action, declaration, failure, retryable)
    retry = None
    if tier == "retry":
        not_before_ns = hearing.at_ns + contract.fallback_plan.delay_ns(contract.attempt)
        retry = replace(contract, attempt=contract.attempt + 1, not_before_ns=not_before_ns)
    first = contract.attempt == 1 and action.outcome is None
    return replace(failure, next=tier, retry=retry, first_failure=first)


def _next_tier(
    hearing: Hearing,
    action: OpenAction,
    declaration: Action,
    failure: Settlement,
    retryable: bool | None,
) -> Tier | None:
    loop, contract, origin = hearing.loop, action.contract, action.proposal.origin
    if action.phase == "dropped" or (loop.rollback and origin != "undo"):
        return None
    if action.proposal.decision.inferred:
        return "brain"
    in_doubt = action.after(failure.outcome).effect_unknown
    if action.phase == "escalated":  # the plan has run its course; this report reconciles
        return "person" if in_doubt else "brain"
    if loop.paused or hearing.halted() or hearing.halted(contract.action_type):
        return "person"
    # A side effect is never repeated blindly.
    harmless = contract.effect == "read"
    no_effect = harmless or not in_doubt
    vouched_for = retryable is True and failure.outcome == "unknown"
    repeatable = harmless or declaration.idempotent or vouched_for or failure.outcome == "failed"
    plan = contract.fallback_plan
    if contract.attempt <= plan.retry_times and repeatable and retryable is not False:
        return "retry"
    return "alternative" if plan.alternative and no_effect and origin == "brain" else "person"


def _released(hearing: Hearing, action: OpenAction, settlement: Settlement) -> dict[str, float]:
    """An action gives back what it took from quotas only when it is known to have had no effect."""
    in_doubt = action.after(settlement.outcome).effect_unknown
    return {} if in_doubt else hearing.add(action.refunds())


def _breaker(hearing: Hearing, action: OpenAction, settlement: Settlement) -> dict[str, float]:
    failures, last = breaker_keys(action.contract.action_type)
    if settlement.outcome != "succeeded":
        return hearing.add({failures: 1, last: hearing.at_ns / SECOND - hearing.tally(last)})
    in_a_row = hearing.tally(failures)
    return hearing.add({failures: -in_a_row}) if in_a_row else {}
