"""What a connection does in the background: it keeps leases alive, and ships late reports."""

import asyncio
import threading
import time
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Literal

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import BATCH_COMMANDS
from brainloop.domain.requests import Lease, LeaseRequest, LeaseRequests
from brainloop.domain.views import Holder
from brainloop.harness.pace import BLOCKING, finish
from brainloop.sdk.operations import AGENTS, Operation

if TYPE_CHECKING:
    from brainloop.sdk.connection import Connection

LEASES = Operation("leases", "POST", "/v1/leases", LeaseRequests, list[Holder], AGENTS)

_TICK_S = 0.1
_RENEWALS_A_LEASE = 4
_SHIP_EVERY_S = 2


class RunnerLease:
    """One runner's lease on one intent."""

    def __init__(self, keeper: "Keeper", intent_id: str, lease: Lease) -> None:
        self._keeper, self._intent_id, self.terms = keeper, intent_id, lease
        self.held = self.inherited = False
        self.renew_at = 0.0

    def learn(self, holder: Holder) -> None:
        self.held = holder.runner == self.terms.runner
        self.inherited = self.held and (self.inherited or holder.inherited)
        self.renew_at = time.monotonic() + self.terms.seconds / _RENEWALS_A_LEASE
        self._keeper.keep(self)

    def request(self, do: Literal["take", "renew", "release"]) -> LeaseRequest:
        return LeaseRequest(intent_id=self._intent_id, lease=self.terms, do=do)

    async def take(self) -> Holder:
        [holder] = await self._keeper.send([self.request("take")])
        self.learn(holder)
        return holder

    async def release(self) -> None:
        if self._let_go():
            await self._keeper.send([self.request("release")])

    async def abandon(self, *, reachable: bool) -> None:
        """Lets it lapse at once, so that the next runner knows to look for what was left."""
        if self._let_go() and reachable:
            self.terms = Lease(runner=self.terms.runner, seconds=0)
            with suppress(BrainLoopError):
                await self._keeper.send([self.request("renew")])

    def _let_go(self) -> bool:
        held, self.held, self.inherited = self.held, False, False
        self._keeper.keep(self)
        return held


class Keeper:
    """A thread, or at the concurrent pace a task, that lives only while it has work."""

    def __init__(self, connection: "Connection") -> None:
        self._connection, self._lock = connection, threading.Lock()
        self._busy = threading.Lock() if connection.pace is BLOCKING else nullcontext()
        self._held: set[RunnerLease] = set()
        self._ship_at: float | None = None
        self._worker: threading.Thread | asyncio.Task[None] | None = None

    async def send(self, requests: list[LeaseRequest]) -> list[Holder]:
        return await self._connection.call(LEASES, LeaseRequests(leases=requests))

    def keep(self, lease: RunnerLease) -> None:
        with self._lock:
            if lease.held:
                self._held.add(lease)
                self._start()
            else:
                self._held.discard(lease)

    def ship_later(self) -> None:
        with self._lock:
            self._ship_at = time.monotonic() + _SHIP_EVERY_S
            self._start()

    def close(self) -> None:
        """A thread that is asleep is not waited for: it will find nothing to do."""
        with self._busy, self._lock:
            self._held.clear()
            self._ship_at = None
            if isinstance(self._worker, asyncio.Task):
                self._worker.cancel()

    def _start(self) -> None:
        worker = self._worker
        if worker and (
            not worker.done() if isinstance(worker, asyncio.Task) else worker.is_alive()
        ):
            return
        if self._connection.pace is BLOCKING:
            self._worker = threading.Thread(
                target=finish, args=(self._work(),), name="brainloop-keeper", daemon=True
            )
            self._worker.start()
        else:
            self._worker = asyncio.create_task(self._work())

    async def _work(self) -> None:
        while True:
            await self._connection.pace.sleep(_TICK_S)
            with self._busy:
                if not await self._tick():
                    return

    async def _tick(self) -> bool:
        with self._lock:
            if not self._held and self._ship_at is None:
                self._worker = None
                return False
            now = time.monotonic()
            due = [it for it in self._held if it.renew_at <= now][:BATCH_COMMANDS]
        with suppress(BrainLoopError):  # the next tick tries again
            await self._renew(due)
        if self._ship_at is not None and self._ship_at <= now:
            await self._ship()
        return True

    async def _renew(self, due: list[RunnerLease]) -> None:
        asked = [it.renew_at for it in due]
        holders = await self.send([it.request("renew") for it in due]) if due else []
        for lease, renew_at, holder in zip(due, asked, holders, strict=True):
            if lease.held and lease.renew_at == renew_at:  # else its runner has newer word
                lease.learn(holder)

    async def _ship(self) -> None:
        self._ship_at = None
        try:
            await self._connection.ship()
        except BrainLoopError as error:
            if error.code == "ERR_UNAVAILABLE":
                self.ship_later()
