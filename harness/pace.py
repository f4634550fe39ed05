"""Blocking or concurrent: the one difference between the sync and async interfaces.

Shared logic is written once, as coroutines. At the blocking pace they never suspend, so `finish`
can run them without an event loop.
"""

import asyncio
import inspect
import time
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar, cast

T = TypeVar("T")


class Pace(Protocol):
    async def sleep(self, seconds: float) -> None: ...

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Calls a user's function, plain or async."""


class _Blocking:
    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return asyncio.run(result) if inspect.iscoroutine(result) else result


class _Concurrent:
    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if inspect.iscoroutinefunction(function):
            return await function(*args, **kwargs)
        result = await asyncio.to_thread(function, *args, **kwargs)
        return await result if inspect.isawaitable(result) else result


BLOCKING: Pace = _Blocking()
CONCURRENT: Pace = _Concurrent()


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as done:
        return cast(T, done.value)
    raise RuntimeError("A blocking call tried to wait on an event loop")
