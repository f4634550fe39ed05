"""Checks that a stream's bytes are the ones that were written, in the order they were written."""

from collections.abc import Iterable, Iterator
from typing import cast

from msgspec import Struct

from brainloop.domain.envelope import Envelope, Recorded, mismatch, unseal
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json

EXPLANATIONS = {  # by the field of a break
    "bytes": "Its bytes are no longer an event.",
    "hash": "Its bytes were changed.",
    "content_hash": "Its content was changed.",
    "cipher_hash": "Its encrypted content was changed.",
    "stream": "It belongs to another stream.",
    "version": "It belongs at another place in its stream.",
    "prev": "It does not follow the event before it: that one was changed, moved or deleted.",
}


class Break(Struct):
    version: int
    event: str
    field: str
    recorded: Json
    recomputed: Json


def verified(stream_id: str, stored: Iterable[bytes]) -> Iterator[Recorded | Break]:
    """The events up to the first break, and then that break."""
    previous = None
    for version, data in enumerate(stored, start=1):
        try:
            recorded = unseal(data)
        except BrainLoopError as error:
            yield Break(version, "unreadable", "bytes", error.message, None)
            return
        envelope = cast(Envelope, recorded.head)
        if flaw := mismatch(data, envelope) or misplaced(envelope, stream_id, version, previous):
            yield Break(version, envelope.type, *flaw)
            return
        previous = recorded.hash
        yield recorded


def misplaced(
    envelope: Envelope, stream_id: str, version: int, previous: str | None
) -> tuple[str, Json, Json] | None:
    """A field that puts the event elsewhere, with what it holds and what it should."""
    if (claimed := f"{envelope.project}/{envelope.stream}") != stream_id:
        return "stream", claimed, stream_id
    if envelope.version != version:
        return "version", envelope.version, version
    return None if envelope.prev == previous else ("prev", envelope.prev, previous)
