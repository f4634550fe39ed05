"""An intent's events as steps: what was proposed, how it was ruled, and what came back."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

from brainloop.domain.commands import (
    ActionRequest,
    Intent,
    Reconciliation,
    Status,
    StatusReport,
    StepDecision,
    Verdict,
)
from brainloop.domain.contracts import Contract
from brainloop.domain.envelope import Recorded
from brainloop.domain.events import Ruling, Settlement, StepDerived, TurnLinked
from brainloop.domain.incidents import Attempt, Judged, Step
from brainloop.domain.lifecycle import State
from brainloop.domain.observed import story
from brainloop.domain.spans import Span
from brainloop.domain.values import Event, from_ns

History = Sequence[Recorded]

BEFORE_IT_BEGAN = 0  # as the version of a `TurnLinked`


class Case:
    """One intent's record, read in the order in which things happened."""

    def __init__(self, history: History) -> None:
        self.history = history
        opened = cast(Intent, history[0].event)
        self.story = story(it.event for it in history) if opened.observed else None
        self.intent = self.story.intent if self.story else opened
        self.state: State = history[-1].head.state or "running"

    @cached_property
    def verdicts(self) -> dict[str | None, tuple[int, Verdict]]:
        """The latest with its version, by action_id. The intent's own is under None."""
        given = ((it.head.version, it.event) for it in self.history)
        return {it.action_id: (version, it) for version, it in given if type(it) is Verdict}

    @property
    def verdict(self) -> Judged:
        return self.verdicts[None][1].verdict if None in self.verdicts else None

    @property
    def previous_turn(self) -> TurnLinked | None:
        """An observed intent records no link, so one to itself stands for all that came before."""
        if self.story and self.intent.conversation:
            return TurnLinked(intent_id=self.intent.id, version=BEFORE_IT_BEGAN)
        second = (it.event for it in self.history[1:2])
        return next((it for it in second if isinstance(it, TurnLinked)), None)

    @cached_property
    def span_starts(self) -> dict[str, tuple[int, int]]:
        """For each span its version, and the best that is known of when it began."""
        if (told := self.story) is None:
            return {}
        starts, last_ns = {}, told.start_ns
        for span in told.spans:
            last_ns, version = span.start_ns or span.end_ns or last_ns, told.versions[span.id]
            starts[span.id] = version, last_ns or self.history[version - 1].head.at_ns
        return starts

    @cached_property
    def calls(self) -> list[Span]:
        told = self.story
        spans = [it for it in told.spans if it.id not in told.repeats] if told else []
        return [span for span in spans if span.kind == "tool"]

    @cached_property
    def steps(self) -> list[Step]:
        if self.story is None:
            return governed_steps([(it.event, it.head.at_ns) for it in self.history])
        numbered = enumerate(self.calls, start=1)
        return [_observed_step(number, it, *self.span_starts[it.id]) for number, it in numbered]


def request_of(span: Span) -> ActionRequest:
    params = span.params if isinstance(span.params, dict) else {}
    return ActionRequest(action_type=span.name or "", params=params)


def decision_of(span: Span) -> StepDecision:
    """As a gate would have put the call to the Loop. It counts a model's cost apart."""
    actions = (request_of(span),)
    return StepDecision(id=span.id, kind="act", actions=actions, inferred=True, cost_usd=0)


def status_of(span: Span) -> Status:
    return "UNKNOWN" if span.unanswered else "FAILED" if span.failed else "SUCCESS"


def governed_steps(events: Sequence[tuple[Event, int]]) -> list[Step]:
    """From each event and its time."""
    steps: dict[str, Step] = {}
    contracts: dict[str, tuple[Step, Contract]] = {}
    for version, (event, at_ns) in enumerate(events, start=1):
        if isinstance(event, StepDecision | StepDerived):
            step = Step(number=len(steps) + 1, version=version, at=from_ns(at_ns), **_asked(event))
            steps[step.id] = step
        elif isinstance(event, Ruling):
            step = steps[event.step]
            step.ruling, step.ruled, step.policy = event.ruling, version, event.policy
            if event.code:  # an approval keeps the ground on which it was held
                step.code, step.message = event.code, event.message
                step.rule, step.clause = event.rule, event.clause
            contracts.update((it.action_id, (step, it)) for it in event.contracts)
        elif isinstance(event, Settlement):
            step, contract = contracts[event.action_id]
            step.attempts.append(_attempt(version, event, contract, events[version - 2][0]))
    return list(steps.values())


def _asked(event: StepDecision | StepDerived) -> dict[str, Any]:
    if isinstance(event, StepDerived):
        return {"id": event.step, "origin": event.origin, "kind": "act", "actions": event.actions}
    said = ("id", "kind", "reason", "environment", "actions")
    return {"origin": "brain"} | {name: getattr(event, name) for name in said}


def _attempt(version: int, settled: Settlement, contract: Contract, before: Event) -> Attempt:
    told = before if isinstance(before, StatusReport | Reconciliation) else None
    return Attempt(
        version=version - 1 if told else version,
        action_id=settled.action_id,
        action=settled.action_type,
        params=contract.params,
        constraints=contract.constraints,
        status=settled.status,
        output=told.output if told else None,
        message=settled.message or (told.message if isinstance(told, StatusReport) else None),
        outcome=settled.outcome,
        code=settled.code,
        next=settled.next,
    )


def _observed_step(number: int, span: Span, version: int, at_ns: int) -> Step:
    request = request_of(span)
    attempt = Attempt(
        version=version,
        span=span.id,
        action_id=span.id,
        action=request.action_type,
        params=span.params,
        status=None if span.unanswered else status_of(span),
        output=span.output,
        message=span.text,
        outcome="unknown" if span.unanswered else "failed" if span.failed else "succeeded",
        code=span.error_code,
    )
    return Step(
        number=number,
        id=span.id,
        version=version,
        at=from_ns(at_ns),
        origin="observed",
        kind="act",
        actions=(request,),
        attempts=[attempt],
    )
