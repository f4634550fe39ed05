"""How long content is kept: erasure, legal holds and archives."""

import unicodedata
from datetime import datetime

from msgspec import Struct

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Event, Id, Label, Moment, Name, Value, check_moments

# Streams. A subject appears in them only as the id of their key.
KEYRING = "keyring"
SUBJECT = "subject/"
ERASURE = "erasure/"
LEGAL_HOLD = "legal-hold/"  # then the name of an intent's or a subject's stream
ARCHIVES = "archives"


class KeyringBound(Event, frozen=True, kw_only=True):
    """Which keyring holds the keys of the project's subjects."""

    type = "keyring.bound"

    keyring: str


class SubjectLinked(Event, frozen=True, kw_only=True):
    """The intent is encrypted with this stream's key."""

    type = "subject.linked"

    intent_id: str


class SubjectErased(Event, frozen=True, kw_only=True):
    """This stream's key is destroyed."""

    type = "subject.erased"

    lost: bool = False  # nobody asked for it: the key was lost with its keyring


class LegalHoldSet(Event, frozen=True, kw_only=True):
    """An intent or a subject is put on legal hold, or released."""

    type = "legal_hold.set"
    content = ("subject", "reason")

    intent_id: str | None = None
    subject: str | None = None
    release: bool = False
    reason: str = ""


class ArchiveWritten(Event, frozen=True, kw_only=True):
    """The content of ended intents has moved into this file."""

    type = "archive.written"

    file: str
    sha256: str
    before: datetime
    events: int


class EraseRequest(Value, frozen=True, kw_only=True):
    subject: Name
    compact: bool = False  # even a large store, though all rulings wait meanwhile


class LegalHoldRequest(Value, frozen=True, kw_only=True):
    """Keeps an intent, or all of a subject's, from being archived or erased."""

    intent_id: Id | None = None
    subject: Name | None = None
    release: bool = False
    reason: Label = ""

    def __post_init__(self) -> None:
        if (self.intent_id is None) == (self.subject is None):
            raise ValueError("Give either `intent_id` or `subject`")


class ArchiveRequest(Value, frozen=True, kw_only=True):
    before: Moment  # takes the intents that ended before this
    compact: bool = False  # even a large store, though all rulings wait meanwhile

    def __post_init__(self) -> None:
        check_moments(before=self.before)


class Erasure(Struct, kw_only=True):
    already: bool = False  # an earlier erasure left nothing to do
    intents: int = 0
    cancelled: int = 0  # of those, the ones that were still open
    were_clear: int = 0  # events from before their intent named the subject
    uncompacted: bool = False  # the store's files may still hold the old rows of those


class LegalHold(Struct, kw_only=True):
    intent_id: str | None
    subject: str | None
    reason: str
    actor: str
    at: datetime


class Archiving(Struct, kw_only=True):
    intents: int = 0
    events: int = 0
    held: int = 0  # intents skipped for a legal hold
    moved_bytes: int = 0
    archive_bytes: int = 0
    files: list[str] = []
    uncompacted: bool = False  # the store's files are as large as before


def canonical(subject: str) -> str:
    """Systems differ in how they encode an accent."""
    return unicodedata.normalize("NFC", subject.strip())


class ContentUnavailable(BrainLoopError):
    """It was erased, or its key or its archive file is missing."""

    @property
    def erased(self) -> bool:
        return self.code == "ERR_ERASED"


def erased(intent_id: str) -> ContentUnavailable:
    message = f"Intent {intent_id!r} was erased with its subject: only its facts remain."
    return ContentUnavailable("ERR_ERASED", message)


def keyring_missing(what: str) -> ContentUnavailable:
    message = (
        f"{what} cannot be had: the keyring is missing, or is another one. Point "
        "BRAINLOOP_KEYRING at its folder, or restore it; see `brainloop keyring --help`."
    )
    return ContentUnavailable("ERR_KEYRING_MISSING", message)


def unavailable(withheld: str, intent_id: str) -> ContentUnavailable:
    if withheld == "locked":
        return keyring_missing(f"The content of intent {intent_id!r}")
    if withheld == "archived":
        message = (
            f"Intent {intent_id!r} is in an archive file that is missing or damaged. "
            "Put it back, or point BRAINLOOP_ARCHIVE at its folder."
        )
        return ContentUnavailable("ERR_ARCHIVE_MISSING", message)
    return erased(intent_id)
