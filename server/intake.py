"""From an HTTP request to its caller, its body and a shared commit."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from anyio import CapacityLimiter
from fastapi import Request

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import COMMAND_BYTES, QUERIES_A_KEY, WAITING_BYTES
from brainloop.domain.requests import Item
from brainloop.domain.views import Caller, Reply
from brainloop.sdk.coalescer import Coalescer
from brainloop.sdk.operations import Roles
from brainloop.server.batches import job_for, replies_from
from brainloop.server.keys import authenticate, authorize
from brainloop.server.service import Service, check_body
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


class Load:
    """What a server has in hand. Past a limit it refuses at once, and the client tries again."""

    def __init__(self) -> None:
        self._bytes = 0
        self._queries: Counter[Caller] = Counter()
        self.quick_threads = CapacityLimiter(8)  # for what must never queue behind queries

    async def body(self, request: Request) -> bytes:
        """It counts until the request is released."""
        check_body(int(request.headers.get("content-length", 0)))
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            self._bytes += len(chunk)
            request.scope["held"] = len(body)
            check_body(len(body))
            if self._bytes > WAITING_BYTES:
                message = "Requests arrive faster than they are stored."
                raise BrainLoopError("ERR_UNAVAILABLE", message)
        return bytes(body)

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
