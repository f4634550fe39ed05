"""Bounded value types, and the base classes of everything that is recorded or sent."""

from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import Annotated, Any, ClassVar
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct

from brainloop.domain import limits
from brainloop.domain.errors import BrainLoopError

Json = Any
Object = dict[str, Any]

# "/" is kept for the ids that the Loop makes itself.
Id = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^/\x00-\x1f\x7f]+$(?!\n)")]
Name = Annotated[str, Meta(min_length=1, max_length=256, pattern=r"^[^\x00-\x1f\x7f]+$(?!\n)")]
Label = Annotated[str, Meta(max_length=1024)]
Text = Annotated[str, Meta(min_length=1)]
Nanos = Annotated[int, Meta(ge=0, le=limits.LAST_NS)]
Count = Annotated[int, Meta(ge=0, le=10**12)]
Amount = Annotated[float, Meta(ge=0, le=1e12)]
Seconds = Annotated[float, Meta(gt=0, le=366 * 86_400)]
Moment = Annotated[datetime, Meta(tz=True)]

SECOND = 10**9
MILLISECOND = 10**6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_encode_sorted = msgspec.json.Encoder(order="sorted").encode


class Value(
    Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, gc=False
):
    """Defaults are not stored, so changing a default changes the event format.

    What is frozen and made of JSON is in no cycle, so the collector is spared it (`gc=False`).
    """


class Event(Value, frozen=True, kw_only=True):
    """Anything in the log. Fields named in `content` can be erased; the rest are facts."""

    type: ClassVar[str]
    content: ClassVar[tuple[str, ...]] = ()


def to_ns(moment: datetime) -> int:
    return (moment - _EPOCH) // timedelta(microseconds=1) * 1000


def from_ns(ns: int) -> datetime:
    return _EPOCH + timedelta(microseconds=ns // 1000)


def zone_named(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        message = f"{name!r} is not a time zone. Use a name such as Asia/Shanghai."
        raise BrainLoopError("ERR_INVALID", message) from None


def digest(value: Json) -> str:
    """SHA-256 of compact JSON with sorted keys."""
    return sha256(_encode_sorted(value)).hexdigest()


def check_moments(**moments: datetime | None) -> None:
    for name, moment in moments.items():
        if moment and not 0 <= to_ns(moment) <= limits.LAST_NS:
            raise ValueError(f"`{name}` must lie between 1970 and 2200, not {moment}")


def check_order(start_ns: int | None, end_ns: int | None) -> None:
    if start_ns is not None and end_ns is not None and end_ns < start_ns:
        raise ValueError(f"It ends ({from_ns(end_ns)}) before it starts ({from_ns(start_ns)})")


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
