"""Requests that could not be ruled on. A rejected proposal is no error: it is an event."""

from enum import Enum, auto


class Kind(Enum):
    INVALID = auto()
    UNAUTHENTICATED = auto()
    FORBIDDEN = auto()
    MISSING = auto()
    CONFLICT = auto()
    TOO_LARGE = auto()
    TOO_MANY = auto()
    UNAVAILABLE = auto()
    BROKEN = auto()


KINDS = {
    "ERR_INVALID": Kind.INVALID,
    "ERR_POLICY_INVALID": Kind.INVALID,
    "ERR_KEY_INVALID": Kind.UNAUTHENTICATED,
    "ERR_FORBIDDEN": Kind.FORBIDDEN,
    "ERR_SELF_APPROVAL": Kind.FORBIDDEN,
    "ERR_APPROVER_NOT_NAMED": Kind.FORBIDDEN,
    "ERR_NOT_FOUND": Kind.MISSING,
    "ERR_ID_REUSED": Kind.CONFLICT,
    "ERR_INTENT_ENDED": Kind.CONFLICT,
    "ERR_WRONG_MODE": Kind.CONFLICT,
    "ERR_WRONG_STATE": Kind.CONFLICT,
    "ERR_STALE": Kind.CONFLICT,
    "ERR_NOT_WAITING": Kind.CONFLICT,
    "ERR_ACTION_CLOSED": Kind.CONFLICT,
    "ERR_ACTION_CLAIMED": Kind.CONFLICT,
    "ERR_HALTED": Kind.CONFLICT,
    "ERR_POLICY_MISSING": Kind.CONFLICT,
    "ERR_ERASED": Kind.CONFLICT,
    "ERR_LEGAL_HOLD": Kind.CONFLICT,
    "ERR_KEYRING_MISSING": Kind.CONFLICT,
    "ERR_ARCHIVE_MISSING": Kind.CONFLICT,
    "ERR_LOG_FORKED": Kind.CONFLICT,
    "ERR_TOO_LARGE": Kind.TOO_LARGE,
    "ERR_TOO_MANY": Kind.TOO_MANY,
    "ERR_UNAVAILABLE": Kind.UNAVAILABLE,
    "ERR_BEHIND": Kind.UNAVAILABLE,
    "ERR_MODEL_UNAVAILABLE": Kind.UNAVAILABLE,
    "ERR_RECORD_UNREADABLE": Kind.BROKEN,
    "ERR_INTERNAL": Kind.BROKEN,
}


class BrainLoopError(Exception):
    """A stable `code`, and a message that names the offending value and what to do."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    @property
    def kind(self) -> Kind:
        return KINDS.get(self.code, Kind.BROKEN)

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"
