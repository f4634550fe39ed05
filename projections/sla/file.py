"""Reads an SLA's text. A mistake is named by file and line."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any
from zoneinfo import ZoneInfo, available_timezones

import msgspec
from msgspec import Meta, field
from ruamel.yaml.nodes import MappingNode

from brainloop.domain import limits, yaml_file
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.policy_lint import suggestion
from brainloop.domain.sla import WEEKDAYS, Hours, Objective, Sla, Window
from brainloop.domain.times import has_time_of_day, typed_time
from brainloop.domain.values import Count, Label, Name, Value, check_moments, to_ns
from brainloop.projections.sla.measures import MEASURES

_Amount = Annotated[float, Meta(ge=0, le=1e9)]
_DAY = timedelta(days=1)


class _Hours(Value, frozen=True, kw_only=True):
    days: list[str] | str = "mon-sun"
    start: str = field(name="from", default="00:00")
    to: str = "24:00"


class _Window(Value, frozen=True, kw_only=True):
    start: str = field(name="from")
    to: str
    reason: Label = ""


class _Objective(Value, frozen=True, kw_only=True):
    kpi: str
    at_least: str | float | None = None
    at_most: str | float | None = None
    at_most_minutes: _Amount | None = None
    within_s: _Amount | None = None
    k: Annotated[int, Meta(ge=1, le=100)] | None = None
    action: Name | None = None
    min_verified: Count | None = None


class _File(Value, frozen=True, kw_only=True):
    name: Name
    customer: Name | None = None
    agent: Name | None = None
    tags: Annotated[dict[Name, Label], Meta(max_length=limits.TAGS)] = {}
    timezone: str = "UTC"
    service_hours: _Hours | Annotated[list[_Hours], Meta(max_length=50)] | None = None
    maintenance: Annotated[list[_Window], Meta(max_length=limits.SLA_WINDOWS)] | None = None
    objectives: Annotated[list[_Objective], Meta(min_length=1, max_length=limits.SLA_OBJECTIVES)]


# For each kind of objective: the keys that it needs, and those that it can have besides.
_KEYS = {
    "latency": ({"within_s"}, {"at_least", "action"}),
    "downtime": ({"at_most_minutes"}, set()),
    "pass_k": ({"k", "at_least"}, {"min_verified"}),
    "rate": (set(), {"action", "min_verified"}),
}


class _Mistake(Exception):
    def __init__(self, path: yaml_file.Path, message: str) -> None:
        self.path, self.message = path, message


@lru_cache(maxsize=64)
def parse_sla(text: str, file: str = "sla") -> Sla:
    if len(text.encode(errors="replace")) > limits.SLA_BYTES:
        raise BrainLoopError("ERR_TOO_LARGE", f"{file} is over {limits.SLA_BYTES:,} bytes.")
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a contract
    root, data = yaml_file.load(text, file, "ERR_INVALID", "an SLA")
    for key, tags in root.value:
        if key.value == "tags" and isinstance(tags, MappingNode):  # `007` and `true` are text here
            data["tags"] = {str(name.value): it.value for name, it in tags.value}
    try:
        return _terms(_shaped(data))
    except _Mistake as it:
        line = yaml_file.line_of(root, it.path)
        raise BrainLoopError("ERR_INVALID", f"{file}:{line}: {it.message}") from None


def _shaped(data: Any) -> _File:
    try:
        return msgspec.convert(data, _File, strict=False)
    except msgspec.ValidationError as error:
        message, path = yaml_file.split(error)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.S):
        hint = suggestion(unknown[1].lower(), known := yaml_file.known_keys(_File))
        hint = " Keys are in lower case." if unknown[1].lower() in known - {unknown[1]} else hint
        raise _Mistake((*path, unknown[1]), f"unknown key {unknown[1]!r}.{hint}")
    where = ".".join(part for part in path if isinstance(part, str))
    raise _Mistake(path, f"{where or 'the SLA'}: {message}")


@contextmanager
def _at(*path: str | int) -> Iterator[None]:
    try:
        yield
    except (ValueError, OverflowError) as error:
        raise _Mistake(path, str(error)) from None
    except BrainLoopError as error:
        raise _Mistake(path, error.message) from None


def _terms(given: _File) -> Sla:
    with _at("timezone"):
        zone = _zone(given.timezone)
    hours, windows, objectives = [], [], []
    shifts = given.service_hours or []
    for n, shift in enumerate(shifts if isinstance(shifts, list) else [shifts]):
        with _at("service_hours", n):
            hours.append(_hours(shift))
    for n, window in enumerate(given.maintenance or ()):
        with _at("maintenance", n):
            windows.append(_window(window, zone))
    for n, objective in enumerate(given.objectives):
        with _at("objectives", n):
            objectives.append(_objective(objective))
    return Sla(
        name=given.name,
        customer=given.customer,
        agent=given.agent,
        tags=given.tags,
        timezone=zone.key,
        service_hours=tuple(hours),
        maintenance=tuple(windows),
        objectives=tuple(objectives),
    )


def _zone(name: str) -> ZoneInfo:
    known = {it.lower(): it for it in available_timezones() - {"localtime"}}
    if (key := name.strip().lower().replace(" ", "_")) not in known:
        hint = suggestion(name, known.values()) or " Use a name such as Asia/Shanghai."
        raise ValueError(f"{name!r} is not a time zone.{hint}")
    return ZoneInfo(known[key])


def _hours(given: _Hours) -> Hours:
    days: set[int] = set()
    for part in given.days.split(",") if isinstance(given.days, str) else given.days:
        ends = [_weekday(it) for it in re.split("[-–]", part, maxsplit=1)]
        days.update((ends[0] + n) % 7 for n in range((ends[-1] - ends[0]) % 7 + 1))
    opens, closes = _time_of_day(given.start), _time_of_day(given.to)
    if not days or opens in (closes, _DAY):
        raise ValueError("these service hours are empty. A whole day is from 00:00 to 24:00.")
    return Hours(tuple(sorted(days)), opens, closes if closes > opens else closes + _DAY)


def _weekday(text: str) -> int:
    found = [n for n, day in enumerate(WEEKDAYS) if day.startswith(text.strip(" .").lower())]
    if len(found) != 1:
        raise ValueError(f"{text!r} is not a day of the week. Write mon, tue and so on.")
    return found[0]


def _time_of_day(text: str) -> timedelta:
    found = re.fullmatch(r"(\d\d?):([0-5]\d)(?::([0-5]\d))? ?(am|pm)?", _plain(text))
    if found:
        hour, minute, second = (int(it or 0) for it in found.groups()[:3])
        by_halves = found[4] and hour <= 12
        hour = hour % 12 + 12 * (found[4] == "pm") if by_halves else hour
        if (after := timedelta(hours=hour, minutes=minute, seconds=second)) <= _DAY:
            return after
    raise ValueError(f"{text!r} is not a time of day. Write it as 16:00.")


def _window(given: _Window, zone: ZoneInfo) -> Window:
    start, end = typed_time(given.start, zone), typed_time(given.to, zone)
    if not has_time_of_day(given.to):
        raise ValueError(f"`to: {given.to}` could be that day's start or end. Add 00:00 or 24:00.")
    check_moments(**{"from": start, "to": end})
    if to_ns(end) <= to_ns(start):
        raise ValueError(f"maintenance must end after it starts ({given.start}), not {given.to}.")
    return Window(to_ns(start), to_ns(end), given.reason)


def _objective(given: _Objective) -> Objective:
    name = _plain(given.kpi)
    if not (measure := MEASURES.get(name)):
        if name.endswith("_s"):
            hint = " For a percentile write {kpi: latency, within_s: 8, at_least: 95%}."
        else:
            hint = suggestion(name, MEASURES)
        raise ValueError(f"no objective is set on {name!r}.{hint} Use: {', '.join(MEASURES)}.")
    side = "at_least" if measure.at_least else "at_most"
    needed, optional = _KEYS[measure.kind]
    needed = needed or {side}
    keys = {key for key, it in msgspec.structs.asdict(given).items() if it is not None} - {"kpi"}
    if extra := sorted(keys - needed - optional):
        raise ValueError(f"{name} does not take `{extra[0]}`. It needs {_listed(needed)}.")
    if needed - keys:
        raise ValueError(f"{name} needs {_listed(needed - keys)}.")
    if given.at_most_minutes is not None:
        limit = Fraction(str(given.at_most_minutes)) * 60
    else:
        limit = _share(getattr(given, side), side) if side in keys else Fraction(1)
    return Objective(
        kpi=name,
        limit=limit,
        at_least=measure.at_least,
        within_s=given.within_s,
        k=given.k,
        action=given.action,
        min_verified=given.min_verified or 0,
    )


def _share(given: str | float, side: str) -> Fraction:
    written = _plain(given) if isinstance(given, str) else f"{given:.12f}".rstrip("0").rstrip(".")
    if not (found := re.fullmatch(r"(\d{0,3}[.,]?\d{1,12}) ?(%)?", written)):
        raise ValueError(f"`{side}` must be a percentage such as 99.5%, not {given!r}.")
    number = Fraction(found[1].replace(",", "."))
    if number > 100:
        raise ValueError(f"`{side}` cannot be over 100%, as {written} is.")
    if found[2] or number > 1:
        return number / 100
    # Nobody promises to be right at least 0.99% of the time.
    if number == 0 or (side == "at_least" and number >= Fraction(1, 2)):
        return number
    raise ValueError(
        f"`{side}: {written}` is unclear. Write {written}% or {float(number * 100):g}%."
    )


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def _listed(keys: set[str]) -> str:
    return " and ".join(f"`{key}`" for key in sorted(keys))
