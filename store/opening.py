"""Opens what the settings name. The default mode loads no driver that it does not use."""

from brainloop.store.application import EventStore
from brainloop.store.recorder import Recorder
from brainloop.store.settings import Settings
from brainloop.store.sqlite import SqliteRecorder


def open_recorder(settings: Settings) -> Recorder:
    folder = settings.make_folder()
    if settings.store:
        from brainloop.store.postgres import PostgresRecorder

        return PostgresRecorder(settings.store)
    try:
        return SqliteRecorder(folder)
    except OSError as error:
        raise settings.unusable(error) from None


def open_store(settings: Settings) -> EventStore:
    return EventStore(open_recorder(settings), settings)
