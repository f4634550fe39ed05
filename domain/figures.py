"""Questions about KPIs and lists of intents, and their answers."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from brainloop.domain import limits
from brainloop.domain.commands import Source
from brainloop.domain.lifecycle import State
from brainloop.domain.values import Count, Label, Moment, Name, Value, check_moments
from brainloop.domain.views import Unit

Better = Literal["lower", "higher"]
Order = Literal["newest", "oldest", "slowest", "random"]


class Filter(Value, frozen=True, kw_only=True):
    """Picks intents. Time is an intent's start; `until` is exclusive."""

    since: Moment | None = None
    until: Moment | None = None
    agent: Name | None = None
    action: Name | None = None
    model: Name | None = None
    policy: Name | None = None
    conversation: Name | None = None
    code: Name | None = None  # of an attempt or a ruling, or the cause of the ending
    rule: Name | None = None  # that rejected or held a step, or would have in shadow
    tag: tuple[Annotated[str, Meta(pattern="^[^=]+=")], ...] = ()  # each as key=value
    verdict_source: Source | None = None
    fresh: bool = True  # wait until the projection holds all that is acknowledged

    def __post_init__(self) -> None:
        check_moments(since=self.since, until=self.until)


class KpiQuery(Filter, frozen=True, kw_only=True):
    by: Name | None = None
    tz: Name = "UTC"
    only: Annotated[str, Meta(max_length=10_000)] = ""  # KPIs' names, with commas between them


class ListQuery(Filter, frozen=True, kw_only=True):
    state: State | None = None
    verdict: Literal["right", "wrong", "none"] | None = None
    false_success: bool = False
    waiting: bool = False  # for an approval, a recovery or input
    having: Name | None = None  # a KPI: the intents behind its figure
    search: Label | None = None
    order: Order = "newest"
    seed: Count = 0  # the same seed gives the same random order
    limit: Annotated[int, Meta(ge=1, le=limits.LIST_ROWS)] = 50
    offset: Count = 0


class IntentRow(Struct, kw_only=True):
    id: str
    state: State
    agent: str
    goal: str
    started_at: datetime
    latency_s: float | None
    actions: int
    verdict: Literal["right", "wrong"] | None
    cause: str | None  # of an ending other than `completed`
    conversation: str | None
    observed: bool
    tags: dict[str, str]


class KpiDefinition(Struct):
    name: str
    label: str
    unit: Unit
    meaning: str
    section: str
    better: Better | None
    listable: bool  # a list's `having` takes it


class Period(Struct):
    """The starts of the first and the last intent."""

    first: datetime | None
    last: datetime | None


class PolicyChangeView(Struct, kw_only=True):
    do: Literal["apply", "roll_back"]
    version: str
    agents: tuple[str, ...]  # none: every agent that has no other policy
    actor: str
    at: datetime


class ActionVersion(Struct, kw_only=True):
    """The attempts of one version of an action's plugin, as the canary or not."""

    action: str
    version: str | None
    canary: bool
    attempts: int
    failures: int
    statuses: dict[str, int]
    error_codes: dict[str, int]
    p50_s: float | None
    p95_s: float | None
    cpu_mean_ms: float | None
    peak_memory_mb: float | None
    compared: int  # attempts that ran beside the stable version
    matched: int  # and gave its result
    shared_inputs: int = 0  # inputs that another version answered too
    same_outputs: int = 0  # of those, the ones that always gave one `output_hash`
