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
        it, context = attempt.contract, None
        if self.parameters.contexts:
            context = ActionContext(
                it.action_id, it.intent_id, it.attempt, it.constraints, None, attempt.ask
            )
        call = partial(self._function, **self.parameters.arguments(it.params, context))
        usage = None

        def timed() -> Any:
            nonlocal usage
            before_ns = time.thread_time_ns()
            try:
                return call()
            finally:
                usage = ResourceUsage(cpu_ms=(time.thread_time_ns() - before_ns) / 1e6)

        def outcome_of(output: Any) -> Outcome:
            level = context.level if context else None
            return Outcome(level or "SUCCESS", output, resource_usage=usage)

        attempt.outcome_of = outcome_of
        try:
            # An async function's thread spends time on other tasks too, so it is not timed.
            return outcome_of(await attempt.call(call if self._is_async else timed))
        except OutOfTime:
            fate = "and was cancelled" if self._is_async else "and may still be running"
            return attempt.timed_out(fate)
        except Exception as error:
            return Outcome(**status_of(error), resource_usage=usage)

    def close(self) -> None:
        pass
