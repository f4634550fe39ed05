"""The variables that a condition sees. Only those that it names are built."""

from collections.abc import Callable, Iterable
from typing import Any

from brainloop.domain.commands import StepDecision
from brainloop.domain.conditions import Condition, condition, to_cel
from brainloop.domain.loop import Loop, Results
from brainloop.domain.policy import Policy
from brainloop.domain.rewriting import COUNTS
from brainloop.domain.values import Json, Object

INTENT_FIELDS: dict[str, Callable[[Loop], Json]] = {
    "id": lambda loop: loop.intent.id,
    "goal": lambda loop: loop.intent.goal,
    "agent": lambda loop: loop.intent.agent,
    "tags": lambda loop: loop.intent.tags,
    "constraints": lambda loop: loop.intent.constraints,
    "conversation": lambda loop: loop.intent.conversation,
    "subject": lambda loop: loop.intent.subject,
    "critical": lambda loop: loop.intent.critical,
    "inputs": lambda loop: loop.inputs,
    "steps": lambda loop: loop.step_count,
    "cost_usd": lambda loop: loop.cost_usd,
}
STEP_FIELDS = (
    *("kind", "reason", "stage", "next_stage", "evidence", "risk", "needs_confirmation"),
    *("success_criteria", "environment", "inferred", "hand_off", "model"),
)


class Scope:
    def __init__(
        self,
        loop: Loop,
        policy: Policy,
        earlier: Callable[[], list[Results]] = list,
        step: StepDecision | None = None,
        **values: Json,
    ) -> None:
        self._loop, self._policy, self._earlier, self._step = loop, policy, earlier, step
        self._values = {"constraints": loop.intent.constraints, **values}
        self._converted: Object = {}

    def holds(self, source: str) -> bool:
        compiled = condition(source)
        return compiled.holds(self._variables(compiled))

    def value(self, source: str) -> Json:
        compiled = condition(source)
        return compiled.value(self._variables(compiled))

    def _variables(self, compiled: Condition) -> Object:
        return {name: self._variable(name, fields) for name, fields in compiled.needs.items()}

    def _variable(self, name: str, named: set[Any]) -> Json:
        if name == "results":
            turns = [*self._earlier(), self._loop.results]
            actions = self._policy.actions if None in named else named
            return {action: _outputs(turns, action) for action in actions}
        if name == COUNTS:
            turns = [*self._earlier(), self._loop.results]
            return {action: sum(len(it.get(action, ())) for it in turns) for action in named}
        if name == "intent":
            fields: Iterable[str] = INTENT_FIELDS if None in named else named
            return {field: to_cel(INTENT_FIELDS[field](self._loop)) for field in fields}
        if name == "step":
            fields = STEP_FIELDS if None in named else named
            return {field: to_cel(getattr(self._step, field)) for field in fields}
        if name not in self._converted:
            self._converted[name] = to_cel(self._values[name])
        return self._converted[name]


def _outputs(turns: list[Results], action: str) -> list[Json]:
    outputs = [result.for_conditions for turn in turns[::-1] for result in turn.get(action, ())]
    return outputs[::-1]
