"""Requests that are not commands to one Loop."""

from typing import Annotated, Literal

from msgspec import Meta, Raw

from brainloop.domain import limits
from brainloop.domain.values import (
    Count,
    Event,
    Id,
    Label,
    Moment,
    Name,
    Value,
    check_moments,
)

Role = Literal["agent", "approver", "viewer", "admin"]
ProgressId = Annotated[
    str, Meta(pattern="^[0-9a-f]{16,64}$(?!\n)")
]  # a name to ask for progress by


class Nothing(Value, frozen=True, kw_only=True):
    pass


class ViewQuery(Value, frozen=True, kw_only=True):
    """A caller that follows an intent says what it has, so that a view costs the same each time."""

    since: Count = 0  # leave out results up to this version
    known_policy: Name | None = None  # leave out this version's actions


class PastViewQuery(ViewQuery, frozen=True, kw_only=True):
    at: Annotated[int, Meta(ge=1, le=10**12)] | None = None  # the intent as of this version


class ChangeQuery(ViewQuery, frozen=True, kw_only=True):
    wait_s: Annotated[float, Meta(ge=0, le=60)] = 30
    halted: bool = False  # the caller waits for a halt to be lifted


class Lease(Value, frozen=True, kw_only=True):
    runner: Id
    seconds: Annotated[float, Meta(ge=0, le=3600)]


class LeaseRequest(Value, frozen=True, kw_only=True):
    intent_id: Id
    lease: Lease
    do: Literal["take", "renew", "release"]


class LeaseRequests(Value, frozen=True, kw_only=True):
    leases: Annotated[list[LeaseRequest], Meta(max_length=limits.BATCH_COMMANDS)]


class Item(Value, frozen=True, kw_only=True):
    """One command of a batch. `type` names it, and `body` is what its own route takes."""

    type: str
    body: Raw
    intent_id: Id | None = None
    conversation: Id | None = None  # a verdict can name this in place of an intent
    view: ViewQuery | None = None  # also reply with the intent, unless a step was handed over
    lease: Lease | None = None  # taken with an opening, and given back when the intent has to wait


class Batch(Value, frozen=True, kw_only=True):
    commands: Annotated[list[Item], Meta(max_length=limits.BATCH_COMMANDS)]


class Halt(Event, frozen=True, kw_only=True):
    """Stops an agent, or one of its actions, until lifted."""

    type = "halt.set"
    content = ("reason",)

    id: Id
    agent: Name
    action: Name | None = None
    lift: bool = False
    reason: str = ""


class Outage(Event, frozen=True, kw_only=True):
    """Declared downtime, of one agent or of all."""

    type = "outage.declared"
    content = ("reason",)

    id: Id
    start: Moment
    end: Moment
    agent: Name | None = None
    reason: str = ""

    def __post_init__(self) -> None:
        check_moments(start=self.start, end=self.end)
        if self.end <= self.start:
            raise ValueError(f"It must end after it starts ({self.start}), not at {self.end}")


class PolicyText(Value, frozen=True, kw_only=True):
    text: str
    file: Label = "policy"  # for error messages


class PolicyRollback(Value, frozen=True, kw_only=True):
    version: Name  # the newest of its name in force; naming it makes a retry safe


class KeyRequest(Value, frozen=True, kw_only=True):
    name: Name
    role: Role


class KeyRevocation(Value, frozen=True, kw_only=True):
    name: Name


class EventsQuery(Value, frozen=True, kw_only=True):
    after: Count = 0
    limit: Annotated[int, Meta(ge=1, le=limits.LIST_ROWS)] = limits.LIST_ROWS


class ReplayRequest(Value, frozen=True, kw_only=True):
    intent_id: Id | None = None  # every intent, unless given
    policy: PolicyText | None = None  # rule under this, in place of the recorded versions
    progress_id: ProgressId | None = None
