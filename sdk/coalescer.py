"""Lets the tasks of one event loop share a trip."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from itertools import accumulate, takewhile
from typing import Generic, TypeVar

Request = TypeVar("Request")
Response = TypeVar("Response")

_MOST_SHARING = 500


class Coalescer(Generic[Request, Response]):
    """What is submitted while a trip is under way goes together in the next one."""

    def __init__(
        self, trip: Callable[[list[Request]], Awaitable[Sequence[Response]]], most_bytes: int
    ) -> None:
        self._trip, self._most_bytes = trip, most_bytes
        self._waiting: list[tuple[Request, int, asyncio.Future[Response]]] = []
        self._task: asyncio.Task[None] | None = None

    def submit(self, request: Request, size: int) -> asyncio.Future[Response]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[Response] = loop.create_future()
        self._waiting.append((request, size, future))
        if self._task is None or self._task.done():
            self._task = loop.create_task(self._drain())
        return future

    async def _drain(self) -> None:
        while self._waiting:
            totals = accumulate(size for _, size, _ in self._waiting[:_MOST_SHARING])
            count = len(list(takewhile(lambda total: total <= self._most_bytes, totals))) or 1
            group, self._waiting = self._waiting[:count], self._waiting[count:]
            try:
                responses = await self._trip([request for request, _, _ in group])
                for (_, _, future), response in zip(group, responses, strict=True):
                    if not future.done():
                        future.set_result(response)
            except Exception as error:
                for _, _, future in group:
                    if not future.done():
                        future.set_exception(error)
            await asyncio.sleep(0)  # those who were answered can join the next trip
