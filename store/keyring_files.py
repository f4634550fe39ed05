"""Small SQLite files in the keyring's folder, which is kept apart from the event store."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from brainloop.domain.errors import BrainLoopError

_LOCK_TIMEOUT_S = 60


@contextmanager
def open_database(file: Path, schema: str = "") -> Iterator[sqlite3.Connection]:
    """Commits on leaving. With a `schema`, it makes the file if that is absent.

    There is no write-ahead log: it would keep deleted keys, and cannot be shared between hosts.
    """
    try:
        if schema and not file.exists():
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            file.touch(mode=0o600)
        address = f"{file.resolve().as_uri()}?mode=rw"
        database = sqlite3.connect(address, timeout=_LOCK_TIMEOUT_S, uri=True)
        with closing(database), database:
            database.executescript(
                f"PRAGMA secure_delete = ON; PRAGMA synchronous = EXTRA;{schema}"
            )
            yield database
    except (sqlite3.Error, OSError) as error:
        raise BrainLoopError("ERR_KEYRING_MISSING", f"Cannot use {file}: {error}.") from None
