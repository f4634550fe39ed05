"""Moves the content of intents that ended long ago from the store into archive files."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from msgspec import Struct

from brainloop.domain import custody
from brainloop.domain.commands import Verdict
from brainloop.domain.envelope import Envelope, envelope_of, mismatch, tail_of, with_tail
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.lifecycle import ENDINGS
from brainloop.domain.limits import MIB
from brainloop.domain.loop import Stamp
from brainloop.domain.streams import INTENT
from brainloop.domain.values import to_ns
from brainloop.store.application import EventStore
from brainloop.store.archive import Written
from brainloop.store.committer import Committer
from brainloop.store.custody import is_held
from brainloop.store.draft import Draft

# Of one file. Writers wait while its events are rewritten.
_FILE_EVENTS = 10_000
_FILE_BYTES = 64 * MIB
_WINDOW_EVENTS = 50_000


class _Due(Struct):
    """An intent, with those of its events whose content is still in the store."""

    name: str
    key_id: str | None
    last_position: int
    events: list[tuple[int, bytes, Envelope]]


def archive(
    committer: Committer, project: str, before: datetime, published: int | None, stamp: Stamp
) -> custody.Archiving:
    """Kafka must have an event whole, so nothing after the position `published` is touched."""
    done = custody.Archiving()
    batch: list[_Due] = []
    events = size = 0
    for due in _ended(committer.store, project, to_ns(before)):
        if committer.read(partial(_is_held, project, due)):
            done.held += 1
        elif published is not None and due.last_position > published:
            done.unpublished += 1
        else:
            batch.append(due)
            events += len(due.events)
            size += sum(len(data) for _, data, _ in due.events)
        if events >= _FILE_EVENTS or size >= _FILE_BYTES:
            _move(committer, project, batch, before, stamp, done)
            batch, events, size = [], 0, 0
    if batch:
        _move(committer, project, batch, before, stamp, done)
    return done


def _move(
    committer: Committer,
    project: str,
    batch: list[_Due],
    before: datetime,
    stamp: Stamp,
    done: custody.Archiving,
) -> None:
    """The file is on disk before any row changes."""
    stored = [data for due in batch for _, data, _ in due.events]
    written = committer.store.archive.write(stored, before)
    moved = committer.write(partial(_point_at, written, project, batch, before, stamp))
    done.intents += len(moved)
    done.events += sum(len(due.events) for due in moved)
    done.moved_bytes += sum(len(data) for due in moved for _, data, _ in due.events)
    done.archive_bytes += written.size
    done.files.append(written.file.name)


def _point_at(
    written: Written, project: str, batch: list[_Due], before: datetime, stamp: Stamp, draft: Draft
) -> list[_Due]:
    places, rows, moved = iter(written.places), [], []
    for due in batch:
        stubs = [
            (position, with_tail(data, envelope, tail_of("archive", next(places))))
            for position, data, envelope in due.events
        ]
        erased = due.key_id and draft.is_erased(project, due.key_id)
        if not (erased or _is_held(project, due, draft)):  # either may have happened meanwhile
            rows += stubs
            moved.append(due)
    event = custody.ArchiveWritten(
        file=written.file.name, sha256=written.sha256, before=before, events=len(rows)
    )
    draft.append(draft.stream(project, custody.ARCHIVES), event, stamp)
    draft.store.recorder.rewrite(rows)
    return moved


def _is_held(project: str, due: _Due, draft: Draft) -> bool:
    names = [due.name, custody.SUBJECT + due.key_id] if due.key_id else [due.name]
    return any(is_held(draft, project, name) for name in names)


def _ended(store: EventStore, project: str, before_ns: int) -> Iterator[_Due]:
    for stream_id in _intents_in_order(store, project):
        events = [(position, data, envelope_of(data)) for position, data in store.placed(stream_id)]
        last_position, _, last = events[-1]
        if last.state not in ENDINGS or _ended_ns([it for _, _, it in events]) >= before_ns:
            continue
        # What a subject's intent holds in clear stays where an erasure can reach it.
        events = [it for it in events if it[2].cipher or (it[2].content and not last.key_id)]
        if any(mismatch(data, envelope) for _, data, envelope in events):
            message = f"The events of {stream_id} have been changed: run `brainloop verify`."
            raise BrainLoopError("ERR_RECORD_UNREADABLE", message)
        if events:
            yield _Due(last.stream, last.key_id, last_position, events)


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
