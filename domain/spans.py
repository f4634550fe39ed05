"""What is known of work that was observed, not governed."""

from typing import Literal

from brainloop.domain.values import Amount, Count, Event, Id, Json, Name, Nanos, Object, check_order


class Span(Event, frozen=True, kw_only=True):
    """A piece of an observed intent: the whole run, a model's turn, a tool call, a message."""

    type = "span.observed"
    content = ("text", "params", "output", "attributes")

    id: Id
    kind: Literal["run", "model", "tool", "person", "other"]
    name: Name | None = None
    parent: Id | None = None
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
    text: str | None = None
    params: Json = None
    output: Json = None
    attributes: Object = {}

    def __post_init__(self) -> None:
        check_order(self.start_ns, self.end_ns)
