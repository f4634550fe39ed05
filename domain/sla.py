"""An SLA's terms, the time that they cover, and when an objective is met."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from fractions import Fraction
from itertools import pairwise
from math import ceil
from typing import Literal
from zoneinfo import ZoneInfo

from msgspec import Struct

from brainloop.domain.values import from_ns, to_ns

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")

Outcome = Literal["Met", "Missed", "Not enough evidence", "No data"]
Exclusion = Literal["Outside service hours", "Maintenance"]


class Objective(Struct, frozen=True, kw_only=True):
    kpi: str
    limit: Fraction  # a share, or for downtime seconds
    at_least: bool
    within_s: float | None = None
    k: int | None = None
    action: str | None = None
    min_verified: int = 0

    @property
    def allowed_share(self) -> Fraction:
        return 1 - self.limit if self.at_least else self.limit


class Hours(Struct, frozen=True):
    days: tuple[int, ...]  # Monday is 0
    opens: timedelta  # after local midnight
    closes: timedelta  # more than a day, for a shift that ends on the next


class Window(Struct, frozen=True):
    start_ns: int
    end_ns: int
    reason: str


class Sla(Struct, frozen=True, kw_only=True):
    name: str
    customer: str | None
    agent: str | None
    tags: dict[str, str]
    timezone: str
    service_hours: tuple[Hours, ...]  # none: always
    maintenance: tuple[Window, ...]
    objectives: tuple[Objective, ...]

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    def moment_ns(self, day: date, after: timedelta = timedelta()) -> int:
        """By the clock on the wall, so a day can last 23 or 25 hours."""
        return to_ns(datetime.combine(day, time(), self.zone) + after)

    def day_of(self, at_ns: int) -> date:
        return from_ns(at_ns).astimezone(self.zone).date()


class Segment(Struct, frozen=True):
    """A stretch of one local day that is either counted or excluded as a whole."""

    start_ns: int
    end_ns: int
    day: date
    excluded: Exclusion | None


class Counts(Struct, frozen=True):
    """Exact, so that no rounding decides an objective. For downtime they are seconds."""

    good: Fraction = Fraction()
    total: Fraction = Fraction()
    unwatched: Fraction = Fraction()  # not in `total`: time in which downtime would go unseen

    @property
    def bad(self) -> Fraction:
        return self.total - self.good

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(
            self.good + other.good, self.total + other.total, self.unwatched + other.unwatched
        )


def months_on(month: date, months: int) -> date:
    year, index = divmod(month.year * 12 + month.month - 1 + months, 12)
    return date(year, index + 1, 1)


def segments(sla: Sla, first: date, until: date, cuts_ns: Iterable[int] = ()) -> list[Segment]:
    days = [first + timedelta(n) for n in range(-1, (until - first).days + 1)]
    midnights = [sla.moment_ns(day) for day in days[1:]]
    service = list(_service(sla, days)) if sla.service_hours else [(midnights[0], midnights[-1])]
    maintenance = [(it.start_ns, it.end_ns) for it in sla.maintenance]
    edges = {*midnights, *cuts_ns, *(edge for it in service + maintenance for edge in it)}

    def excluded(at_ns: int) -> Exclusion | None:
        if not any(start <= at_ns < end for start, end in service):
            return "Outside service hours"
        return "Maintenance" if any(start <= at_ns < end for start, end in maintenance) else None

    inside = sorted(edge for edge in edges if midnights[0] <= edge <= midnights[-1])
    return [Segment(at, end, sla.day_of(at), excluded(at)) for at, end in pairwise(inside)]


def value_of(objective: Objective, counts: Counts) -> Fraction | None:
    if not counts.total:
        return None
    if objective.kpi == "downtime":
        return counts.bad / 60
    return (counts.good if objective.at_least else counts.bad) / counts.total


def budget(objective: Objective, counts: Counts) -> Fraction:
    """How much can be bad while the objective is still met."""
    downtime = objective.kpi == "downtime"
    return objective.limit if downtime else objective.allowed_share * counts.total


def evidence_needed(objective: Objective, sampled: bool) -> int:
    """A sample must be so large that an agent just at the limit would have shown a fault in it."""
    share = objective.allowed_share
    return objective.min_verified or (ceil(1 / share) if sampled and share else 1)


def outcome_of(objective: Objective, counts: Counts, sampled: bool) -> Outcome:
    if not counts.total:
        return "No data"
    if counts.total < objective.min_verified:
        return "Not enough evidence"
    if counts.bad > budget(objective, counts):
        return "Missed"
    if objective.kpi == "downtime":  # even if it was down whenever nothing watched
        enough = counts.bad + counts.unwatched <= objective.limit
    else:
        enough = counts.total >= evidence_needed(objective, sampled)
    return "Met" if enough else "Not enough evidence"


def duration(seconds: Fraction | float) -> str:
    if seconds < 60:
        return f"{float(seconds):.3g} s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    parts = ((hours, "h"), (minute, "min"), (second, "s"))
    return " ".join(f"{number:,} {unit}" for number, unit in parts if number)


def _service(sla: Sla, days: list[date]) -> Iterator[tuple[int, int]]:
    for hours in sla.service_hours:
        for day in days:
            if day.weekday() in hours.days:
                yield sla.moment_ns(day, hours.opens), sla.moment_ns(day, hours.closes)
