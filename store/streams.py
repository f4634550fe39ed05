"""The aggregates: each stream's events folded into its state."""

from collections.abc import Iterable
from typing import Any, cast

from msgspec import Struct

from brainloop.domain.envelope import Recorded, Withheld
from brainloop.domain.erased import evolve_erased
from brainloop.domain.events import IntentEvent
from brainloop.domain.evolve import evolve
from brainloop.domain.project import ProjectEvent, evolve_project
from brainloop.domain.streams import CONVERSATION, INTENT, PROJECT, TallySet

FOLDED = (INTENT, PROJECT, CONVERSATION)  # of any other stream, the last event says it all


class Stream(Struct, frozen=True, gc=False):
    """`state` is a Loop, a Project, a conversation's turns, a tally's value, or the last event."""

    id: str
    version: int = 0
    state: Any = None
    hash: str | None = None
    opened_ns: int = 0
    at_ns: int = 0
    size: int = 500  # stored bytes, by which the cache is bounded
    timer_ns: int | None = None  # what this process last wrote to the timer table
    key_id: str | None = None  # once it has named a subject
    withheld: Withheld | None = None

    @property
    def erased(self) -> bool:
        """If so, the Loop is made of facts alone, and takes only verdicts."""
        return self.withheld == "erased"

    def after(self, recorded: Recorded, state: Any) -> "Stream":
        head, size = recorded.head, self.size + len(recorded.data)
        return Stream(
            self.id,
            head.version,
            state,
            recorded.hash,
            head.opened_ns,
            head.at_ns,
            size,
            self.timer_ns,
            head.key_id,
            self.withheld or recorded.withheld,
        )


def next_state(stream_name: str, state: Any, recorded: Recorded) -> Any:
    event = recorded.event
    if stream_name.startswith(INTENT):
        return evolve(state, cast(IntentEvent, event), recorded.stamp)
    if stream_name == PROJECT:
        return evolve_project(state, cast(ProjectEvent, event), recorded.stamp)
    if stream_name.startswith(CONVERSATION):
        return (*(state or ()), event)
    return event.value if isinstance(event, TallySet) else event


def fold(stream: Stream, events: Iterable[Recorded]) -> Stream:
    for recorded in events:
        name = recorded.head.stream
        if (stream.withheld or recorded.withheld) and name.startswith(INTENT):
            stream = stream.after(recorded, evolve_erased(stream.state, recorded))
        else:
            stream = stream.after(recorded, next_state(name, stream.state, recorded))
    return stream
