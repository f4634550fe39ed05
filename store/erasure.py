"""Erases a subject: first on the record, then from the store's rows, and last from the keyring."""

from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from brainloop.domain.envelope import Envelope, envelope_of
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import IntentEnded
from brainloop.domain.evolve import evolve
from brainloop.domain.loop import Stamp
from brainloop.domain.retention import (
    ERASURE,
    KEYRING,
    LEGAL_HOLD,
    SUBJECT,
    Erasure,
    KeyringBound,
    SubjectErased,
    SubjectLinked,
)
from brainloop.domain.reviews import EARLY
from brainloop.domain.streams import INTENT
from brainloop.store.application import EventStore
from brainloop.store.committer import Committer
from brainloop.store.content_reader import is_erased
from brainloop.store.draft import Draft
from brainloop.store.dropped_content import as_erased, drop
from brainloop.store.legal_holds import is_held, key_id_of
from brainloop.store.recorder import Recorder

# Before an intent's stream, these name the streams of its early verdicts and of its legal holds.
_BESIDE = (f"{EARLY}/", LEGAL_HOLD)


def record_erasure(project: str, subject: str, stamp: Stamp, draft: Draft) -> list[str]:
    """From here on the content is unreadable.

    Returns the ids of the keys to destroy, the subject's own first. There is none the second time.
    """
    if (own := key_id_of(draft, project, subject)) is None:
        return []
    if not draft.is_erased(project, own):
        _check_not_held(draft, project, own)
    return _record(draft, project, own, SubjectErased(), stamp)


def erasure_covers(recorder: Recorder, envelope: Envelope) -> bool:
    """Whether the log records the erasure of this event's key, or of one that its intent used."""
    project, intent = envelope.project, envelope.stream
    if envelope.key_id and is_erased(recorder, project, envelope.key_id):
        return True
    for prefix in _BESIDE:
        intent = intent.removeprefix(prefix)
    used = (_key_id(recorder, f"{project}/{intent}", last=it) for it in (True, False))
    return any(it and is_erased(recorder, project, it) for it in used)


def carry_out(committer: Committer, project: str, key_id: str, stamp: Stamp) -> Erasure:
    """Drops the content of a recorded erasure from the store, and ends its open intents.

    Each intent has its own commits, so that rulings go on meanwhile.
    """
    intent_ids = committer.read(partial(_intents_of, project, key_id))
    done = Erasure(intents=len(intent_ids))
    for name in (INTENT + it for it in intent_ids):
        streams = [f"{project}/{prefix}{name}" for prefix in ("", *_BESIDE)]
        done.were_clear += sum(committer.write(partial(_strip, it)) for it in streams)
    committer.read(lambda draft: draft.store.forget())  # it may have read them half stripped
    for intent_id in intent_ids:
        done.cancelled += committer.write(partial(_cancel, project, intent_id, stamp))
    return done


def finish_erasures(committer: Committer) -> None:
    """After a restore, which can bring back what an erasure had dropped."""
    store, were_clear = committer.store, 0
    for project in store.projects():
        for key_id in store.names(f"{project}/{ERASURE}"):
            [erasure] = store.history(f"{project}/{ERASURE}{key_id}")
            were_clear += carry_out(committer, project, key_id, erasure.stamp).were_clear
    if were_clear:
        store.recorder.compact()


def restore_keys(store: EventStore, file: Path) -> None:
    """A key that the log says was erased does not come back."""
    store.keyring.restore(file)
    _destroy_erased_keys(store)


def missing_keys(store: EventStore, project: str | None = None) -> str | None:
    """A sentence for people, if subjects' keys are missing."""
    projects = [project] if project else store.projects()
    if not (count := sum(len(_lost_keys(store, it)) for it in projects)):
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
        lost, keyring = _lost_keys(draft.store, project), draft.store.keyring
        for key_id in lost:
            _record(draft, project, key_id, SubjectErased(lost=True), stamp)
        binding = draft.stream(project, KEYRING)
        if binding.state and binding.state.keyring != keyring.make():
            draft.append(binding, KeyringBound(keyring=keyring.make()), stamp)
        return lost

    lost = committer.write(record)
    for key_id in lost:
        carry_out(committer, project, key_id, stamp)
    if lost:
        _destroy_erased_keys(committer.store)
    return len(lost)


def _record(draft: Draft, project: str, own: str, event: SubjectErased, stamp: Stamp) -> list[str]:
    """The erasure of a key, and of those under which its traces began. Returns their ids."""
    streams = (f"{project}/{INTENT}{it}" for it in _intents_of(project, own, draft))
    first = (_key_id(draft.store.recorder, it, last=False) for it in streams)
    key_ids = list(dict.fromkeys([own, *filter(None, first)]))
    for key_id in key_ids:
        if not draft.is_erased(project, key_id):
            draft.append(draft.stream(project, ERASURE + key_id), event, stamp)
    return key_ids


def _key_id(recorder: Recorder, stream_id: str, *, last: bool) -> str | None:
    """Of an intent's first or last event. A trace can begin under a key of its own."""
    for stored in recorder.select_events(stream_id, desc=last, limit=1):
        with suppress(BrainLoopError):  # `verify` names an event that is unreadable
            return envelope_of(stored.state).key_id
    return None


def _destroy_erased_keys(store: EventStore) -> None:
    store.keyring.destroy(
        key_id for project in store.projects() for key_id in store.names(f"{project}/{ERASURE}")
    )


def _intents_of(project: str, key_id: str, draft: Draft) -> list[str]:
    stream = draft.stream(project, SUBJECT + key_id)
    links = (it.event for it in draft.history(stream, 0, stream.version))
    return [it.intent_id for it in links if isinstance(it, SubjectLinked)]


def _check_not_held(draft: Draft, project: str, key_id: str) -> None:
    intent_ids = _intents_of(project, key_id, draft)
    names = {SUBJECT + key_id: "This subject"}
    names |= {INTENT + it: f"Intent {it!r} of this subject" for it in intent_ids}
    for name, what in names.items():
        if is_held(draft, project, name):
            message = f"{what} is under a legal hold, so nothing was erased."
            raise BrainLoopError("ERR_LEGAL_HOLD", message)


def _lost_keys(store: EventStore, project: str) -> list[str]:
    named = list(store.names(f"{project}/{SUBJECT}"))  # first: a key is there before its events
    accounted_for = store.keyring.ids().union(store.names(f"{project}/{ERASURE}"))
    return [key_id for key_id in named if key_id not in accounted_for]


def _strip(stream_id: str, draft: Draft) -> int:
    """Returns how many of its events were never encrypted."""
    rows, were_clear = [], 0
    for position, data in draft.store.placed(stream_id):
        envelope = envelope_of(data)
        was_clear = bool(envelope.content_hash and not envelope.cipher_hash)
        # One that a backup brought back stripped is dropped again, since Kafka has it in clear.
        if was_clear or (envelope.content_hash and not envelope.withheld):
            rows.append((position, as_erased(data)))
        were_clear += was_clear
    drop(draft.store.recorder, rows, was_clear=bool(were_clear))
    return were_clear


def _cancel(project: str, intent_id: str, stamp: Stamp, draft: Draft) -> bool:
    """Nothing is undone: an undo would need the content."""
    stream = draft.stream(project, INTENT + intent_id)
    if stream.state.ending or stream.state.intent.observed:
        return False
    stamp = replace(stamp, at_ns=max(stamp.at_ns, stream.at_ns))
    ended = IntentEnded(ending="cancelled", cause="erasure")
    draft.append(stream, ended, stamp, loop=evolve(stream.state, ended, stamp))
    return True
