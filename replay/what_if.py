"""Runs one intent again under another policy or Brain, answered only from the record."""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, Literal, cast

from msgspec import Struct
from msgspec.structs import replace

from brainloop.domain import commands as said
from brainloop.domain.commands import Command, StatusReport, StepDecision
from brainloop.domain.decide import decide
from brainloop.domain.describe import view_of
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import IntentEvent, Ruling, Settlement, TurnLinked
from brainloop.domain.evolve import evolve
from brainloop.domain.hearing import Context, World
from brainloop.domain.incidents import Diff, WhatIf, WhatIfRequest
from brainloop.domain.loop import Hold, Loop, Results, Stamp, fingerprint
from brainloop.domain.policy import Policy, Versioned
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.requests import ViewQuery
from brainloop.domain.values import Event
from brainloop.replay.backtest import use_of_quotas
from brainloop.replay.diff import diff
from brainloop.replay.hindsight import Earlier
from brainloop.replay.reading import Reader
from brainloop.replay.reproduce import Named
from brainloop.replay.steps import Case, governed_steps, request_of
from brainloop.store.world import StoredWorld

Lack = Literal["brain", "report", "person", "input"]


class _Said(Struct):
    """A recorded command. It answers any action or hold with the same `topic`."""

    command: Command
    stamp: Stamp
    turn: int  # how many proposals came before it
    topic: object = None
    situation: object = None  # for a proposal, what the Brain knew; None if that is not recorded


class _Rehearsal(Struct):
    now: World
    instead: Policy
    earlier: Earlier | None
    tallies: dict[str, float]

    def policy(self, version: str) -> Policy:
        return self.instead

    def tally(self, key: str) -> float:
        return self.tallies.get(key, 0.0)

    def results_until(self, turn: TurnLinked) -> list[Results]:
        return self.earlier() if self.earlier else self.now.results_until(turn)


def what_if(reader: Reader, intent_id: str, request: WhatIfRequest) -> WhatIf:
    case, text, proposals = reader.case(intent_id), request.policy, request.proposals
    world = reader.world()
    policy = Named("what-if", parse_policy(text.text, text.file)) if text else _then(case, world)
    tallies = use_of_quotas(reader, text, intent_id).get(intent_id, {}) if text else {}
    for recorded in reversed(case.history):  # what was seen first counts
        if isinstance(recorded.event, Ruling | Settlement):
            tallies |= recorded.event.seen
    earlier = cache(partial(reader.earlier, case)) if case.story else None
    rehearsal = _Rehearsal(world, policy.policy, earlier, tallies)
    run = _Run(case, policy, rehearsal, proposals)
    steps, loop = governed_steps(run.events), run.loop
    # An observed run has no step for its ending.
    compared = [it for it in steps if it.kind == "act"] if case.story else steps
    parting = diff(case.intent.id, case.steps, case.intent.id, compared)
    stopped = None if loop.ending else _lack(loop)
    return WhatIf(
        intent_id=case.intent.id,
        recorded_state=case.state,
        stopped=stopped,
        summary=f"{_change(parting)} {_ending(case, loop, stopped)}",
        steps=steps,
        diff=parting,
        intent=view_of(loop, policy, ViewQuery()),
        environment=run.environment,
    )


def _then(case: Case, world: StoredWorld) -> Versioned:
    """The version of the last ruling. An observed intent has none, and gets today's."""
    named = (it.policy for it in reversed(case.steps))
    policy = world.project.versions.get(next(filter(None, named), ""))
    if policy := policy or world.project.governing(case.intent.agent)[0]:
        return policy
    message = f"No policy has governed agent {case.intent.agent}: give one for the what-if."
    raise BrainLoopError("ERR_POLICY_MISSING", message)


class _Run:
    def __init__(
        self,
        case: Case,
        policy: Versioned,
        world: _Rehearsal,
        proposals: Sequence[StepDecision] | None,
    ) -> None:
        self.events: list[tuple[Event, int]] = []
        self._policy, self._world, self._own_brain = policy, world, proposals is not None
        tape = list(_observed(case) if case.story else _governed(case))
        recorded = [it for it in tape if isinstance(it.command, StepDecision)]
        self._answers = [it for it in tape if not isinstance(it.command, StepDecision)]
        opened = case.history[0].stamp
        self._at_ns = min([opened.at_ns, *(at_ns for _, at_ns in case.places.values())])
        self._open(case, Stamp(self._at_ns, opened.actor))
        for turn in range(len(recorded if proposals is None else proposals) + 1):
            while self._answer(turn):
                pass
            then = recorded[min(turn, len(recorded) - 1)] if recorded else None
            self.environment = cast(StepDecision, then.command).environment if then else {}
            stamp = then.stamp if then else opened
            if self.loop.ending or not (decision := self._proposal(turn, recorded, proposals)):
                break
            self._send(replace(decision, based_on=None), stamp)

    def _open(self, case: Case, stamp: Stamp) -> None:
        intent, events = case.intent, (it.event for it in case.history[1:2])
        turn = next((it for it in events if isinstance(it, TurnLinked)), None)
        if case.story and intent.conversation:
            turn = TurnLinked(intent_id=intent.id, version=0)
        context = Context(stamp, self._world, self._policy, previous_turn=turn)
        entries = decide(None, replace(intent, observed=False), context)
        self.events += [(it.event, stamp.at_ns) for it in entries]
        self.loop = entries[-1].loop

    def _proposal(
        self, turn: int, recorded: list[_Said], proposals: Sequence[StepDecision] | None
    ) -> StepDecision | None:
        if proposals is not None:
            if turn == len(proposals) or self.loop.state != "running":
                return None
            given = proposals[turn]
            environment = given.environment or self.environment
            return replace(given, id=given.id or f"step-{turn + 1}", environment=environment)
        if turn == len(recorded) or recorded[turn].situation != _situation(self.loop):
            return None  # the Brain never met this situation
        return cast(StepDecision, recorded[turn].command)

    def _answer(self, turn: int) -> bool:
        """Gives the Loop the first recorded answer that fits what is open."""
        for n, it in enumerate(self._answers):
            in_time = it.turn <= turn
            if not (in_time or (self._own_brain and self.loop.state != "running")):
                break
            for command in self._fitting(it, in_time):
                try:
                    self._send(command, it.stamp)
                except BrainLoopError:  # it does not fit after all
                    continue
                del self._answers[n]
                return True
        return False

    def _fitting(self, recorded: _Said, in_time: bool) -> Iterator[Command]:
        command, loop = cast(Any, recorded.command), self.loop
        if isinstance(command, said.Approval):
            holds = (key for key, it in loop.holds.items() if _topic(it) == recorded.topic)
            failed = (key for key, it in loop.actions.items() if it.fingerprint == recorded.topic)
            yield from (replace(command, step=key) for key in (*holds, *failed))
        elif isinstance(command, said.Input):
            if loop.questions or (in_time and command.step is None):
                yield replace(
                    command, step=command.step if command.step in loop.questions else None
                )
        elif isinstance(command, said.Tick):
            if in_time and loop.due_ns and loop.due_ns <= recorded.stamp.at_ns:
                yield command
        elif recorded.topic is None:
            if in_time:
                yield command
        else:
            for key, action in loop.actions.items():
                if action.fingerprint == recorded.topic:
                    attempt = {"attempt": None} if isinstance(command, StatusReport) else {}
                    yield replace(command, action_id=key, **attempt)

    def _send(self, command: Command, stamp: Stamp) -> None:
        stamp = Stamp(max(stamp.at_ns, self._at_ns), stamp.actor)
        entries = decide(self.loop, command, Context(stamp, self._world, self._policy))
        self.loop, self._at_ns = entries[-1].loop, stamp.at_ns
        for entry in entries:
            self.events.append((entry.event, stamp.at_ns))
            if isinstance(entry.event, Ruling | Settlement):
                self._world.tallies |= entry.event.tallies


def _situation(loop: Loop) -> object:
    results = {name: len(it) for name, it in loop.results.items()}
    return loop.state, bool(loop.rejection), results


def _topic(hold: Hold) -> object:
    decision = hold.proposal.decision
    return decision.kind, [fingerprint(it.action_type, it.params) for it in decision.actions]


def _governed(case: Case) -> Iterator[_Said]:
    loop, turn = evolve(None, case.intent, case.history[0].stamp), 0
    for recorded in case.history[1:]:
        event, stamp = recorded.event, recorded.stamp
        if isinstance(event, StepDecision):
            yield _Said(event, stamp, turn, situation=_situation(loop))
            turn += 1
        elif isinstance(event, said.Approval) and event.step in loop.holds:
            yield _Said(event, stamp, turn, _topic(loop.holds[event.step]))
        elif isinstance(event, said.Approval):
            failed = (it for it in loop.actions.values() if it.phase == "escalated")
            named = (it for it in failed if event.step in (it.contract.action_id, it.contract.step))
            yield _Said(event, stamp, turn, next(named).fingerprint)
        elif isinstance(event, _ON_AN_ACTION):
            yield _Said(event, stamp, turn, loop.actions[event.action_id].fingerprint)
        elif isinstance(event, _ON_THE_INTENT):
            yield _Said(event, stamp, turn)
        loop = evolve(loop, cast(IntentEvent, event), stamp)


_ON_AN_ACTION = (StatusReport, said.Claim, said.Reconciliation)
_ON_THE_INTENT = (said.Input, said.Control, said.Tick)


def _observed(case: Case) -> Iterator[_Said]:
    """As a gate would have put the run to the Loop."""
    results: dict[str, int] = {}
    stamp = Stamp(0, case.intent.agent or "")
    for turn, span in enumerate(case.calls):
        request, stamp = request_of(span), Stamp(case.places[span.id][1], stamp.actor)
        decision = StepDecision(id=span.id, kind="act", actions=(request,), inferred=True)
        yield _Said(decision, stamp, turn, situation=("running", False, results.copy()))
        report = StatusReport(
            id=f"{span.id}/report",
            action_id=span.id,
            status="UNKNOWN" if span.unanswered else "FAILED" if span.failed else "SUCCESS",
            output=span.output,
            error_code=span.error_code,
        )
        yield _Said(report, stamp, turn + 1, fingerprint(request.action_type, request.params))
        if report.status == "SUCCESS":
            results[request.action_type] = results.get(request.action_type, 0) + 1
    if case.state != "running":
        ending = StepDecision(
            id="/ending",
            kind="finish" if case.state == "completed" else "give_up",
            hand_off=case.state == "handed_off",
            inferred=True,
        )
        yield _Said(ending, stamp, len(case.calls), situation=("running", False, results))


def _lack(loop: Loop) -> Lack:
    if any(action.in_flight for action in loop.actions.values()):
        return "report"
    return "brain" if loop.state == "running" else "input" if loop.questions else "person"


def _change(parting: Diff) -> str:
    then, now = parting.one, parting.other
    if now is None:
        return "Every step goes as it did." if then is None else "So far it goes as it did."
    what = ", ".join(it.action_type for it in now.actions) or now.kind
    step = f"Step {now.number} ({what})"
    if parting.parts_in == "proposal":
        return f"{step} is not what was proposed then."
    if parting.parts_in == "ruling":
        ground = f" by {now.rule or now.code}. {_sentence(now.message)}" if now.code else "."
        held = now.ruling == "held" or (now.ruling == "approved" and now.code)
        return f"{step} would have been {'held' if held else now.ruling}{ground}"
    if not now.attempts:
        return f"{step} is approved as it was."
    last = now.attempts[-1]
    return (
        f"{step} would have {_FATES[last.next or last.outcome]}. {_sentence(last.message)}".strip()
    )


_FATES = {
    "retry": "been tried again",
    "alternative": "gone to its alternative",
    "person": "gone to a person",
    "brain": "gone back to the Brain",
    "progressed": "stayed open",
    **dict.fromkeys(("succeeded", "reconciled"), "succeeded"),
    **dict.fromkeys(("failed", "unknown", "false_success", "abandoned"), "been given up"),
}


def _sentence(text: str | None) -> str:
    return f"{text.rstrip('.')}." if text else ""


def _ending(case: Case, loop: Loop, stopped: Lack | None) -> str:
    if stopped is None:
        same = "as it did" if loop.state == case.state else f"where it was {case.state}"
        return f"The intent ends {loop.state}, {same}."
    out = [it for it in loop.actions.values() if it.in_flight]
    running = ", ".join(it.contract.action_type for it in out)
    retried = any(it.progressed or it.contract.attempt > 1 for it in out)
    lacks = {
        "report": f"no{' further' * retried} report of {running} with these params",
        "person": "no person's answer to this",
        "input": "no answer to this question",
        "brain": "no word of what the Brain would do next",
    }
    return f"The what-if stops here: the record has {lacks[stopped]}."
