"""Blocking or concurrent: the one difference between the sync and async interfaces.

Shared logic is written once, as coroutines. At the blocking pace they never suspend, so `finish`
can run them without an event loop.
"""

import asyncio
import inspect
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Protocol, TypeVar, cast

from brainloop.harness import threads

T = TypeVar("T")


class Pace(Protocol):
    async def sleep(self, seconds: float) -> None: ...

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls a user's function, plain or async."""

    async def wait(self, future: Future[Any], seconds: float | None) -> bool:
        """Whether it was done in time."""

    async def within(self, seconds: float, function: Callable[..., Any], /, *args: Any) -> Any:
        """Like `call`, but raises TimeoutError when late. A plain function is left to run on."""


class _Blocking:
    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    async def wait(self, future: Future[Any], seconds: float | None) -> bool:
        with suppress(TimeoutError):
            future.exception(seconds)
        return future.done()

    async def within(self, seconds: float, function: Callable[..., Any], /, *args: Any) -> Any:
        return threads.start(lambda: finish(self.call(function, *args))).result(seconds)


class _Concurrent:
    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await asyncio.wrap_future(threads.start(lambda: function(*args, **kwargs)))
        return await result if inspect.isawaitable(result) else result

    async def wait(self, future: Future[Any], seconds: float | None) -> bool:
        event_loop, done = asyncio.get_running_loop(), asyncio.Event()

        def wake(_: object) -> None:
            with suppress(RuntimeError):  # the event loop is closed
                event_loop.call_soon_threadsafe(done.set)

        future.add_done_callback(wake)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await done.wait()
        return future.done()

    async def within(self, seconds: float, function: Callable[..., Any], /, *args: Any) -> Any:
        return await asyncio.wait_for(self.call(function, *args), seconds)


BLOCKING: Pace = _Blocking()
CONCURRENT: Pace = _Concurrent()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    raise RuntimeError("A blocking call tried to wait on an event loop")
