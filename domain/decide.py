"""The Loop's one way in. Live rulings, replay and what-ifs all come through `decide`."""

from typing import assert_never

from brainloop.domain import limits, people, settlement
from brainloop.domain.commands import (
    Approval,
    Claim,
    Command,
    Control,
    Input,
    Intent,
    ModelCall,
    Reconciliation,
    StatusReport,
    StepDecision,
    TacticalAnswer,
    TacticalRequest,
    Tick,
    Traced,
    Verdict,
)
from brainloop.domain.ending import continue_rollback, end, fail, roll_back
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import TacticSettled
from brainloop.domain.evolve import evolve
from brainloop.domain.hearing import Context, Entry, Hearing
from brainloop.domain.loop import Loop
from brainloop.domain.observed import revision_of
from brainloop.domain.ruling import refuse, rule
from brainloop.domain.spans import Spans

# An effect that was under way when the intent ended must still get on the record.
_AFTER_THE_END = (Verdict, StatusReport, Reconciliation, ModelCall, Traced)
# What ends a step or an intent is taken at any length.
_WITHIN_THE_LIMIT = (StepDecision, Spans, ModelCall, TacticalRequest, Input, Traced)


def decide(loop: Loop | None, command: Command, context: Context) -> list[Entry]:
    """The command as an event, then the Loop's own events. Raises if it cannot be ruled on."""
    if isinstance(command, Intent):
        return _open(loop, command, context)
    if loop is None:
        raise BrainLoopError("ERR_NOT_FOUND", "There is no such intent: open it first.")
    _check_admissible(loop, command)
    hearing = Hearing(loop, context)
    match command:
        case StepDecision():
            _propose(hearing, command)
        case StatusReport():
            _report(hearing, command)
        case Spans():
            _observe(hearing, command)
        case Claim():
            _claim(hearing, command)
        case TacticalRequest():
            _request_tactic(hearing, command)
        case TacticalAnswer():
            _answer_tactic(hearing, command)
        case Tick():
            _tick(hearing, command)
        case ModelCall() | Traced():
            hearing.record(command)
        case Approval():
            people.answer(hearing, command)
        case Reconciliation():
            people.reconcile(hearing, command)
        case Input():
            people.supply(hearing, command)
        case Control():
            people.control(hearing, command)
        case Verdict():
            people.give_verdict(hearing, command)
        case _:
            assert_never(command)
    _follow_through(hearing)
    return hearing.entries


def _open(loop: Loop | None, intent: Intent, context: Context) -> list[Entry]:
    if loop is not None:
        raise BrainLoopError("ERR_ID_REUSED", f"Intent {intent.id!r} exists already.")
    entries = [Entry(intent, evolve(None, intent, context.stamp))]
    if turn := context.previous_turn:
        entries.append(Entry(turn, evolve(entries[0].loop, turn, context.stamp)))
    return entries


def _check_admissible(loop: Loop, command: Command) -> None:
    intent = loop.intent
    if isinstance(command, Spans) != intent.observed and not isinstance(command, Verdict):
        takes = "spans and verdicts" if intent.observed else "no spans"
        mode = "observed" if intent.observed else "governed"
        raise BrainLoopError("ERR_WRONG_MODE", f"Intent {intent.id!r} is {mode}: it takes {takes}.")
    if loop.ending and not intent.observed and not isinstance(command, _AFTER_THE_END):
        raise BrainLoopError("ERR_INTENT_ENDED", f"Intent {intent.id!r} has ended: {loop.ending}.")
    if loop.version >= limits.EVENTS_PER_INTENT and isinstance(command, _WITHIN_THE_LIMIT):
        message = f"Intent {intent.id!r} has {limits.EVENTS_PER_INTENT:,} events: open another."
        raise BrainLoopError("ERR_TOO_LARGE", message)


def _follow_through(hearing: Hearing) -> None:
    """An approved `finish` or `give_up` ends the intent, and a rollback takes its next step."""
    if proposal := hearing.loop.proposal:
        if proposal.decision.kind == "finish":
            end(hearing, "completed", "finish")
        elif proposal.decision.hand_off:
            end(hearing, "handed_off", "hand_off")
        else:
            fail(hearing, "give_up")
    continue_rollback(hearing)


def _propose(hearing: Hearing, decision: StepDecision) -> None:
    version = hearing.loop.version
    if decision.based_on not in (None, version):
        message = f"The intent is at version {version}, not {decision.based_on}: read it again."
        raise BrainLoopError("ERR_STALE", message)
    hearing.record(decision)
    rule(hearing)


def _observe(hearing: Hearing, spans: Spans) -> None:
    before = hearing.loop
    hearing.record(spans)
    if revision := revision_of(before, hearing.loop):
        hearing.record(revision)


def _claim(hearing: Hearing, claim: Claim) -> None:
    loop = hearing.loop
    action = loop.open_action(claim.action_id)
    if action.phase != "issued":
        message = f"Action {claim.action_id} is {action.phase}, so it is not yours to run."
        raise BrainLoopError("ERR_ACTION_CLAIMED", message)
    hearing.check_may_run(action.contract.action_type)
    hearing.record(claim)


def _report(hearing: Hearing, report: StatusReport) -> None:
    action = hearing.loop.open_action(report.action_id)
    if (report.attempt or 0) > action.contract.attempt:
        message = f"Action {report.action_id} has no attempt {report.attempt}."
        raise BrainLoopError("ERR_NOT_FOUND", message)
    in_doubt = action.phase in ("escalated", "dropped") and action.unreported
    if not (action.in_flight or in_doubt):
        message = f"This attempt of action {report.action_id} has its report already."
        raise BrainLoopError("ERR_ACTION_CLOSED", message)
    hearing.record(report)
    overtaken = report.attempt not in (None, action.contract.attempt)
    if not (overtaken and settlement.is_failure(report)):
        settlement.settle_report(hearing, action, report)


def _request_tactic(hearing: Hearing, request: TacticalRequest) -> None:
    if not hearing.loop.open_action(request.action_id).in_flight:
        raise BrainLoopError("ERR_ACTION_CLOSED", f"Action {request.action_id} is not running.")
    hearing.record(request)


def _answer_tactic(hearing: Hearing, answer: TacticalAnswer) -> None:
    tactic = hearing.loop.tactics.get(answer.request)
    if tactic is None:
        raise BrainLoopError("ERR_NOT_WAITING", f"No tactical request {answer.request!r} is open.")
    hearing.record(answer)
    if answer.choice in tactic.request.options:
        waited_ns = hearing.at_ns - tactic.asked_ns
        settled = TacticSettled(request=answer.request, choice=answer.choice, waited_ns=waited_ns)
    elif answer.choice is None:
        default, code = tactic.request.default, "ERR_TACTIC_UNANSWERED"
        settled = TacticSettled(request=answer.request, choice=default, code=code)
    else:
        message = f"Choose one of: {', '.join(tactic.request.options)}."
        code = "ERR_OPTION_UNLISTED"
        settled = TacticSettled(request=answer.request, code=code, message=message, open=True)
    hearing.record(settled)


def _tick(hearing: Hearing, tick: Tick) -> None:
    def due(time_ns: int | None) -> bool:
        return time_ns is not None and time_ns <= hearing.at_ns

    abandoned = due(hearing.loop.abandoned_ns)  # the tick itself would break the silence
    hearing.record(tick)
    if due(hearing.loop.deadline_ns):
        roll_back(hearing, "failed", "deadline")
    elif abandoned:
        fail(hearing, "abandoned")
    for key, tactic in hearing.loop.tactics.items():
        if due(tactic.due_ns):
            choice = tactic.request.default
            hearing.record(TacticSettled(request=key, choice=choice, code="ERR_TACTIC_TIMEOUT"))
    for hold in hearing.loop.holds.values():
        if due(hold.due_ns):
            refuse(hearing, hold, "ERR_APPROVAL_EXPIRED", "Nobody answered in time.")
    for action in hearing.loop.actions.values():
        if due(action.due_ns):
            settlement.settle_overdue(hearing, action)
