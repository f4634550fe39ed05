"""Requests about SLAs, and the report that answers them."""

from datetime import date, datetime
from typing import Annotated

from msgspec import Meta, Struct

from brainloop.domain.sla import Exclusion, Outcome
from brainloop.domain.values import Label, Name, Value

Month = Annotated[str, Meta(max_length=64)]


class SlaText(Value, frozen=True, kw_only=True):
    text: str
    file: Label = "sla"  # for error messages


class SlaName(Value, frozen=True, kw_only=True):
    name: Name


class ReportRequest(Value, frozen=True, kw_only=True):
    """Names a stored SLA, or brings one."""

    name: Name | None = None
    sla: SlaText | None = None
    month: Month | None = None  # as 2026-11; the last whole one, unless given
    checkpoint: str | None = None  # of an earlier report, to compute that report again

    def __post_init__(self) -> None:
        if (self.name is None) == (self.sla is None):
            raise ValueError("Give either the `name` of a stored SLA, or an `sla` with its text")


class StoredSla(Struct, kw_only=True):
    name: str
    customer: str | None
    agent: str | None
    timezone: str
    text: str
    actor: str
    at: datetime


class Standing(Struct, kw_only=True):
    """An objective over some time. For downtime `value` is minutes, and the counts are seconds."""

    value: float | None
    shown: str
    good: int | float
    total: int | float
    unwatched_s: int | float  # for downtime: time that counts, of which nothing is known
    met: bool | None  # None without enough data
    outcome: Outcome


class Day(Struct):
    day: date
    good: int | float
    total: int | float
    unwatched_s: int | float
    value: float | None


class ObjectiveResult(Standing, kw_only=True):
    kpi: str
    label: str
    promise: str
    limit: float  # in the unit of `value`
    at_least: bool
    sentence: str
    change: str  # against the month before, in words
    definition: str
    budget_used: float | None  # 1.0: all that the objective allows; None also if it allows nothing
    previous: Standing
    without_exclusions: Standing
    days: list[Day]


class Incident(Struct, kw_only=True):
    intent_id: str
    version: int  # as the report saw it
    goal: str
    started_at: datetime
    state: str
    latency_s: float | None
    against: list[str]  # the labels of the objectives that it counts against
    cause: str
    diagnosis: str | None = None  # as `brainloop explain` gives it


class Interruption(Struct, kw_only=True):
    start: datetime
    end: datetime
    counted_s: float  # inside service hours and outside maintenance
    cause: str


class Excluded(Struct, kw_only=True):
    reason: Exclusion
    hours: float
    intents: int
    downtime_s: float


class Maintenance(Struct):
    start: datetime
    end: datetime
    reason: str


class Coverage(Struct, kw_only=True):
    """Of the intents that count."""

    intents: int
    open: int
    completed: int
    completed_verified: int
    verified: int
    by_person: int
    by_program: int
    by_check: int


class Basis(Struct):
    """The signed checkpoint that the figures stand on."""

    text: str
    size: int


class SlaReport(Struct, kw_only=True):
    name: str
    customer: str | None
    agent: str | None
    tags: dict[str, str]
    timezone: str
    service_hours: str
    month: str
    previous_month: str
    as_of: datetime
    final: bool  # the month is over
    met: bool | None  # False if any objective is missed, True if all are met
    summary: str
    warnings: list[str]  # for whoever asked: a name that selects nothing, or a month to come
    objectives: list[ObjectiveResult]
    incidents: list[Incident]  # the worst
    outages: list[Interruption]  # the longest
    outage_count: int
    excluded: list[Excluded]
    maintenance: list[Maintenance]
    coverage: Coverage
    terms_sha256: str
    checkpoint: Basis | None
