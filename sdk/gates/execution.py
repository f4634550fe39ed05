"""Runs a framework's tool as the Harness runs a function: the same limits, the same report."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, cast

from brainloop.domain import payloads
from brainloop.domain.commands import Isolation, StatusReport, TacticalRequest
from brainloop.domain.contracts import Contract
from brainloop.domain.values import Json, Object
from brainloop.harness.attempt import Attempt, Outcome, OutOfTime
from brainloop.harness.context import status_of
from brainloop.harness.executor import Harness
from brainloop.harness.log import ReportLog
from brainloop.harness.pace import Pace, finish
from brainloop.sdk.connection import new_id

PAUSED = "ERR_TOOL_PAUSED"


@dataclass(frozen=True)
class Tool:
    """How a framework runs one call, and how to understand what comes of it."""

    invoke: Callable[[Object], Coroutine[Any, Any, Any]]  # given the params
    # Of a result: the output that rules will see, and the failure that it tells of, if any.
    read: Callable[[Any], tuple[Json, str | Exception | None]] = lambda result: (result, None)
    pauses: tuple[type[BaseException], ...] = ()  # raised to be called again later


@dataclass
class Execution:
    """One attempt. It is the Harness's link, and keeps for the framework what the tool gave."""

    tool: Tool
    params: Object
    pace: Pace
    log: ReportLog
    send: Callable[[StatusReport], Awaitable[object]]
    returned: bool = False
    result: Any = None
    error: BaseException | None = None

    async def run(self, contract: Contract) -> StatusReport:
        return await _harness_of(contract.action_type).execute(contract, self)

    def new_id(self) -> str:
        return new_id()

    def approves(self, contract: Contract) -> bool:
        return True  # the gate has just claimed it

    async def ask(self, request: TacticalRequest) -> str | None:
        return request.default

    async def progress(self, report: StatusReport) -> None:
        await self.send(report)


class _ToolExecutor:
    isolation: Isolation = "function"
    writes: tuple[Path, ...] = ()

    async def run(self, attempt: Attempt) -> Outcome:
        outcome = await _invoke(attempt, cast(Execution, attempt.link))
        if outcome.status == "UNKNOWN" and attempt.contract.effect == "read":
            outcome.status = "FAILED"  # there is no effect to be in doubt about
        return outcome

    def close(self) -> None:
        pass


async def _invoke(attempt: Attempt, it: Execution) -> Outcome:
    invoke = partial(it.tool.invoke, it.params)
    if attempt.is_concurrent and "timeout_s" in attempt.contract.constraints:
        invoke = partial(_apart, invoke)
    attempt.outcome_of = partial(_outcome_of, it.tool)
    try:
        it.result = await attempt.call(
            invoke if attempt.is_concurrent else lambda: finish(invoke())
        )
    except OutOfTime:
        return attempt.timed_out("and may have had its effect")
    except BaseException as error:  # a cancellation too: the gate raises it once it has reported
        it.error = error
        if isinstance(error, it.tool.pauses):
            return Outcome("FAILED", error_code=PAUSED)
        return Outcome(**status_of(cast(Exception, error)))
    it.returned = True
    return _outcome_of(it.tool, it.result)


async def _apart(invoke: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    """Does not wait for a cancel to take: Pydantic AI holds one back until its thread returns."""
    task = asyncio.create_task(invoke())
    try:
        return await asyncio.shield(task)
    finally:
        task.cancel()


def _outcome_of(tool: Tool, result: Any) -> Outcome:
    output, failure = tool.read(result)
    if failure is None:
        return Outcome("SUCCESS", output=payloads.parse_or_keep(output))
    if isinstance(failure, Exception):
        return Outcome(**status_of(failure))
    return Outcome("UNKNOWN", error_code="ERR_TOOL_FAILED", message=failure)


@lru_cache(1024)
def _harness_of(action_type: str) -> Harness:
    """All gates of a process share it, so that `max_concurrency` counts all their calls."""
    harness = Harness()
    harness.add(action_type, _ToolExecutor())
    return harness
