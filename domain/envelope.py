"""An event as bytes: encoded once, then stored, projected and exported unchanged.

The head ends with `content_hash`, the SHA-256 of salt and content. `hash` is the SHA-256 of the
head's bytes and is the next event's `prev`. So content can go, and the chain still verifies.
"""

from hashlib import sha256
from typing import Any

import msgspec
from msgspec import Raw, Struct

from brainloop.domain.catalog import TYPES
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.lifecycle import State
from brainloop.domain.loop import Stamp
from brainloop.domain.values import Event, Object

FORMAT = 1


class Head(Struct, kw_only=True, omit_defaults=True):
    format: int
    project: str
    stream: str
    version: int
    type: str
    at_ns: int
    opened_ns: int  # of the stream's first event
    actor: str
    command: str | None = None  # the id of the command that caused it
    state: State | None = None  # of an intent, after the event
    more: bool = False  # the same command has a further event in this stream
    prev: str | None = None
    facts: Object = {}
    content_hash: str | None = None


class Envelope(Head, kw_only=True, omit_defaults=True):
    hash: str
    salt: str = ""
    content: Raw = Raw()


class Recorded(Struct, frozen=True):
    """What `eventsourcing` calls a domain event."""

    head: Head
    event: Event
    hash: str
    data: bytes

    @property
    def originator_id(self) -> str:
        return f"{self.head.project}/{self.head.stream}"

    @property
    def originator_version(self) -> int:
        return self.head.version

    @property
    def stamp(self) -> Stamp:
        return Stamp(self.head.at_ns, self.head.actor)


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Envelope).decode


def seal(head: Head, event: Event, salt: str) -> Recorded:
    """Fills in the head's facts and content hash."""
    facts: dict[str, Any] = msgspec.to_builtins(event)
    content = {name: facts.pop(name) for name in event.content if name in facts}
    head.facts, tail = facts, b"}"
    if content:
        salt_bytes, content_bytes = salt.encode(), _encode(content)
        head.content_hash = sha256(salt_bytes + content_bytes).hexdigest()
        tail = b',"salt":"%b","content":%b}' % (salt_bytes, content_bytes)
    head_bytes = _encode(head)[:-1]
    own_hash = sha256(head_bytes).hexdigest()
    return Recorded(
        head, event, own_hash, b'%b,"hash":"%b"%b' % (head_bytes, own_hash.encode(), tail)
    )


def unseal(data: bytes) -> Recorded:
    try:
        envelope = _decode(data)
        if envelope.format != FORMAT:
            raise ValueError(f"it has format {envelope.format}, and this version reads {FORMAT}")
        content = msgspec.json.decode(envelope.content) if envelope.content else {}
        event = msgspec.convert(envelope.facts | content, TYPES[envelope.type])
    except (ValueError, KeyError, TypeError) as error:
        raise BrainLoopError("ERR_RECORD_UNREADABLE", f"An event is unreadable: {error}.") from None
    return Recorded(envelope, event, envelope.hash, data)


def recomputed_hashes(recorded: Recorded) -> tuple[str, str | None]:
    """Of the head and of the content, from the stored bytes alone."""
    envelope = recorded.head if isinstance(recorded.head, Envelope) else _decode(recorded.data)
    # A hash cannot occur inside what it covers, so its first occurrence ends the head.
    head_bytes, _, tail = recorded.data.partition(b',"hash":"%b"' % envelope.hash.encode())
    salt, content = envelope.salt.encode(), bytes(envelope.content)
    # Anything else after the head could override a part of it, so it spoils the hash.
    expected = b',"salt":"%b","content":%b}' % (salt, content) if content else b"}"
    covered = head_bytes if tail == expected else recorded.data
    return sha256(covered).hexdigest(), sha256(salt + content).hexdigest() if content else None
