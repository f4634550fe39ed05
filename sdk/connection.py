"""Typed calls over a transport."""

import asyncio
import os
import random
import threading
import time
from collections.abc import Awaitable, Sequence
from functools import cache
from typing import Any, cast

import msgspec
from msgspec import Raw

from brainloop.domain.commands import StatusReport
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import COMMAND_BYTES
from brainloop.domain.payloads import encode
from brainloop.domain.requests import Batch, Item
from brainloop.domain.views import Reply
from brainloop.harness.log import ReportLog
from brainloop.harness.pace import CONCURRENT
from brainloop.sdk.coalescer import Coalescer
from brainloop.sdk.keeper import Keeper
from brainloop.sdk.operations import COMMAND_TYPES, COMMANDS, Operation, T
from brainloop.sdk.transport import Transport

_NAMES = {command.shape: command.name for command in COMMAND_TYPES}
_decoder = cache(msgspec.json.Decoder)
_dice = random.Random()  # os.urandom would give up the GIL for each id
os.register_at_fork(after_in_child=_dice.seed)


def new_id() -> str:
    """In order of time, which keeps the store's index compact."""
    return f"{time.time_ns() // 1_000_000:011x}{_dice.getrandbits(56):014x}"


class Connection:
    def __init__(self, transport: Transport) -> None:
        self.transport, self.pace = transport, transport.pace
        self._shared: tuple[asyncio.AbstractEventLoop, Coalescer[Item, Reply]] | None = None
        self.keeper = Keeper(self)
        self._log: ReportLog | None = None
        self._lock = threading.Lock()

    @property
    def log(self) -> ReportLog:
        """Opened on first use, since most clients run no action."""
        with self._lock:
            self._log = self._log or ReportLog(self.transport.log_path)
            return self._log

    async def ship(self, intent_id: str | None = None) -> int:
        return await self.log.ship(self.send, intent_id)

    async def deliver(self, report: StatusReport, sending: Awaitable[T]) -> T:
        """Awaits the sending of a logged report. If that fails, it is shipped later."""
        try:
            answer = await sending
        except BaseException:
            self.log.postpone(report.id)
            self.keeper.ship_later()
            raise
        self.log.shipped(report.id)
        return answer

    async def close(self) -> None:
        self.keeper.close()
        await self.transport.close()
        with self._lock:
            if self._log:
                self._log.close()
            self._log = None

    async def call(self, operation: Operation[T], request: object = None, **path: str) -> T:
        data = await self.transport.send(operation, encode(request or {}), path)
        return cast(T, _decoder(operation.response).decode(data))

    async def send_all(self, items: Sequence[Item]) -> list[Reply]:
        return await self.call(COMMANDS, Batch(commands=list(items)))

    async def send(self, command: object, intent_id: str | None = None, **options: Any) -> Reply:
        body = encode(command)
        item = Item(type=_NAMES[type(command)], body=Raw(body), intent_id=intent_id, **options)
        if self.pace is CONCURRENT:
            reply = await self._coalescer().submit(item, len(body))
        else:
            [reply] = await self.send_all([item])
        if reply.problem:
            raise BrainLoopError(reply.problem.code, reply.problem.detail)
        return reply

    def _coalescer(self) -> Coalescer[Item, Reply]:
        """Each event loop has its own, since another may have stopped in the middle of a trip."""
        event_loop, shared = asyncio.get_running_loop(), self._shared
        if shared is None or shared[0] is not event_loop:
            shared = self._shared = event_loop, Coalescer(self.send_all, COMMAND_BYTES)
        return shared[1]
