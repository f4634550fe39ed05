"""What is known of work that was observed, not governed."""

from collections.abc import Iterable
from itertools import chain, repeat
from typing import Any, Literal

from msgspec.structs import astuple

from brainloop.domain.values import (
    Amount,
    Count,
    Event,
    Id,
    Json,
    Name,
    Nanos,
    Object,
    Value,
    check_order,
)

Kind = Literal["run", "model", "tool", "person", "other"]
# What a span says of its trace: a rank, its start, its end negated, its id, then the value.
# The least wins, so the outermost span's word counts whenever it comes.
Claim = tuple[int, int, int, str, str]
Claims = dict[str, Claim]  # for agent, conversation, goal, subject, governed_by and tag.NAME
SUBJECT_TO_COME = ""  # in place of a subject, from a sender that has said where it puts them


class SpanFacts(Value, frozen=True, kw_only=False):
    id: Id
    kind: Kind
    name: Name | None = None
    parent: Id | None = None
    root: bool = False  # it stands for the whole run, as one of kind `run` does
    remote: bool = False  # its parent is in another process
    wraps: bool = False  # it is an agent's or a workflow's, so it may be all of the run
    place: Count = 0  # in a transcript, whose order is known where its times may not be
    start_ns: Nanos | None = None
    end_ns: Nanos | None = None
    asked_ns: Nanos | None = None  # on an answer to a person: when they wrote
    failed: bool = False
    unanswered: bool = False  # a tool call whose result never came
    hand_off: bool = False
    error_code: Name | None = None
    model: Name | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cost_usd: Amount | None = None

    def __post_init__(self) -> None:
        check_order(self.start_ns, self.end_ns)

    @property
    def is_root(self) -> bool:
        return self.root or self.kind == "run"

    @property
    def spends(self) -> bool:
        return bool(self.input_tokens or self.output_tokens or self.cost_usd)


class SpanContent(Value, frozen=True, kw_only=False):
    text: str | None = None
    params: Json = None
    output: Json = None
    attributes: Object = {}


class Span(SpanFacts, frozen=True, kw_only=False):
    """A piece of an observed intent: the whole run, a model's turn, a tool call, a message."""

    text: str | None = None
    params: Json = None
    output: Json = None
    attributes: Object = {}


_FACTS = len(SpanFacts.__struct_fields__)


class Spans(Event, frozen=True, kw_only=True):
    """Spans of one intent that arrived together. One with a known id supersedes the earlier."""

    type = "spans.observed"
    content = ("details", "labels", "resource")

    id: Id
    spans: tuple[SpanFacts, ...]
    details: tuple[SpanContent, ...] = ()  # one for each span
    labels: Claims = {}
    resource: Object = {}  # the attributes of the process that sent them

    @property
    def subject(self) -> str | None:
        return self.labels["subject"][-1] if "subject" in self.labels else None

    @classmethod
    def of(cls, spans: Iterable[Span], **fields: Any) -> "Spans":
        rows = [astuple(span) for span in spans]
        return cls(
            spans=tuple([SpanFacts(*row[:_FACTS]) for row in rows]),
            details=tuple([SpanContent(*row[_FACTS:]) for row in rows]),
            **fields,
        )

    def whole(self) -> list[Span]:
        details = chain(self.details, repeat(SpanContent()))  # content can be erased
        pairs = zip(self.spans, details, strict=False)
        return [Span(*astuple(facts), *astuple(content)) for facts, content in pairs]


class TraceRevised(Event, frozen=True, kw_only=True):
    """What new spans change of a trace's labels, and of which spans count. The rest stands."""

    type = "trace.revised"
    content = ("goal", "subject")

    agent: str | None = None
    conversation: str | None = None
    governed_by: str | None = None  # the intent under which a gate ruled on the same run
    tags: dict[str, str] = {}
    repeats: dict[str, bool] = {}  # by span id: whether another span already accounts for it
    goal: str | None = None
    subject: str | None = None
