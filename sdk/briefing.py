"""What a Brain is shown, and short ways to write its answer."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

from brainloop.domain.commands import (
    ActionRequest,
    ModelCall,
    StepDecision,
    StepKind,
    TacticalAnswer,
    TacticalRequest,
)
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object
from brainloop.domain.views import Allowed, Done, IntentView, Rejection
from brainloop.sdk.fields import StepFields


@dataclass(frozen=True)
class Briefing:
    intent: IntentView
    results: dict[str, list[Json]]  # for each action, its successful outputs, oldest first
    environment: Object
    done: Sequence[Done] = ()  # the same, in the order in which they succeeded
    tactic: TacticalRequest | None = None  # if set, a running action waits for `choose`

    @property
    def goal(self) -> str:
        return self.intent.goal

    @property
    def stage(self) -> str | None:
        return self.intent.stage

    @property
    def constraints(self) -> Object:
        return self.intent.constraints

    @property
    def actions(self) -> dict[str, Allowed]:
        return self.intent.actions or {}

    @property
    def inputs(self) -> tuple[Json, ...]:
        return self.intent.inputs

    @property
    def rejection(self) -> Rejection | None:
        """Why the last proposal came to nothing, if it did."""
        return self.intent.rejection

    def act(
        self,
        action: str,
        params: Object | None = None,
        *,
        reason: str,
        constraints: Object | None = None,
        fallback_plan: Json = None,
        **fields: Unpack[StepFields],
    ) -> StepDecision:
        request = ActionRequest(
            action_type=action,
            params=params or {},
            constraints=constraints or {},
            fallback_plan=fallback_plan,
        )
        return self.step("act", reason=reason, actions=(request,), **fields)

    def finish(self, *, reason: str, **fields: Unpack[StepFields]) -> StepDecision:
        """A claim, which the Loop tests against the policy's `done_when`."""
        return self.step("finish", reason=reason, **fields)

    def give_up(self, *, reason: str, **fields: Unpack[StepFields]) -> StepDecision:
        """The intent is rolled back, and fails."""
        return self.step("give_up", reason=reason, **fields)

    def hand_off(self, *, reason: str, **fields: Unpack[StepFields]) -> StepDecision:
        """A person carries on, and nothing is undone."""
        return self.step("give_up", reason=reason, hand_off=True, **fields)

    def ask_human(self, question: str, **fields: Unpack[StepFields]) -> StepDecision:
        return self.step("ask_human", reason=question, **fields)

    def ask_input(self, question: str, **fields: Unpack[StepFields]) -> StepDecision:
        return self.step("ask_input", reason=question, **fields)

    def choose(self, option: str, *, reason: str = "", **fields: Any) -> TacticalAnswer:
        if self.tactic is None:
            raise ValueError("No action has asked for a choice: `briefing.tactic` is None")
        return TacticalAnswer(id="", request=self.tactic.id, choice=option, reason=reason, **fields)

    def step(self, kind: StepKind, **fields: Any) -> StepDecision:
        """Of any kind, with any fields of StepDecision, such as several `actions`."""
        return StepDecision(kind=kind, **{"stage": self.stage, **fields})


class BrainFailed(BrainLoopError):
    """The Brain has no answer. What it had `spent` by then is still recorded."""

    def __init__(self, code: str, message: str, spent: ModelCall | None = None) -> None:
        super().__init__(code, message)
        self.spent = spent


Thought = StepDecision | TacticalAnswer
Brain = Callable[[Briefing], Thought | Awaitable[Thought]]
