"""The whole log as one file: the stored events as gzipped JSON Lines, and a line to check them."""

import gzip
import os
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from hashlib import sha256
from pathlib import Path

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import EVENT_BYTES, MIB
from brainloop.store.recorder import Recorder

_EVENT = b'{"format":'


def events_of(recorder: Recorder) -> Iterator[bytes]:
    """Up to the last commit before the call, so it can run beside writers."""
    position, size = 0, recorder.position()
    while position < size:
        position, events = recorder.log(position, min(10_000, size - position), 16 * MIB)
        if not events:
            message = f"The store lacks events after position {position}: run `brainloop verify`."
            raise BrainLoopError("ERR_RECORD_UNREADABLE", message)
        yield from events


def write_backup(file: Path, events: Iterable[bytes]) -> int:
    """The file appears only when it is whole and on disk."""
    count, digest = 0, sha256()
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".backup-") as folder:
            partial = Path(folder, "partial")
            partial.touch(mode=0o600)
            with partial.open("wb") as raw:
                with gzip.GzipFile("", "wb", 1, raw) as packed:
                    for data in events:
                        count += 1
                        digest.update(data)
                        packed.write(data + b"\n")
                    packed.write(_trailer(count, digest.hexdigest()))
                raw.flush()
                os.fsync(raw.fileno())
            partial.replace(file)
    except OSError as error:
        raise BrainLoopError("ERR_INVALID", f"Cannot write {file}: {error.strerror}.") from None
    return count


def read_backup(file: Path) -> Iterator[bytes]:
    """Raises at the end, at the latest, if anything is missing or changed."""
    count, digest = 0, sha256()
    try:
        with gzip.open(file) as lines:
            while (line := lines.readline(2 * EVENT_BYTES)).startswith(_EVENT):
                count += 1
                digest.update(line[:-1])
                yield line[:-1]
            whole = line == _trailer(count, digest.hexdigest()) and not lines.read(1)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        whole = False
    except OSError as error:
        raise BrainLoopError("ERR_INVALID", f"Cannot read {file}: {error.strerror}.") from None
    if not whole:
        message = f"{file} is not a backup, or it is cut off or damaged after {count:,} events."
        raise BrainLoopError("ERR_INVALID", message)


def _trailer(count: int, digest: str) -> bytes:
    return b'{"backup":1,"events":%d,"sha256":"%b"}\n' % (count, digest.encode())
