"""Times as people and programs write them. What can be read in two ways is refused."""

import re
import unicodedata
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from typing import Literal

from dateutil import parser

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, from_ns

DateOrder = Literal["dmy", "mdy"] | None

_NUMBER = re.compile(r"\d{9,19}(\.\d+)?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ](?!24)[\d:.,]+(Z|[+-][\d:]+)?)?")
_TIME_OF_DAY = re.compile(r"\d(:\d|T\d| ?[AP]\.?M)")
_END_OF_DAY = re.compile(r"(?<=[T ])24:00(:00)?(?![\d:.])")
_LONGEST = 100  # characters
# What the text leaves out comes from a default, so it differs between the two.
_DEFAULTS = (datetime(2001, 1, 1), datetime(2002, 3, 3))  # noqa: DTZ001


class _UnclearOrder(ValueError):
    pass


def parse_time(value: Json, zone: tzinfo, order: DateOrder = None) -> datetime:
    """A time in an imported file. One without a zone is read in `zone`."""
    text = str(value).strip()
    try:
        moment = _as_written(text, order)
        return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)
    except _UnclearOrder as error:
        raise _unreadable(text, f"{error}; give --date-order dmy or mdy") from None
    except (ValueError, ArithmeticError) as error:
        raise _unreadable(text, error) from None


def typed_time(text: str, zone: tzinfo) -> datetime:
    """A time that a person typed and can mend, so the hour of a clock change is refused too."""
    try:
        moment = _as_written(text.strip(), None)
        moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
        if has_time_of_day(text) and moment.utcoffset() != moment.replace(fold=1).utcoffset():
            raise ValueError(f"the clocks change then in {zone}; add an offset, as in {moment}")
        return moment.astimezone(UTC)
    except _UnclearOrder as error:
        raise _unreadable(text, f"{error}; write it as 2026-11-18 or 18 Nov 2026") from None
    except (ValueError, ArithmeticError) as error:
        raise _unreadable(text, error) from None


def typed_month(text: str) -> date | None:
    """Its first day, if the text is a year and a month and no more."""
    try:
        one, other = _readings(re.sub(r"\W+", "/", _plain(text)).strip("/"))
    except (ValueError, ArithmeticError):
        return None
    return one.date() if one != other and one == other.replace(day=1) else None


def has_time_of_day(text: str) -> bool:
    return bool(_TIME_OF_DAY.search(_plain(text)))


def _as_written(text: str, order: DateOrder) -> datetime:
    if _NUMBER.fullmatch(text):
        return _from_epoch(text)
    if _ISO.fullmatch(text):
        return datetime.fromisoformat(text)
    text, days_on = _END_OF_DAY.subn("00:00", _plain(text))
    year_first = re.match(r"\d{4}", text)
    moment, other = _readings(text, dayfirst=order == "dmy" and not year_first)
    if moment != other:
        raise ValueError("it lacks the year, month or day")
    if not (order or year_first):
        if moment != _readings(text, dayfirst=True)[0]:
            raise _UnclearOrder("day and month could be either way round")
        if re.match(r"\d\d([-/.]\d\d){2}\b", text) and moment != _readings(text, yearfirst=True)[0]:
            raise _UnclearOrder("the year could be first or last")
    return moment + timedelta(days_on)


def _from_epoch(text: str) -> datetime:
    """Seconds, or their thousandths and so on: only one unit gives a year from 1973 to 5138."""
    whole, _, fraction = text.partition(".")
    scale = next(scale for scale in (9, 6, 3, 0) if len(whole) + scale <= 20)
    return from_ns(int(whole + fraction.ljust(scale, "0")[:scale]))


def _plain(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).upper().translate(str.maketrans("年月日", "-- "))
    # After GMT dateutil reverses or drops an offset, and JavaScript adds the zone's name.
    return re.sub(r"(?:UTC|GMT) ?([+-][\d:]+)( \(.*\))?", r" \1", text).strip()


def _readings(text: str, dayfirst: bool = False, yearfirst: bool = False) -> list[datetime]:
    if len(text) > _LONGEST:
        raise ValueError("it is too long to be one")
    try:
        return [
            parser.parse(text, default=it, dayfirst=dayfirst, yearfirst=yearfirst, tzinfos=_zone)
            for it in _DEFAULTS
        ]
    except parser.ParserError as error:  # its own message repeats the text
        raise ValueError(error.__cause__ or "it is not a date such as 2026-11-18 14:00") from None


def _zone(name: str | None, offset_s: int | None) -> tzinfo | None:
    if offset_s is None and name:
        raise ValueError(f"{name} names more than one zone; write an offset such as +08:00")
    return None if offset_s is None else timezone(timedelta(seconds=offset_s))


def _unreadable(text: str, cause: object) -> BrainLoopError:
    return BrainLoopError("ERR_INVALID", f"Cannot read the time {text[:80]!r}: {cause}.")
