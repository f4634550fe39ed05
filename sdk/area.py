"""The clients are made of areas. Each has its methods once, async, and their blocking twins."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from brainloop.harness.pace import finish
from brainloop.sdk.connection import Connection

P = ParamSpec("P")
T = TypeVar("T")


class AsyncArea:
    connection: Connection


class Area:
    core: AsyncArea


def blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Area, P], T]:
    @wraps(method)
    def twin(self: Area, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self.core, *args, **kwargs))

    return twin
