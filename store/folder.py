"""The data folder."""

from pathlib import Path

from brainloop.domain.errors import BrainLoopError
from brainloop.store.application import EventStore
from brainloop.store.sqlite import SqliteRecorder


def open_store(folder: Path) -> EventStore:
    try:
        if not folder.is_dir():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        return EventStore(SqliteRecorder(folder))
    except OSError as error:
        message = f"Cannot use {folder} as the data folder: {error.strerror}."
        raise BrainLoopError("ERR_INVALID", message) from None
