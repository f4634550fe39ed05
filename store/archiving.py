"""Moves the content of intents that ended long ago from the store into archive files."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import partial

from msgspec import Struct

from brainloop.domain.commands import Verdict
from brainloop.domain.envelope import Envelope, envelope_of, is_clear, mismatch, tail_of, with_tail
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.lifecycle import ENDINGS
from brainloop.domain.limits import MIB
from brainloop.domain.loop import Stamp
from brainloop.domain.retention import ARCHIVES, SUBJECT, ArchiveWritten, Archiving
from brainloop.domain.streams import INTENT
from brainloop.domain.values import to_ns
from brainloop.store.application import EventStore
from brainloop.store.archive import Written, file_of
from brainloop.store.backup import events_of
from brainloop.store.committer import Committer
from brainloop.store.draft import Draft
from brainloop.store.dropped_content import drop
from brainloop.store.legal_holds import is_held

# Of one file. Writers wait while its events are rewritten.
_FILE_EVENTS = 10_000
_FILE_BYTES = 64 * MIB
_WINDOW_EVENTS = 50_000


class _Ended(Struct):
    """An intent, with those of its events whose content is still in the store."""

    name: str
    version: int
    key_id: str | None
    events: list[tuple[int, bytes, Envelope]]

    @property
    def size(self) -> int:
        return sum(len(data) for _, data, _ in self.events)


def archive(committer: Committer, project: str, before: datetime, stamp: Stamp) -> Archiving:
    """Each file is on disk before any row points to it."""
    done = Archiving()

    def not_held() -> Iterator[_Ended]:
        for intent in _ended(committer.store, project, to_ns(before)):
            if committer.read(partial(_is_held, project, intent)):
                done.held += 1
            else:
                yield intent

    for batch in _by_file(not_held()):
        stored = [data for intent in batch for _, data, _ in intent.events]
        written = committer.store.archive.write(stored, before)
        moved = committer.write(partial(_point_at, written, project, batch, before, stamp))
        done.intents += len(moved)
        done.events += sum(len(intent.events) for intent in moved)
        done.moved_bytes += sum(intent.size for intent in moved)
        done.archive_bytes += written.size
        done.files.append(written.file.name)
    return done


def missing_archives(store: EventStore) -> str | None:
    """A sentence for people, if events point to files that are not there. It reads the log."""
    stubs = (envelope_of(it) for it in events_of(store.recorder) if not is_clear(it))
    files = {file_of(it) for it in stubs if it.archive}
    if not (missing := sorted(it for it in files if not (store.archive.folder / it).exists())):
        return None
    return (
        f"Archive files missing from {store.archive.folder}: {len(missing):,}, such as "
        f"{missing[0]}. Facts and KPIs are whole, but the intents in them cannot be shown or "
        "replayed, `verify` fails, and `backup` needs --without-archives. Put the files there, "
        "or set BRAINLOOP_ARCHIVE."
    )


def _by_file(intents: Iterable[_Ended]) -> Iterator[list[_Ended]]:
    batch, events, size = [], 0, 0
    for intent in intents:
        batch.append(intent)
        events, size = events + len(intent.events), size + intent.size
        if events >= _FILE_EVENTS or size >= _FILE_BYTES:
            yield batch
            batch, events, size = [], 0, 0
    if batch:
        yield batch


def _point_at(
    written: Written,
    project: str,
    batch: list[_Ended],
    before: datetime,
    stamp: Stamp,
    draft: Draft,
) -> list[_Ended]:
    """Replaces content by its place in the file. Returns the intents for which it did."""
    places, rows, moved = iter(written.places), [], []
    for intent in batch:
        stubs = [
            (position, with_tail(data, envelope, tail_of("archive", next(places))))
            for position, data, envelope in intent.events
        ]
        if not _has_changed(project, intent, draft):
            rows += stubs
            moved.append(intent)
    event = ArchiveWritten(
        file=written.file.name, sha256=written.sha256, before=before, events=len(rows)
    )
    draft.append(draft.stream(project, ARCHIVES), event, stamp)
    drop(draft.store.recorder, rows, was_clear=not all(it.key_id for it in moved))
    return moved


def _has_changed(project: str, intent: _Ended, draft: Draft) -> bool:
    """Since it was read. A new event may name its subject, who may be erased by now."""
    grown = draft.store.recorder.states(f"{project}/{intent.name}", intent.version, 1)
    erased = intent.key_id and draft.is_erased(project, intent.key_id)
    return bool(grown or erased or _is_held(project, intent, draft))


def _is_held(project: str, intent: _Ended, draft: Draft) -> bool:
    names = [intent.name, SUBJECT + intent.key_id] if intent.key_id else [intent.name]
    return any(is_held(draft, project, name) for name in names)


def _ended(store: EventStore, project: str, before_ns: int) -> Iterator[_Ended]:
    for stream_id in _intents_in_order(store, project):
        events = [(position, data, envelope_of(data)) for position, data in store.placed(stream_id)]
        last = events[-1][2]
        if last.state not in ENDINGS or _ended_ns([it for _, _, it in events]) >= before_ns:
            continue
        # What a subject's intent holds in clear stays where an erasure can reach it.
        events = [it for it in events if it[2].cipher or (it[2].content and not last.key_id)]
        if any(mismatch(data, envelope) for _, data, envelope in events):
            message = f"The events of {stream_id} have been changed: run `brainloop verify`."
            raise BrainLoopError("ERR_RECORD_UNREADABLE", message)
        if events:
            yield _Ended(last.stream, last.version, last.key_id, events)


def _ended_ns(events: list[Envelope]) -> int:
    """An observed intent ended with its last span, which can be long before it was imported."""
    ends = [span.get("end_ns", 0) for it in events for span in it.facts.get("spans", ())]
    return max(ends, default=0) or max(it.at_ns for it in events if it.type != Verdict.type)


def _intents_in_order(store: EventStore, project: str) -> Iterator[str]:
    """In the log's order, so that whoever reads the log reads each file straight through."""
    recorder, column = store.recorder, store.recorder.POSITION
    query = f"""SELECT originator_id FROM stored_events
                WHERE {column} > ? AND {column} <= ? AND originator_version = 1 ORDER BY {column}"""
    for after in range(0, recorder.position(), _WINDOW_EVENTS):
        for (stream_id,) in recorder.rows(query, after, after + _WINDOW_EVENTS):
            if stream_id.startswith(f"{project}/{INTENT}"):
                yield stream_id
