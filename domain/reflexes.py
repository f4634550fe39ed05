"""Reflexes: what is recorded of them, asked about them and answered."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from brainloop.domain import limits
from brainloop.domain.commands import Source
from brainloop.domain.conditions import Unevaluable, condition, to_cel
from brainloop.domain.policy import Reflex
from brainloop.domain.values import (
    Count,
    Event,
    Id,
    Label,
    Moment,
    Name,
    Nanos,
    Object,
    Text,
    Value,
    check_moments,
)

FIRING, WATCH = "firing/", "watch/"  # the streams, each followed by an id
SAMPLE_BYTES = 64 * 1024
TIMEOUT_S = 3.0  # of an action whose policy sets none
Finding = Literal["right", "wrong"]


def fires(rule: Reflex, sample: Object) -> bool:
    """Raises Unevaluable if `when` is. An exception that cannot be evaluated does not apply."""
    variables = {"sample": to_cel(sample)}
    if not condition(rule.when).holds(variables):
        return False
    for exception in rule.unless:
        try:
            if condition(exception).holds(variables):
                return False
        except Unevaluable:
            continue
    return True


class Watched(Event, frozen=True, kw_only=True):
    """The samples that a reflex has seen since its last record."""

    type = "reflex.watched"

    id: Id
    agent: Name
    name: Name
    policy: Name
    start_ns: Nanos
    samples: Count
    unreadable: Count = 0  # of those, the ones on which `when` could not be evaluated
    unrecorded: Count = 0  # and those on which it acted while its buffer was full


class Fired(Watched, frozen=True, kw_only=True):
    """The last of those samples set it off. This is written before it acts."""

    type = "reflex.fired"
    content = ("sample",)

    action_type: Name
    sample: Object


class Acted(Event, frozen=True, kw_only=True):
    """How a firing's action went."""

    type = "reflex.acted"
    content = ("message",)

    id: Id  # of the firing
    status: Literal["SUCCESS", "FAILED", "TIMEOUT"]
    reaction_ns: Nanos | None = None  # None if it was not started
    duration_ns: Nanos | None = None
    message: Label = ""


class FiringVerdict(Event, frozen=True, kw_only=True):
    """A firing that was `wrong` is a false alarm. The latest verdict counts."""

    type = "reflex.judged"
    content = ("reason",)

    id: Id
    verdict: Finding
    source: Source = "person"
    reason: Label = ""


_A_BATCH = Meta(max_length=limits.BATCH_COMMANDS)


class Delivery(Value, frozen=True, kw_only=True):
    fired: Annotated[tuple[Fired, ...], _A_BATCH] = ()
    acted: Annotated[tuple[Acted, ...], _A_BATCH] = ()
    watched: Annotated[tuple[Watched, ...], _A_BATCH] = ()


class Receipt(Struct):
    refused: list[str]  # why, for each record that can never be taken


class OfAgent(Value, frozen=True, kw_only=True):
    agent: Name


class RuleInForce(Struct, frozen=True, kw_only=True):
    """What a reflex is to do now."""

    policy: str | None
    rule: Reflex | None  # None if no enforcing policy declares it
    halted: bool = False
    timeout_s: float = TIMEOUT_S

    @property
    def armed_rule(self) -> Reflex | None:
        return None if self.halted else self.rule


class ReflexFilter(Value, frozen=True, kw_only=True):
    """Time is that of the firing, not of its delivery; `until` is exclusive."""

    name: Name | None = None
    agent: Name | None = None
    policy: Name | None = None
    since: Moment | None = None
    until: Moment | None = None
    fresh: bool = True

    def __post_init__(self) -> None:
        check_moments(since=self.since, until=self.until)


class ReflexQuery(ReflexFilter, frozen=True, kw_only=True):
    by: Literal["policy", "hour", "day", "month"] | None = None
    tz: Name = "UTC"


class FiringQuery(ReflexFilter, frozen=True, kw_only=True):
    verdict: Literal["right", "wrong", "any", "none"] | None = None
    limit: Annotated[int, Meta(ge=1, le=limits.LIST_ROWS)] = 50
    offset: Count = 0


class ReflexFigures(Struct, kw_only=True):
    agent: str
    name: str
    group: str
    samples: int
    firings: int
    filtered_share: float | None
    judged: int
    false_alarms: int
    false_alarm_rate: float | None
    reaction_p50_ms: float | None
    reaction_p99_ms: float | None
    failures: int
    unreadable: int
    unrecorded: int


class Firing(Struct, kw_only=True):
    id: str
    agent: str
    name: str
    policy: str
    at: datetime
    action_type: str
    status: Literal["SUCCESS", "FAILED", "TIMEOUT", "UNKNOWN"]
    message: str
    reaction_ms: float | None
    verdict: Finding | None
    sample: Object


class Tuning(Struct, kw_only=True):
    """A proposed exception to a reflex's rule, or in `message` the reason why there is none."""

    agent: str
    name: str
    policy: str  # the version that it would change
    right: int  # of the judged firings that this version would repeat
    false_alarms: int
    message: str
    exception: str | None = None
    prevented: int = 0  # of those false alarms
    text: str | None = None  # the policy with the exception


class Amendment(OfAgent, frozen=True, kw_only=True):
    policy: Name  # refused unless this version still governs
    exception: Text
