"""Checks that a stream's bytes are the ones that were written, in the order they were written."""

from typing import cast

from brainloop.domain.envelope import Envelope, Recorded, mismatch, unseal
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json
from brainloop.domain.views import Divergence
from brainloop.store.application import EventStore

Flaw = tuple[str, Json, Json]  # a field, what it holds, and what it should

EXPLANATIONS = {  # by the field of a flaw
    "bytes": "Its bytes are no longer an event.",
    "hash": "Its bytes were changed.",
    "content_hash": "Its content was changed.",
    "cipher_hash": "Its encrypted content was changed.",
    "stream": "It belongs to another stream.",
    "version": "It belongs at another place in its stream.",
    "prev": "It does not follow the event before it: that one was changed, moved or deleted.",
}


def checked_history(store: EventStore, stream_id: str, label: str) -> list[Recorded] | Divergence:
    """A stream's events, or else the first that is not as it was written, under that `label`."""
    history: list[Recorded] = []
    previous = None
    for version, data in enumerate(store.stored(stream_id), start=1):
        try:
            recorded = unseal(data)
        except BrainLoopError as error:
            return _broken(label, version, "unreadable", ("bytes", error.message, None))
        envelope = cast(Envelope, recorded.head)
        if flaw := mismatch(data, envelope) or misplaced(envelope, stream_id, version, previous):
            return _broken(label, version, envelope.type, flaw)
        previous = recorded.hash
        history.append(recorded)
    return history


def _broken(label: str, version: int, event: str, flaw: Flaw) -> Divergence:
    field, recorded, recomputed = flaw
    return Divergence(
        intent_id=label,
        version=version,
        event=event,
        cause="chain",
        field=field,
        recorded=recorded,
        recomputed=recomputed,
        message=EXPLANATIONS[field],
    )


def misplaced(
    envelope: Envelope, stream_id: str, version: int, previous: str | None
) -> Flaw | None:
    """A field that puts the event elsewhere."""
    if (claimed := f"{envelope.project}/{envelope.stream}") != stream_id:
        return "stream", claimed, stream_id
    if envelope.version != version:
        return "version", envelope.version, version
    return None if envelope.prev == previous else ("prev", envelope.prev, previous)
