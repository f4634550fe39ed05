"""Backups, and stores made from a backup or from Kafka."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from msgspec import Struct

from brainloop.domain.errors import BrainLoopError
from brainloop.store import archiving, erasure
from brainloop.store.backup import events_of, read_backup, write_backup
from brainloop.store.committer import Committer
from brainloop.store.opening import open_store
from brainloop.store.recorder import Recorder
from brainloop.store.restore import check_empty, fill
from brainloop.store.settings import Settings
from brainloop.store.signer import Signer

KAFKA = "kafka"


class BackedUp(Struct):
    events: int
    file: str
    subject_keys: int
    keys_file: str | None


class Restored(Struct):
    events: int
    foreign: int = 0  # records on the topic that are not events
    warnings: list[str] = []


def back_up(settings: Settings, file: Path, *, archives: bool = True) -> BackedUp:
    """The keys come second, so that they cover every event. `archives` are copied in."""
    keys_file = file.with_name(f"{file.name}.keys")
    with open_store(settings) as store:
        if not store.recorder.position():  # an unmounted volume must not replace a good backup
            raise BrainLoopError("ERR_NOT_FOUND", "The store holds no events to back up.")
        stored = events_of(store.recorder)
        events = write_backup(file, map(store.archive.whole, stored) if archives else stored)
        keys = store.keyring.back_up(keys_file)
    return BackedUp(events, str(file), keys, str(keys_file) if keys else None)


def restore(settings: Settings, source: str, until: int | None, keys: Path | None) -> Restored:
    if source != KAFKA:
        next(read_backup(Path(source)), None)  # a mistyped name must leave no new store behind
    with closing(Committer(open_store(settings))) as committer:
        store = committer.store
        check_empty(store.recorder)
        if keys:  # a file that cannot be used stops it before anything has changed
            store.keyring.restore(keys)
        restored = _fill_from(source, settings, store.recorder, settings.folder, until)
        store.catch_up()
        erasure.finish_erasures(committer)
        if keys:
            erasure.restore_keys(store, keys)
        resigned = Signer(settings, store.recorder).follow_restore()
        missing = [erasure.missing_keys(store), archiving.missing_archives(store)]
        restored.warnings += filter(None, [*missing, resigned])
        return restored


@contextmanager
def borrowed(settings: Settings, source: str) -> Iterator[Settings]:
    """Of a temporary store that holds what Kafka or a backup does. The real one is not needed."""
    with tempfile.TemporaryDirectory(prefix="brainloop-") as folder:
        own = Settings(
            Path(folder),
            keyring=str(settings.keyring_folder),
            archive=str(settings.archive_folder),
        )
        with closing(Committer(open_store(own))) as committer:
            recorder = committer.store.recorder
            _fill_from(source, settings, recorder, own.folder, None)
            erasure.finish_erasures(committer)
            recorder.change("DELETE FROM timers")  # nothing may happen in it
        yield own


def _fill_from(
    source: str, settings: Settings, recorder: Recorder, scratch: Path, until: int | None
) -> Restored:
    if source != KAFKA:
        if until is not None:
            raise BrainLoopError("ERR_INVALID", "--last-event goes with --from kafka.")
        return Restored(fill(recorder, read_backup(Path(source))))
    from brainloop.store.topic_copy import TopicCopy

    with (
        tempfile.TemporaryDirectory(dir=scratch) as folder,
        closing(TopicCopy(settings, Path(folder, "topic"))) as copy,
    ):
        restored = Restored(fill(recorder, copy.events(until)), copy.foreign)
        if restored.events == copy.size:
            copy.cursor().save(recorder)
        else:
            restored.warnings = ["The topic holds later events: set a new BRAINLOOP_TOPIC."]
        return restored
