"""Local periods of time, and sums of intervals."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from brainloop.domain.values import from_ns, to_ns

Interval = tuple[int, int]

# For each period, the SQL for its first moment.
PERIODS = {
    "minute": "toStartOfMinute({moment})",
    "hour": "toStartOfHour({moment})",
    "day": "toStartOfDay({moment})",
    "week": "toDateTime(toMonday({moment}), {zone})",
    "month": "toDateTime(toStartOfMonth({moment}), {zone})",
}


def label(at_ns: int, period: str, zone: ZoneInfo) -> str:
    local = from_ns(at_ns).astimezone(zone)
    if period in ("minute", "hour"):
        return local.isoformat(timespec="minutes")
    return f"{local:%Y-%m}" if period == "month" else f"{local:%Y-%m-%d}"


def split(interval: Interval, period: str, zone: ZoneInfo) -> Iterator[tuple[int, Interval]]:
    """Each part of the interval, with the start of the period that holds it."""
    start, end = interval
    while start < end:
        first, following = _bounds(from_ns(start).astimezone(zone), period)
        yield to_ns(first), (start, min(end, to_ns(following)))
        start = to_ns(following)


def union(intervals: Iterable[Interval]) -> list[Interval]:
    merged: list[Interval] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged


def overlap_ns(interval: Interval, others: list[Interval]) -> int:
    """`others` are in order, and disjoint."""
    start, end = interval
    near = others[max(0, bisect(others, (start,)) - 1) : bisect(others, (end,))]
    return sum(max(0, min(end, it[1]) - max(start, it[0])) for it in near)


def _bounds(local: datetime, period: str) -> tuple[datetime, datetime]:
    minute = local.replace(second=0, microsecond=0)
    if period == "minute":
        return minute, minute.astimezone(UTC) + timedelta(minutes=1)
    if period == "hour":
        hour = minute.replace(minute=0)
        return hour, hour.astimezone(UTC) + timedelta(hours=1)
    # Adding days to a local time keeps the hour, so a day can last 23 or 25 of them.
    day = minute.replace(hour=0, minute=0, fold=0)
    if period == "month":
        return day.replace(day=1), (day.replace(day=28) + timedelta(days=4)).replace(day=1)
    first = day - timedelta(days=day.weekday() if period == "week" else 0)
    return first, first + timedelta(days=7 if period == "week" else 1)
