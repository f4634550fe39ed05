"""What a plugin may say to the Harness, and the ways in which it can break those terms."""

from typing import TypeVar

import msgspec
from msgspec import Struct

from brainloop.domain import payloads
from brainloop.domain.commands import Status
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import MIB
from brainloop.domain.values import Json
from brainloop.harness.context import TACTIC_TIMEOUT_MS

T = TypeVar("T")

FILES = {"input.json": "ro", "output.json": "rw", "status.json": "rw"}
SOCKET = "harness.sock"
RESULT_BYTES = 16 * MIB
PRINTED_BYTES = 1 * MIB
QUESTIONS = 100
# The C library's words for running into a wall, which is all that a program shows of it.
_READ_ONLY = b"Read-only file system"
_NO_ROUTE = (b"Network is unreachable", b"Connection refused", b"failure in name resolution")


class Result(Struct):
    """`/status.json`, or with `output` a warm worker's answer."""

    status: Status
    output: Json = None
    error_code: str | None = None
    message: str | None = None
    retryable: bool | None = None
    suggested_action: str | None = None

    @property
    def failed(self) -> bool:
        return self.status in ("FAILED", "TIMEOUT", "UNKNOWN")


class Question(Struct, forbid_unknown_fields=True):
    question: str
    options: list[str]
    default: str | None = None
    timeout_ms: int = TACTIC_TIMEOUT_MS


class Breach(Exception):
    def __init__(self, code: str, what: str) -> None:
        super().__init__(what)
        self.code = code


def parsed(data: bytes, what: str) -> Json:
    try:
        return payloads.parse(data)
    except BrainLoopError:
        raise garbled(f"{what} is not JSON: {data[:80]!r}") from None


def shaped(value: Json, shape: type[T], what: str) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise garbled(f"{what} is not valid: {error}") from None


def exceeded(what: str) -> Breach:
    return Breach("ERR_RESOURCE_EXCEEDED", what)


def garbled(what: str) -> Breach:
    return Breach("ERR_PLUGIN_PROTOCOL", what)


def crash(exit_code: int, printed: bytes, *, offline: bool) -> Breach:
    what = f"ended with exit code {exit_code}"
    if offline and any(words in printed for words in _NO_ROUTE):
        return Breach("ERR_NETWORK_DENIED", what)
    return Breach("ERR_WRITE_DENIED" if _READ_ONLY in printed else "ERR_PLUGIN_CRASHED", what)
