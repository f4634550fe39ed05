"""One attempt at a contract: its deadline, its line to the Loop, and how it came out."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import CoroutineType
from typing import Any, Protocol, TypeVar, runtime_checkable

import msgspec

from brainloop.domain.commands import (
    Isolation,
    Level,
    ResourceUsage,
    StatusReport,
    TacticalRequest,
)
from brainloop.domain.contracts import DEFAULT_TIMEOUT_S, Contract
from brainloop.domain.errors import BrainLoopError
from brainloop.harness import threads
from brainloop.harness.log import ReportLog
from brainloop.harness.pace import BLOCKING, Pace, finish
from brainloop.harness.protocol import Result

T = TypeVar("T")


class Link(Protocol):
    """What a Harness needs of whoever holds the contract."""

    @property
    def pace(self) -> Pace: ...

    @property
    def log(self) -> ReportLog | None: ...

    def new_id(self) -> str: ...

    def approves(self, contract: Contract) -> bool:
        """Whether the Loop gave this holder this very contract."""

    async def ask(self, request: TacticalRequest) -> str | None:
        """A listed option, or the default on silence."""

    async def progress(self, report: StatusReport) -> None:
        """Sends a level below the required one, or the result of a call that was late."""


class Outcome(Result):
    """A result, with what the Harness has seen for itself."""

    resource_usage: ResourceUsage | None = None
    verified: bool | None = None


class OutOfTime(Exception):
    pass


class Attempt:
    def __init__(self, contract: Contract, link: Link) -> None:
        self.contract, self.link = contract, link
        self.start_ns = time.time_ns()
        self._started = time.monotonic()
        self.may_ask, self.asked = True, False
        self.late_call: Future[Any] | None = None  # left on its thread by a timeout or a cancel
        self.outcome_of: Callable[[Any], Outcome] | None = None  # reads what such a call returns
        self._event_loop = None if link.pace is BLOCKING else asyncio.get_running_loop()
        self._thread = threading.get_ident()

    @property
    def is_concurrent(self) -> bool:
        return self._event_loop is not None

    @property
    def timeout_s(self) -> float:
        return float(self.contract.constraints.get("timeout_s", DEFAULT_TIMEOUT_S))

    @property
    def left_s(self) -> float:
        return self._started + self.timeout_s - time.monotonic()

    def timed_out(self, fate: str) -> Outcome:
        message = f"{self.contract.action_type} did not end within {self.timeout_s:g} s, {fate}."
        return Outcome(status="TIMEOUT", error_code="TIMEOUT", message=message)

    async def call(self, function: Callable[[], Any], *, grace_s: float = 0) -> Any:
        """Calls a user's function, plain or async. Raises OutOfTime if `timeout_s` passes."""
        seconds = self.left_s + grace_s if "timeout_s" in self.contract.constraints else None
        if self._event_loop is None:
            if seconds is None:
                return _blocking(function, None)
            return await self.aside(partial(_blocking, function, seconds), seconds)
        if inspect.iscoroutinefunction(function):
            return await _within(function(), seconds)
        result = await self.aside(function, seconds)
        left_s = None if seconds is None else self.left_s + grace_s
        return await _within(result, left_s) if inspect.isawaitable(result) else result

    async def aside(self, function: Callable[[], T], seconds: float | None = None) -> T:
        """On a helper thread, which is left to run on if it is late."""
        future = threads.start(function)
        self.late_call = future
        if not await self.link.pace.wait(future, seconds):
            raise OutOfTime
        self.late_call = None
        return future.result()

    def ask(
        self, question: str, options: Sequence[str], default: str | None, timeout_ms: int
    ) -> str | None:
        """Blocks. Raises ValueError for a question that could not be recorded."""
        if self._event_loop and threading.get_ident() == self._thread:
            raise RuntimeError("An async function asks with `await context.ask_async(...)`.")
        fields = {
            "id": self.link.new_id(),
            "action_id": self.contract.action_id,
            "question": question,
            "options": options,
            "default": default,
            "timeout_ms": min(timeout_ms, max(1, int(self.left_s * 1000))),
        }
        request, self.asked = msgspec.convert(fields, TacticalRequest), True
        if not self.may_ask or self.left_s <= 0:
            return default
        try:
            return self.wait_for(self.link.ask(request))
        except BrainLoopError:
            return default

    async def announce(self, level: Level) -> None:
        contract = self.contract
        report = StatusReport(
            id=self.link.new_id(),
            action_id=contract.action_id,
            attempt=contract.attempt,
            status=level,
        )
        with suppress(BrainLoopError):  # the last report says all that matters
            await self.link.progress(report)

    def wait_for(self, coroutine: Coroutine[Any, Any, T], seconds: float | None = None) -> T:
        """Uses the link from a helper thread."""
        if self._event_loop is None:
            return finish(coroutine)
        if self._event_loop.is_closed():
            coroutine.close()  # or Python would warn that it was never awaited
            raise RuntimeError("Its event loop has ended.")
        return asyncio.run_coroutine_threadsafe(coroutine, self._event_loop).result(seconds)


@runtime_checkable
class Executor(Protocol):
    """One way to run an action."""

    @property
    def isolation(self) -> Isolation: ...

    @property
    def writes(self) -> tuple[Path, ...]:
        """The folders that it is known to write to."""

    async def run(self, attempt: Attempt) -> Outcome:
        """Raises ActionFailed if it refuses to start."""

    def close(self) -> None:
        """Stops what is kept warm. Calls under way end as they would have."""


def _blocking(function: Callable[[], Any], seconds: float | None) -> Any:
    result = function()
    return asyncio.run(_within(result, seconds)) if type(result) is CoroutineType else result


async def _within(awaitable: Awaitable[T], seconds: float | None) -> T:
    if seconds is None:
        return await awaitable
    try:
        async with asyncio.timeout(seconds) as timeout:
            return await awaitable
    except TimeoutError:
        if timeout.expired():  # and not the function's own error
            raise OutOfTime from None
        raise
