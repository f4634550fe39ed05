"""Actions that are plain Python functions, run in the agent's own process."""

import inspect
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from brainloop.domain.commands import Isolation, ResourceUsage
from brainloop.harness.attempt import Attempt, Outcome, OutOfTime
from brainloop.harness.context import ActionContext, status_of
from brainloop.harness.parameters import Parameters


class Function:
    isolation: Isolation = "function"
    writes: tuple[Path, ...] = ()

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function, self.parameters = function, Parameters(function)
        self._is_async = inspect.iscoroutinefunction(function)

    async def run(self, attempt: Attempt) -> Outcome:
        it, outcome, context = attempt.contract, Outcome("SUCCESS"), None
        if self.parameters.contexts:
            context = ActionContext(
                it.action_id, it.intent_id, it.attempt, it.constraints, None, attempt.ask
            )
        arguments = self.parameters.arguments(it.params, context)
        if self._is_async:  # its thread spends time on other tasks too
            call = partial(self._function, **arguments)
        else:
            call = partial(self._timed, arguments, outcome)
        try:
            outcome.output = await attempt.call(call)
        except OutOfTime:
            fate = "and was cancelled" if self._is_async else "and may still be running"
            return attempt.timed_out(fate)
        except Exception as error:
            return Outcome(**status_of(error), resource_usage=outcome.resource_usage)
        if context and context.level:
            outcome.status = context.level
        return outcome

    def close(self) -> None:
        pass

    def _timed(self, arguments: dict[str, Any], outcome: Outcome) -> Any:
        before = time.thread_time_ns()
        try:
            return self._function(**arguments)
        finally:
            outcome.resource_usage = ResourceUsage(cpu_ms=(time.thread_time_ns() - before) / 1e6)
