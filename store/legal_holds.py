"""Legal holds, which keep an intent or a subject from being archived or erased."""

from collections.abc import Iterator

from msgspec.structs import replace

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.loop import Stamp
from brainloop.domain.retention import (
    LEGAL_HOLD,
    SUBJECT,
    LegalHold,
    LegalHoldRequest,
    LegalHoldSet,
    canonical,
)
from brainloop.domain.streams import INTENT
from brainloop.domain.values import from_ns
from brainloop.store.application import EventStore
from brainloop.store.draft import Draft


def set_hold(project: str, request: LegalHoldRequest, stamp: Stamp, draft: Draft) -> None:
    """The reason is encrypted like the content that it is about."""
    if request.subject is None:
        name = f"{INTENT}{request.intent_id}"
        intent = draft.stream(project, name)
        if not intent.version:
            raise BrainLoopError("ERR_NOT_FOUND", f"There is no intent {request.intent_id!r}.")
        key_id = intent.key_id
    elif key_id := key_id_of(draft, project, request.subject):
        name = SUBJECT + key_id
    else:
        raise BrainLoopError("ERR_ERASED", "That subject has been erased.")
    if request.release and not is_held(draft, project, name):
        raise BrainLoopError("ERR_NOT_FOUND", "There is no such legal hold to release.")
    event = LegalHoldSet(
        intent_id=request.intent_id,
        subject=request.subject,
        release=request.release,
        reason=request.reason,
    )
    draft.append(replace(draft.stream(project, LEGAL_HOLD + name), key_id=key_id), event, stamp)


def is_held(draft: Draft, project: str, stream_name: str) -> bool:
    """Whether a hold is in force on this intent's or subject's stream."""
    last = draft.stream(project, LEGAL_HOLD + stream_name).state
    return bool(last and not last.release)


def in_force(store: EventStore, project: str) -> Iterator[LegalHold]:
    prefix = f"{project}/{LEGAL_HOLD}"
    for name in store.names(prefix):
        last = store.history(prefix + name)[-1]
        if isinstance(hold := last.event, LegalHoldSet) and not hold.release:
            yield LegalHold(
                intent_id=hold.intent_id,
                subject=hold.subject,
                reason=hold.reason,
                actor=last.head.actor,
                at=from_ns(last.head.at_ns),
            )


def key_id_of(draft: Draft, project: str, subject: str) -> str | None:
    """None for a subject who was erased. A misspelt name must not pass for that."""
    keyring, subject = draft.store.keyring, canonical(subject)
    draft.check_keyring(project)
    if not keyring.has_seen(project, subject):
        message = "No intent names that subject. It must be spelt exactly as it was given."
        raise BrainLoopError("ERR_NOT_FOUND", message)
    key = keyring.of_subject(project, subject)
    return key.id if key else None
