"""What was said to one Loop, so that it can be said again to one that took another course."""

from collections import defaultdict
from collections.abc import Iterator
from typing import cast

from msgspec import Struct

from brainloop.domain import commands
from brainloop.domain.commands import Approval, Command, StatusReport, StepDecision
from brainloop.domain.events import IntentEvent, Ruling, Settlement
from brainloop.domain.evolve import evolve
from brainloop.domain.loop import Hold, Loop, Stamp, fingerprint
from brainloop.replay.steps import Case, decision_of, status_of

_ON_AN_ACTION = (StatusReport, commands.Claim, commands.Reconciliation)
_ON_THE_INTENT = (commands.Input, commands.Control, commands.ModelCall, commands.Tick)


class RecordedCommand(Struct):
    """It answers any action or hold with the same `topic`."""

    command: Command
    stamp: Stamp
    turn: int  # how many proposals came before it
    topic: object = None
    situation: object = None  # in which a proposal was made
    outside: dict[str, float] = {}  # the tallies that it met, less this intent's own part


def situation_of(loop: Loop) -> object:
    return loop.state, bool(loop.rejection), {name: len(it) for name, it in loop.results.items()}


def topic_of(hold: Hold) -> object:
    decision = hold.proposal.decision
    return decision.kind, [fingerprint(it.action_type, it.params) for it in decision.actions]


def commands_of(case: Case) -> list[RecordedCommand]:
    return list(_observed(case)) if case.story else _governed(case)


def ending_of(case: Case) -> StepDecision | None:
    """The step that an observed run's ending stands for."""
    if case.story is None or case.state == "running":
        return None
    return StepDecision(
        id="/ending",
        kind="finish" if case.state == "completed" else "give_up",
        hand_off=case.state == "handed_off",
        inferred=True,
    )


def _governed(case: Case) -> list[RecordedCommand]:
    found: list[RecordedCommand] = []
    own: dict[str, float] = defaultdict(float)
    loop, turn = evolve(None, case.intent, case.history[0].stamp), 0
    for recorded in case.history[1:]:
        event, stamp = recorded.event, recorded.stamp
        if isinstance(event, StepDecision):
            found.append(RecordedCommand(event, stamp, turn, situation=situation_of(loop)))
            turn += 1
        elif isinstance(event, Approval):
            found.append(RecordedCommand(event, stamp, turn, _answered(loop, event.step)))
        elif isinstance(event, _ON_AN_ACTION):
            found.append(
                RecordedCommand(event, stamp, turn, loop.actions[event.action_id].fingerprint)
            )
        elif isinstance(event, _ON_THE_INTENT):
            found.append(RecordedCommand(event, stamp, turn))
        elif isinstance(event, Ruling | Settlement):
            for key, seen in event.seen.items():
                found[-1].outside.setdefault(key, seen - own[key])
                own[key] += event.tallies.get(key, seen) - seen
        loop = evolve(loop, cast(IntentEvent, event), stamp)
    return found


def _answered(loop: Loop, name: str) -> object:
    if name in loop.holds:
        return topic_of(loop.holds[name])
    failed = (it for it in loop.actions.values() if it.phase == "escalated")
    return next(
        it.fingerprint for it in failed if name in (it.contract.action_id, it.contract.step)
    )


def _observed(case: Case) -> Iterator[RecordedCommand]:
    """As a gate would have put the run to the Loop."""
    results: dict[str, int] = {}
    stamp = Stamp(0, case.intent.agent or "")
    for turn, span in enumerate(case.calls):
        decision, stamp = decision_of(span), Stamp(case.span_starts[span.id][1], stamp.actor)
        [request] = decision.actions
        yield RecordedCommand(decision, stamp, turn, situation=("running", False, results.copy()))
        report = StatusReport(
            id=f"{span.id}/report",
            action_id=span.id,
            status=status_of(span),
            output=span.output,
            error_code=span.error_code,
        )
        yield RecordedCommand(
            report, stamp, turn + 1, fingerprint(request.action_type, request.params)
        )
        if report.status == "SUCCESS":
            results[request.action_type] = results.get(request.action_type, 0) + 1
    if ending := ending_of(case):
        yield RecordedCommand(ending, stamp, len(case.calls), situation=("running", False, results))
