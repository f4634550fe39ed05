"""Every kind of event, by the stable name that it is stored under."""

from brainloop.domain import (
    alerts,
    commands,
    events,
    project,
    reflexes,
    retention,
    reviews,
    spans,
    streams,
)
from brainloop.domain.values import Event

_HOMES = (alerts, commands, retention, events, project, reflexes, reviews, spans, streams)

TYPES: dict[str, type[Event]] = {
    it.type: it
    for home in _HOMES
    for it in vars(home).values()
    if isinstance(it, type) and issubclass(it, Event) and it is not Event
}
