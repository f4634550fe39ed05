"""Checks that a stream's bytes are the ones that were written, in the order they were written."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from brainloop.domain.envelope import Recorded, recomputed_hashes, unseal
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json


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
        head = recorded.head
        head_hash, content_hash = recomputed_hashes(recorded)
        for field, written, expected in (
            ("content_hash", head.content_hash, content_hash),
            ("hash", recorded.hash, head_hash),
            ("stream", recorded.originator_id, stream_id),
            ("version", head.version, version),
            ("prev", head.prev, previous),
        ):
            if written != expected:
                yield Break(version, head.type, field, written, expected)
                return
        previous = recorded.hash
        yield recorded
