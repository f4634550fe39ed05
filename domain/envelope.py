"""An event as bytes: encoded once, then stored, projected and exported unchanged.

The head ends with `content_hash`, the SHA-256 of salt and content. `hash` is the SHA-256 of the
head's bytes and is the next event's `prev`. So content can go, and the chain still verifies.
What follows `hash` is the content in clear, its `cipher`, its place in the `archive`, or the
reason why it is `withheld`.
"""

from collections.abc import Callable
from functools import cache
from hashlib import sha256
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from brainloop.domain.catalog import TYPES
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.lifecycle import State
from brainloop.domain.loop import Stamp
from brainloop.domain.values import Event, Object

FORMAT = 1
PLACEHOLDER = "[erased]"

# The subject's key was destroyed, the keyring is missing, or the archive's file is.
Withheld = Literal["erased", "locked", "archived"]
Form = Literal["cipher", "archive", "withheld"]

# They have no salt, so as facts they would confirm a guess at what a subject's content was.
_GUESSABLE = ("input_hash", "output_hash")
_HASH = b',"hash":"'
_NOTHING_AFTER_HASH = slice(-len(_HASH) - 66, -66)


class Head(Struct, kw_only=True, omit_defaults=True, gc=False):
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
    prev: str | None = None
    key_id: str | None = None  # of the subject's key
    facts: Object = {}
    cipher_hash: str | None = None  # so that the cipher can be checked without its key
    content_hash: str | None = None


class Envelope(Head, kw_only=True, omit_defaults=True):
    hash: str
    salt: str = ""
    content: Raw = Raw()
    cipher: str | None = None
    archive: str | None = None
    withheld: Withheld | None = None


class _Hashed(Struct):
    hash: str


class Recorded(Struct, frozen=True, gc=False):
    """What `eventsourcing` calls a domain event."""

    head: Head
    event: Event
    hash: str
    data: bytes
    withheld: Withheld | None = None  # if so, the event has its facts only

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
_decode_hash = msgspec.json.Decoder(_Hashed).decode


def seal(
    head: Head, event: Event, salt: str, encrypt: Callable[[bytes], bytes] | None = None
) -> Recorded:
    """Fills in the head's facts and hashes. The salt is encrypted with the content."""
    facts: dict[str, Any] = msgspec.to_builtins(event)
    names = (*event.content, *_GUESSABLE) if encrypt else event.content
    content = {name: facts.pop(name) for name in names if name in facts}
    head.facts, tail = facts, b"}"
    if content:
        salt_bytes, content_bytes = salt.encode(), _encode(content)
        head.content_hash = sha256(salt_bytes + content_bytes).hexdigest()
        tail = b',"salt":"%b","content":%b}' % (salt_bytes, content_bytes)
        if encrypt:
            cipher = encrypt(tail)
            head.cipher_hash, tail = sha256(cipher).hexdigest(), tail_of("cipher", cipher.decode())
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
        kind, fields = TYPES[envelope.type], envelope.facts
        if envelope.content:
            fields = fields | msgspec.json.decode(envelope.content)
        elif envelope.withheld:
            fields = fields | _placeholders(kind)
        elif envelope.content_hash:
            raise ValueError("its content is missing")
        event = msgspec.convert(fields, kind)
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _unreadable(error) from None
    return Recorded(envelope, event, envelope.hash, data, envelope.withheld)


def envelope_of(data: bytes) -> Envelope:
    """Of an event in any form."""
    try:
        return _decode(data)
    except (ValueError, RecursionError) as error:
        raise _unreadable(error) from None


def hash_of(data: bytes) -> str:
    """The hash that an event claims. It stays the same whatever becomes of the content."""
    try:
        return _decode_hash(data).hash
    except (ValueError, RecursionError) as error:
        raise _unreadable(error) from None


def intact(data: bytes) -> bool:
    """Whether the bytes are one line that holds an event, and bear out its hashes."""
    try:
        return b"\n" not in data and mismatch(data, _decode(data)) is None
    except (ValueError, RecursionError):
        return False


def is_clear(data: bytes) -> bool:
    """Whether an event can be read as it is. This does not parse it."""
    return data.endswith(b"}}") or data[_NOTHING_AFTER_HASH] == _HASH


def tail_of(form: Form, value: str) -> bytes:
    return f',"{form}":"{value}"}}'.encode()


def with_tail(data: bytes, envelope: Envelope, tail: bytes) -> bytes:
    # A hash cannot occur inside what it covers, so its first occurrence ends the head.
    end = b',"hash":"%b"' % envelope.hash.encode()
    return data.partition(end)[0] + end + tail


def mismatch(data: bytes, envelope: Envelope) -> tuple[str, str | None, str | None] | None:
    """A hash that the bytes do not bear out: its name, what is recorded, and what they give."""
    if content := envelope.content:
        salt = envelope.salt.encode()
        if (found := sha256(salt + content).hexdigest()) != envelope.content_hash:
            return "content_hash", envelope.content_hash, found
        expected = b',"salt":"%b","content":%b}' % (salt, content)
    elif not envelope.content_hash:
        expected = b"}"
    elif envelope.cipher:
        if (found := sha256(envelope.cipher.encode()).hexdigest()) != envelope.cipher_hash:
            return "cipher_hash", envelope.cipher_hash, found
        expected = tail_of("cipher", envelope.cipher)
    elif envelope.archive:
        expected = tail_of("archive", envelope.archive)
    elif envelope.withheld:
        expected = tail_of("withheld", envelope.withheld)
    else:
        return "content_hash", envelope.content_hash, None
    head_bytes, _, tail = data.partition(b',"hash":"%b"' % envelope.hash.encode())
    # Anything else after the head could override a part of it, so it spoils the hash.
    found = sha256(head_bytes if tail == expected else data).hexdigest()
    return None if found == envelope.hash else ("hash", envelope.hash, found)


@cache
def _placeholders(kind: type[Event]) -> Object:
    """For the content that an event cannot do without."""
    lists: Object = {"actions": (), "options": (PLACEHOLDER,)}
    required = (it.name for it in msgspec.structs.fields(kind) if it.required)
    return {name: lists.get(name, PLACEHOLDER) for name in required if name in kind.content}


def _unreadable(error: Exception) -> BrainLoopError:
    return BrainLoopError("ERR_RECORD_UNREADABLE", f"An event is unreadable: {error}.")
