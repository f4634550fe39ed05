"""What an auditor asks for, and gets."""

from base64 import b64decode
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Raw, Struct

from brainloop.domain import merkle
from brainloop.domain.values import Count, Value

Note = Annotated[str, Meta(max_length=100_000)]


class CheckpointQuery(Value, frozen=True, kw_only=True):
    since: Count = 0  # also prove that it extends the checkpoint of this size


class VerifyRequest(Value, frozen=True, kw_only=True):
    checkpoint: Note | None = None  # one that was kept, which the log must extend


class Checkpoint(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A signed statement of the log's first `size` events, of all projects."""

    text: str  # what to keep
    origin: str
    size: int
    root: str  # base64
    verifier: str  # the public key, as tools for signed notes take it
    proof: tuple[bytes, ...] = ()  # of consistency, if it was asked for

    @property
    def root_bytes(self) -> bytes:
        return b64decode(self.root)

    def extends(self, kept: "Checkpoint", proof: tuple[bytes, ...]) -> bool:
        return not kept.size or merkle.extends(
            self.root_bytes, self.size, kept.root_bytes, kept.size, proof
        )


class Fault(Struct, frozen=True, kw_only=True):
    """The first thing found wrong. What could not be pinned to an event is null."""

    message: str
    position: int | None = None
    project: str | None = None
    stream: str | None = None
    version: int | None = None

    def __str__(self) -> str:
        if self.stream is None:
            return self.message
        place = f"{self.project}/{self.stream}, version {self.version} (position {self.position})"
        return f"The first bad event is {place}. {self.message}"


class Verification(Struct, kw_only=True):
    ok: bool
    at: datetime
    events: int  # found sound, of all projects
    checkpoint: Checkpoint | None  # the newest that they were checked against
    fault: Fault | None = None
    erased: int = 0  # events of this project
    archived: int = 0
    notes: list[str] = []


class Included(Struct):
    position: int
    event: Raw  # byte for byte
    proof: tuple[bytes, ...]


class Bundle(Struct, kw_only=True, forbid_unknown_fields=True):
    """An intent with its earlier turns and the policies that ruled on it."""

    format: Literal["brainloop.bundle/1"]
    project: str
    intent_id: str
    checkpoint: Note
    manifest: Note  # signed, so that no event can be left out
    since: int  # the size of an earlier checkpoint, or 0
    consistency: tuple[bytes, ...]  # with that checkpoint
    events: list[Included]


def leaf_of(event_hash: str) -> bytes:
    """A leaf's data is an event's `hash`, as its 64 characters."""
    return merkle.leaf_hash(event_hash.encode())
