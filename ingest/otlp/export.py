"""What an OTLP request holds, whichever encoding it came in."""

from msgspec import Struct

from brainloop.domain import limits
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Object

ERROR = 2  # a status code
REMOTE = 0x300  # in a span's flags: it is known whether its parent is remote, and it is


class Note(Struct, gc=False):
    """A span's event, or a log record."""

    name: str
    time_ns: int
    attributes: Object
    trace_id: str = ""
    span_id: str = ""


class WireSpan(Struct, gc=False):
    """Ids are in lower-case hex, and empty if absent."""

    trace_id: str
    id: str
    parent: str
    name: str
    start_ns: int
    end_ns: int
    attributes: Object
    failed: bool
    message: str
    remote: bool
    events: list[Note]
    links: list[Note]
    resource: Object


class Export(Struct):
    spans: list[WireSpan] = []
    logs: list[Note] = []
    problems: list[str] = []  # one for each span or log record that cannot be used


def check_parts(count: int) -> None:
    if count > limits.REQUEST_PARTS:
        most = f"{limits.REQUEST_PARTS:,} spans, attributes and the like"
        raise BrainLoopError("ERR_TOO_LARGE", f"A request holds {most} at most: send fewer spans.")
