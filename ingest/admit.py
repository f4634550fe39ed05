"""Bytes to a checked value. Commands are masked here, so the Loop rules on what is stored."""

import re
from functools import cache
from typing import Any, TypeVar, cast

import msgspec

from brainloop.domain import limits, payloads
from brainloop.domain.commands import Run
from brainloop.domain.errors import BrainLoopError

T = TypeVar("T")

_decoder = cache(msgspec.json.Decoder)


def decode(data: bytes, shape: type[T]) -> T:
    decoder: Any = _decoder(cast(Any, shape))
    try:
        try:
            return cast(T, decoder.decode(data))
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return cast(T, decoder.decode(payloads.encode(payloads.parse(data))))
    except msgspec.ValidationError as error:
        raise invalid(shape, error) from None


def admit(data: bytes, shape: type[T]) -> T:
    _check_size(len(data), limits.BODY_BYTES if shape is Run else limits.COMMAND_BYTES)
    command = decode(payloads.masked(data), shape)
    if isinstance(command, Run) and len(data) > limits.COMMAND_BYTES:
        for part in (command.intent, command.verdict, *command.spans):
            _check_size(len(payloads.encode(part)), limits.COMMAND_BYTES)
    return command


def invalid(shape: type, error: msgspec.ValidationError) -> BrainLoopError:
    reason, _, path = str(error).partition(" - at `$")
    if "matching regex '^[^" in reason:
        reason = "It holds a control character, or is an id that holds '/'"
    field = path.strip(".`")
    what = f"`{field}`" if field else "The" + re.sub("([A-Z])", r" \1", shape.__name__).lower()
    return BrainLoopError("ERR_INVALID", f"{what} is not valid. {reason[:500]}.")


def _check_size(size: int, most: int) -> None:
    if size > most:
        raise BrainLoopError("ERR_TOO_LARGE", f"It has {size:,} bytes, and the limit is {most:,}.")
