"""Times as people and programs write them."""

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal

from dateutil import parser

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, from_ns

DateOrder = Literal["dmy", "mdy"] | None

_NUMBER = re.compile(r"\d{9,19}(\.\d+)?")
_DEFAULTS = (datetime(2001, 1, 1), datetime(2002, 3, 3))  # noqa: DTZ001


def parse_time(value: Json, zone: tzinfo, order: DateOrder = None) -> datetime:
    """A time without a zone is read in `zone`. One that can be read in two ways is refused."""
    text = str(value).strip()
    try:
        moment = _from_epoch(text) if _NUMBER.fullmatch(text) else _from_text(text, order)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except (ValueError, ArithmeticError) as error:
        raise BrainLoopError(
            "ERR_INVALID", f"Cannot read the time {text[:80]!r}: {error}."
        ) from None


def _from_epoch(text: str) -> datetime:
    """Seconds, or their thousandths and so on: only one unit gives a year from 1973 to 5138."""
    whole, _, fraction = text.partition(".")
    scale = next(scale for scale in (9, 6, 3, 0) if len(whole) + scale <= 20)
    return from_ns(int(whole + fraction.ljust(scale, "0")[:scale]))


def _from_text(text: str, order: DateOrder) -> datetime:
    if re.match(r"\d{4}-\d\d-\d\d([T ][\d:.,]+(Z|[+-][\d:]+)?)?$", text):
        return datetime.fromisoformat(text)
    # After GMT dateutil reverses or drops an offset, and JavaScript adds the zone's name.
    text = re.sub(r"(?:UTC|GMT) ?([+-][\d:]+)( \(.*\))?", r" \1", text)
    year_first = re.match(r"\d{4}", text)
    day_first = [False] if year_first else [order == "dmy"] if order else [False, True]
    readings = [
        [
            parser.parse(text, default=default, dayfirst=first, tzinfos=_zone)
            for default in _DEFAULTS
        ]
        for first in day_first
    ]
    if readings[0][0] != readings[0][1]:
        raise ValueError("it lacks the year, month or day")
    if readings[0] != readings[-1]:
        raise ValueError("day and month could be either way round; give --date-order dmy or mdy")
    return readings[0][0]


def _zone(name: str | None, offset_s: int | None) -> tzinfo | None:
    if offset_s is None and name:
        raise ValueError(f"{name} names more than one zone; write an offset such as +08:00")
    return None if offset_s is None else timezone(timedelta(seconds=offset_s))
