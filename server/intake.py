"""From an HTTP request to its caller, its body and a shared commit."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from anyio import CapacityLimiter
from fastapi import Request

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import BODY_BYTES, COMMAND_BYTES, QUERIES_A_KEY, WAITING_BYTES
from brainloop.domain.requests import Item
from brainloop.domain.views import Caller, Reply
from brainloop.sdk.coalescer import Coalescer
from brainloop.sdk.operations import Roles
from brainloop.server.batches import job_for, replies_from
from brainloop.server.keys import authenticate, authorize
from brainloop.server.service import Service
from brainloop.store.committer import Job


class Gatherer:
    """Requests that arrive in one turn of the event loop share a commit.

    It commits on the event loop itself: on another thread, each step would wait for the GIL.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._shared = Coalescer(self._commit, COMMAND_BYTES)

    async def submit(self, caller: Caller, items: list[Item]) -> list[Reply]:
        jobs = [job_for(caller, it, self._service.clock) for it in items]
        return replies_from(await self._shared.submit(jobs, sum(len(it.body) for it in items)))

    async def _commit(self, requests: list[list[Job[Reply]]]) -> list[list[Reply | BrainLoopError]]:
        results = iter(self._service.committer.write_all([job for it in requests for job in it]))
        return [[next(results) for _ in jobs] for jobs in requests]


def caller_of(service: Service, request: Request, roles: Roles) -> Caller:
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    caller = authenticate(service.committer, key.strip() if scheme.lower() == "bearer" else "")
    authorize(caller, roles)
    return caller


async def body_of(request: Request, hold: Callable[[int], object] = int) -> bytes:
    body, declared = bytearray(), int(request.headers.get("content-length", 0))
    if declared <= BODY_BYTES:
        async for chunk in request.stream():
            body += chunk
            hold(len(chunk))
            if len(body) > BODY_BYTES:
                break
        else:
            return bytes(body)
    raise BrainLoopError("ERR_TOO_LARGE", f"A request has {BODY_BYTES:,} bytes at most.")


class Load:
    """What a server has in hand. Past a limit it refuses at once, and the client tries again."""

    def __init__(self) -> None:
        self._bytes = 0
        self._queries: Counter[Caller] = Counter()
        self.quick_threads = CapacityLimiter(8)  # for what must never queue behind queries

    async def body(self, request: Request) -> bytes:
        """It counts until the request is released."""
        return await body_of(request, partial(self._hold, request))

    def _hold(self, request: Request, size: int) -> None:
        self._bytes += size
        request.scope["held"] = request.scope.get("held", 0) + size
        if self._bytes > WAITING_BYTES:
            raise BrainLoopError("ERR_UNAVAILABLE", "Requests arrive faster than they are stored.")

    def release(self, request: Request) -> None:
        self._bytes -= request.scope.pop("held", 0)

    @contextmanager
    def query(self, caller: Caller) -> Iterator[None]:
        """So that one key cannot take every thread."""
        if self._queries[caller] >= QUERIES_A_KEY:
            message = f"{caller.name} has {QUERIES_A_KEY} queries under way: wait for one."
            raise BrainLoopError("ERR_TOO_MANY", message)
        self._queries[caller] += 1
        try:
            yield
        finally:
            self._queries -= Counter([caller])
