"""Events of SLAs, alerts and the server's own heartbeat."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from brainloop.domain.values import SECOND, Event, Id, Value

# The streams. Each webhook has one of its own.
SLAS, REPORTS, HEARTBEAT, ALERTS, DELIVERY = "slas", "reports", "heartbeat", "alerts", "delivery/"
GAP_NS = 5 * SECOND  # a longer time between two beats is a gap

Kind = Literal[
    "burn_rate",
    "rejections",
    "action_failures",
    "missed_deadlines",
    "waiting_approvals",
    "disk",
    "pipeline",
]
Format = Literal["standard", "slack"]


class SlaSet(Event, frozen=True, kw_only=True):
    """An SLA is stored, or with no text removed."""

    type = "sla.set"
    content = ("text",)

    name: str
    text: str | None = None  # None removes it


class ReportRequested(Event, frozen=True, kw_only=True):
    """Puts the time on the record, for a report that depends on it."""

    type = "report.requested"

    name: str
    month: str


class HeartbeatKept(Event, frozen=True, kw_only=True):
    """A server beat all through this time, so downtime in it would have been seen."""

    type = "heartbeat.kept"

    start_ns: int
    end_ns: int
    agent: str | None = None  # only for this one


class HeartbeatMissed(Event, frozen=True, kw_only=True):
    """No server beat in this time, which is downtime."""

    type = "heartbeat.missed"

    start_ns: int
    end_ns: int
    cause: Literal["silent", "stopped"]


class Trouble(Value, frozen=True, kw_only=True):
    """An episode lasts while there is trouble of one kind about one thing."""

    kind: Kind
    about: str
    message: str

    @property
    def key(self) -> tuple[Kind, str]:
        return self.kind, self.about


class AlertChanged(Event, frozen=True, kw_only=True):
    """An episode starts or ends."""

    type = "alert.changed"

    do: Literal["raise", "clear"]
    trouble: Trouble
    episode: int  # the version of the event that raised it
    started_ns: int
    open: tuple[int, ...] = ()  # every episode that goes on after this event


class WebhookChanged(Event, frozen=True, kw_only=True):
    """Neither the secret nor the URL, which can be one, is ever in an event."""

    type = "webhook.changed"

    do: Literal["add", "remove"]
    name: str
    host: str
    through: int  # the alerts' version, up to which nothing is owed to it


class Delivery(Event, frozen=True, kw_only=True):
    """One attempt to deliver an alert."""

    type = "alert.sent"

    alert: int  # its version
    attempt: int
    outcome: Literal["delivered", "retrying", "abandoned"]
    status: str  # HTTP's, or the kind of failure

    @property
    def through(self) -> int:
        return self.alert - (self.outcome == "retrying")


class AlertsQuery(Value, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class WebhookName(Value, frozen=True, kw_only=True):
    name: Id


class WebhookRequest(WebhookName, frozen=True, kw_only=True):
    url: Annotated[str, Meta(max_length=2048)]
    format: Format = "standard"


class AlertView(Struct, kw_only=True):
    id: int
    kind: Kind
    about: str
    message: str
    started_at: datetime
    ended_at: datetime | None


class WebhookView(Struct, kw_only=True):
    name: str
    host: str
    format: Format
    waiting: int  # alerts that it has not taken yet
    last_status: str | None
    secret: str | None = None  # only in the answer to adding it


class Ping(Struct):
    delivered: bool
    status: str
