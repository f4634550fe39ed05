"""Opens what the settings name. The default mode loads no driver that it does not use."""

from brainloop.domain.envelope import FORMAT
from brainloop.domain.errors import BrainLoopError
from brainloop.store.application import EventStore
from brainloop.store.recorder import Recorder
from brainloop.store.settings import Settings
from brainloop.store.sqlite import SqliteRecorder


def open_recorder(settings: Settings) -> Recorder:
    """A release that writes a later format says so in the mark `format`."""
    recorder = _recorder_of(settings)
    try:
        check_format("The store", int(recorder.mark("format") or 1))
    except BrainLoopError:
        recorder.close()
        raise
    return recorder


def check_format(what: str, found: int) -> None:
    if found > FORMAT:
        message = (
            f"{what} has format {found}, which is newer than this BrainLoop's {FORMAT}: upgrade."
        )
        raise BrainLoopError("ERR_INVALID", message)


def _recorder_of(settings: Settings) -> Recorder:
    settings.make_folder()
    if settings.store:
        from brainloop.store.postgres import PostgresRecorder

        return PostgresRecorder(settings.store)
    try:
        return SqliteRecorder(settings.sqlite_file)
    except OSError as error:
        raise settings.unusable(error) from None


def open_store(settings: Settings) -> EventStore:
    return EventStore(open_recorder(settings), settings)
