"""Actions that are plain Python functions."""

import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from brainloop.domain import payloads
from brainloop.domain.commands import Level, ResourceUsage, StatusReport
from brainloop.domain.contracts import Contract
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object
from brainloop.harness.pace import BLOCKING, Pace

Function = TypeVar("Function", bound=Callable[..., Any])


class ActionFailed(Exception):
    """Raise this when the action failed and is known to have had no effect."""

    def __init__(
        self,
        message: str,
        *,
        code: str = "ERR_ACTION_FAILED",
        retryable: bool = True,
        suggested_action: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code, self.retryable, self.suggested_action = code, retryable, suggested_action


@dataclass
class ActionContext:
    """Given to a parameter of this type. `action_id` is the same on every retry."""

    action_id: str
    intent_id: str
    attempt: int
    constraints: Object
    level: Level | None = None

    def reach(self, level: Level) -> None:
        self.level = level


class _Action:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function, self.signature = function, inspect.signature(function)
        self.contexts = [
            name
            for name, parameter in self.signature.parameters.items()
            if "ActionContext" in str(parameter.annotation)
        ]

    def mismatch(self, arguments: Object) -> str | None:
        if arguments.keys() != self.signature.parameters.keys():
            try:
                self.signature.bind(**arguments)
            except TypeError as error:
                return str(error)
        return None


class Harness:
    def __init__(self) -> None:
        self._actions: dict[str, _Action] = {}

    @overload
    def action(self, function: Function, /) -> Function: ...
    @overload
    def action(self, /, *, name: str) -> Callable[[Function], Function]: ...
    def action(self, function: Any = None, /, *, name: str | None = None) -> Any:
        """Registers a function under its own name, or under `name`."""

        def register(function: Function) -> Function:
            self._actions[name or function.__name__] = _Action(function)
            return function

        return register if function is None else register(function)

    async def execute(self, contract: Contract, report_id: str, pace: Pace) -> StatusReport:
        start_ns, cpu_ns = time.time_ns(), time.thread_time_ns()
        outcome = await self._attempt(contract, pace)
        cpu_ms = (time.thread_time_ns() - cpu_ns) / 1e6
        return StatusReport(
            id=report_id,
            action_id=contract.action_id,
            attempt=contract.attempt,
            start_ns=start_ns,
            end_ns=max(start_ns, time.time_ns()),
            # On an event loop, this thread's time is other tasks' too.
            resource_usage=ResourceUsage(cpu_ms=cpu_ms) if pace is BLOCKING else None,
            **outcome,
        )

    async def _attempt(self, contract: Contract, pace: Pace) -> Object:
        action = self._actions.get(contract.action_type)
        if action is None:
            message = f"This Harness has no action {contract.action_type}."
            return _failure(ActionFailed(message, code="ERR_ACTION_MISSING", retryable=False))
        context = ActionContext(
            contract.action_id, contract.intent_id, contract.attempt, contract.constraints
        )
        arguments = contract.params | dict.fromkeys(action.contexts, context)
        if mismatch := action.mismatch(arguments):
            message = f"{contract.action_type}: {mismatch}."
            return _failure(ActionFailed(message, code="ERR_PARAMS_MISMATCH", retryable=False))
        try:
            output = await pace.call(action.function, **arguments)
        except ActionFailed as failure:
            return _failure(failure)
        except Exception as error:
            # It may have got as far as its effect. With `action_id` it can repeat that safely.
            return {
                "status": "UNKNOWN",
                "error_code": type(error).__name__,
                "message": f"{type(error).__name__}: {error}"[:2000],
                "retryable": True if action.contexts else None,
            }
        level = context.level if contract.reached_by(context.level) else None
        return {"status": level or "SUCCESS", "output": _reportable(output)}


def _failure(failure: ActionFailed) -> Object:
    return {
        "status": "FAILED",
        "error_code": failure.code,
        "message": str(failure)[:2000],
        "retryable": failure.retryable,
        "suggested_action": failure.suggested_action,
    }


def _reportable(output: object) -> Json:
    """The effect has happened, so no output may keep its report off the record."""
    try:
        return payloads.cut_if_large(output)
    except BrainLoopError:
        return {"not_json": repr(output)[:2000]}
