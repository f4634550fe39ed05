"""The names of a project's streams, and the two small streams that tie intents together."""

from brainloop.domain.values import Event

PROJECT = "project"
INTENT = "intent/"
TALLY = "tally/"
CONVERSATION = "conversation/"


class TallySet(Event, frozen=True, kw_only=True):
    """The new value of a quota's use, or of a run of failures."""

    type = "tally.set"

    value: float
    intent_id: str


class TurnAdded(Event, frozen=True, kw_only=True):
    """An intent joins a conversation."""

    type = "turn.added"

    intent_id: str
    agent: str
    started_ns: int
