"""Typed calls over a transport."""

import os
import time
from collections.abc import Sequence
from functools import cache
from typing import Any, cast

import msgspec
from msgspec import Raw

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.payloads import encode
from brainloop.domain.requests import Batch, Item
from brainloop.domain.views import Reply
from brainloop.sdk.operations import COMMAND_TYPES, COMMANDS, Operation, T
from brainloop.sdk.transport import Transport

_NAMES = {command.shape: command.name for command in COMMAND_TYPES}
_decoder = cache(msgspec.json.Decoder)


def new_id() -> str:
    """In order of time, which keeps the store's index compact."""
    return f"{time.time_ns() // 1_000_000:011x}{os.urandom(7).hex()}"


def item(command: object, intent_id: str | None = None, **options: Any) -> Item:
    return Item(
        type=_NAMES[type(command)], body=Raw(encode(command)), intent_id=intent_id, **options
    )


class Connection:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport

    def call(self, operation: Operation[T], request: object = None, **path: str) -> T:
        data = self.transport.send(operation, encode(request or {}), path)
        return cast(T, _decoder(operation.response).decode(data))

    def send_all(self, items: Sequence[Item]) -> list[Reply]:
        return self.call(COMMANDS, Batch(commands=list(items)))

    def send(self, command: object, intent_id: str | None = None, **options: Any) -> Reply:
        [reply] = self.send_all([item(command, intent_id, **options)])
        if reply.problem:
            raise BrainLoopError(reply.problem.code, reply.problem.detail)
        return reply
