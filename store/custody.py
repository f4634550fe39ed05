"""Erasure and legal holds."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from brainloop.domain import custody
from brainloop.domain.custody import ERASURE, LEGAL_HOLD, SUBJECT
from brainloop.domain.envelope import envelope_of, tail_of, with_tail
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import IntentEnded
from brainloop.domain.evolve import evolve
from brainloop.domain.loop import Stamp
from brainloop.domain.streams import INTENT
from brainloop.domain.values import from_ns
from brainloop.store.application import EventStore
from brainloop.store.committer import Committer
from brainloop.store.draft import Draft
from brainloop.store.keyring import SubjectKey
from brainloop.store.recorder import Recorder

EARLY = "early/"  # before an intent's stream: verdicts that came before the intent
_ERASED_IN_CLEAR = "erased{:019}"  # a mark for each such position


def record_erasure(project: str, subject: str, stamp: Stamp, draft: Draft) -> str | None:
    """Returns the id of the key, or None if it is gone. From here on the content is unreadable."""
    if (key := _key_of(draft, project, subject)) is None:
        return None
    if not draft.is_erased(project, key.id):
        intents = [INTENT + it for it in _intents_of(draft, project, key.id)]
        for name in (SUBJECT + key.id, *intents):
            if is_held(draft, project, name):
                what = (
                    f"Intent {name.removeprefix(INTENT)!r} of this" if name in intents else "This"
                )
                message = f"{what} subject is under a legal hold, so nothing was erased."
                raise BrainLoopError("ERR_LEGAL_HOLD", message)
        draft.append(draft.stream(project, ERASURE + key.id), custody.SubjectErased(), stamp)
    return key.id


def carry_out(committer: Committer, project: str, key_id: str, stamp: Stamp) -> custody.Erasure:
    """Drops the content of a recorded erasure from the store, and ends its open intents."""
    intent_ids = committer.read(lambda draft: _intents_of(draft, project, key_id))
    done = custody.Erasure(intents=len(intent_ids))
    for name in (INTENT + it for it in intent_ids):
        for stream in (name, EARLY + name):
            done.were_clear += committer.write(partial(_strip, f"{project}/{stream}"))
    committer.read(lambda draft: draft.store.forget())  # it may have read them half stripped
    for intent_id in intent_ids:
        done.cancelled += committer.write(partial(_end, project, intent_id, stamp))
    return done


def finish_erasures(committer: Committer) -> None:
    """After a restore, which can bring back what an erasure had dropped."""
    store = committer.store
    for project in store.projects():
        for key_id in store.names(f"{project}/{ERASURE}"):
            [erasure] = store.history(f"{project}/{ERASURE}{key_id}")
            carry_out(committer, project, key_id, erasure.stamp)


def without_erased(recorder: Recorder, events: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    """For events read from Kafka, which keeps what an erasure found in clear."""
    if not events:
        return events
    positions = [position for position, _ in events]
    ends = (_ERASED_IN_CLEAR.format(it) for it in (min(positions), max(positions)))
    marks = recorder.rows("SELECT value FROM marks WHERE name BETWEEN ? AND ?", *ends)
    erased = {int(row[0]) for row in marks}
    return [(at, _withheld(data) if at in erased else data) for at, data in events]


def restore_keys(store: EventStore, file: Path) -> None:
    """A key that the log says was erased does not come back."""
    store.keyring.restore(file)
    store.keyring.destroy(
        key_id for project in store.projects() for key_id in store.names(f"{project}/{ERASURE}")
    )


def missing_keys(store: EventStore, project: str | None = None) -> str | None:
    """A sentence for people, if subjects' keys are missing."""
    projects = [project] if project else store.projects()
    if not (count := sum(len(_lost(store, it)) for it in projects)):
        return None
    keys = "key of 1 subject" if count == 1 else f"keys of {count:,} subjects"
    return (
        f"The keyring lacks the {keys}, so the content of their intents cannot be read. "
        "Facts, KPIs and proofs are whole. "
        "Restore the keys with `brainloop keyring restore FILE`."
    )


def abandon_keys(committer: Committer, project: str, stamp: Stamp) -> int:
    """Counts the subjects whose keys are missing as erased, and goes on with this keyring."""

    def record(draft: Draft) -> list[str]:
        lost, keyring = _lost(draft.store, project), draft.store.keyring
        for key_id in lost:
            erasure = custody.SubjectErased(lost=True)
            draft.append(draft.stream(project, ERASURE + key_id), erasure, stamp)
        binding = draft.stream(project, custody.KEYRING)
        if binding.state and binding.state.keyring != keyring.make():
            draft.append(binding, custody.KeyringBound(keyring=keyring.make()), stamp)
        return lost

    lost = committer.write(record)
    for key_id in lost:
        carry_out(committer, project, key_id, stamp)
    return len(lost)


def set_hold(project: str, request: custody.LegalHoldRequest, stamp: Stamp, draft: Draft) -> None:
    """The reason is encrypted like the content that it is about."""
    if request.subject is None:
        name = f"{INTENT}{request.intent_id}"
        intent = draft.stream(project, name)
        if not intent.version:
            raise BrainLoopError("ERR_NOT_FOUND", f"There is no intent {request.intent_id!r}.")
        key_id = intent.key_id
    elif key := _key_of(draft, project, request.subject):
        name, key_id = SUBJECT + key.id, key.id
    else:
        raise BrainLoopError("ERR_ERASED", "That subject has been erased.")
    if request.release and not is_held(draft, project, name):
        raise BrainLoopError("ERR_NOT_FOUND", "There is no such legal hold to release.")
    event = custody.LegalHoldSet(
        intent_id=request.intent_id,
        subject=request.subject,
        release=request.release,
        reason=request.reason,
    )
    draft.append(replace(draft.stream(project, LEGAL_HOLD + name), key_id=key_id), event, stamp)


def is_held(draft: Draft, project: str, name: str) -> bool:
    last = draft.stream(project, LEGAL_HOLD + name).state
    return bool(last and not last.release)


def holds(store: EventStore, project: str) -> Iterator[custody.LegalHold]:
    prefix = f"{project}/{LEGAL_HOLD}"
    for name in store.names(prefix):
        last = store.history(prefix + name)[-1]
        if isinstance(hold := last.event, custody.LegalHoldSet) and not hold.release:
            yield custody.LegalHold(
                intent_id=hold.intent_id,
                subject=hold.subject,
                reason=hold.reason,
                actor=last.head.actor,
                at=from_ns(last.head.at_ns),
            )


def _key_of(draft: Draft, project: str, subject: str) -> SubjectKey | None:
    """None for a subject who was erased. A misspelt name must not pass for that."""
    keyring, subject = draft.store.keyring, custody.canonical(subject)
    draft.check_keyring(project)
    if not keyring.has_seen(project, subject):
        message = "No intent names that subject. It must be spelt exactly as it was given."
        raise BrainLoopError("ERR_NOT_FOUND", message)
    return keyring.of_subject(project, subject)


def _intents_of(draft: Draft, project: str, key_id: str) -> list[str]:
    stream = draft.stream(project, SUBJECT + key_id)
    links = (it.event for it in draft.history(stream, 0, stream.version))
    return [it.intent_id for it in links if isinstance(it, custody.SubjectLinked)]


def _lost(store: EventStore, project: str) -> list[str]:
    named = list(store.names(f"{project}/{SUBJECT}"))  # first: a key is there before its events
    accounted_for = store.keyring.ids().union(store.names(f"{project}/{ERASURE}"))
    return [key_id for key_id in named if key_id not in accounted_for]


def _strip(stream_id: str, draft: Draft) -> int:
    """Returns how many of its events were never encrypted."""
    recorder, stripped, were_clear = draft.store.recorder, [], 0
    for position, data in draft.store.placed(stream_id):
        envelope = envelope_of(data)
        if envelope.content_hash and not envelope.withheld:
            stripped.append((position, _withheld(data)))
        if envelope.content_hash and not envelope.cipher_hash:
            recorder.set_mark(_ERASED_IN_CLEAR.format(position), str(position))
            were_clear += 1
    recorder.rewrite(stripped)
    return were_clear


def _withheld(data: bytes) -> bytes:
    return with_tail(data, envelope_of(data), tail_of("withheld", "erased"))


def _end(project: str, intent_id: str, stamp: Stamp, draft: Draft) -> bool:
    """Nothing is undone: an undo would need the content."""
    stream = draft.stream(project, INTENT + intent_id)
    if stream.state.ending or stream.state.intent.observed:
        return False
    stamp = replace(stamp, at_ns=max(stamp.at_ns, stream.at_ns))
    ended = IntentEnded(ending="cancelled", cause="erasure")
    draft.append(stream, ended, stamp, loop=evolve(stream.state, ended, stamp))
    return True
