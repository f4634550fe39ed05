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
        it = attempt.contract
        context = ActionContext(
            it.action_id, it.intent_id, it.attempt, it.constraints, None, attempt.ask
        )
        call = partial(self._function, **self.parameters.arguments(it.params, context))
        cpu_ns: list[int] = []
        try:
            # The thread of an async function spends its time on other tasks too.
            output = await attempt.call(call if self._is_async else partial(_timed, call, cpu_ns))
            outcome = Outcome(status=context.level or "SUCCESS", output=output)
        except OutOfTime:
            fate = "and was cancelled" if self._is_async else "and may still be running"
            return attempt.timed_out(fate)
        except Exception as error:
            outcome = Outcome(**status_of(error))
        if cpu_ns:
            outcome.resource_usage = ResourceUsage(cpu_ms=cpu_ns[0] / 1e6)
        return outcome

    def close(self) -> None:
        pass


def _timed(call: Callable[[], Any], cpu_ns: list[int]) -> Any:
    before = time.thread_time_ns()
    try:
        return call()
    finally:
        cpu_ns.append(time.thread_time_ns() - before)
