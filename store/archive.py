"""Archive files: whole events, one to a line, in Zstandard frames that can be read one by one."""

import os
import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

import zstandard
from msgspec import Struct

from brainloop.domain.envelope import Envelope, envelope_of, hash_of, is_clear
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import EVENT_BYTES

_SUFFIX = ".jsonl.zst"
_FRAME_BYTES = 512 * 1024
_FRAMES_CACHED = 32
_LEVEL = 9
_PLACE = re.compile(r"(\d{8}-[0-9a-f]{8}):(0|[1-9]\d{0,11}):(0|[1-9]\d{0,11})")  # offset, line


class Written(Struct):
    file: Path
    sha256: str
    size: int
    places: list[str]


class Archive:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._frame = lru_cache(_FRAMES_CACHED)(self._read_frame)

    def write(self, events: list[bytes], before: datetime) -> Written:
        """Returns when the file is on disk."""
        name = f"{before:%Y%m%d}-{os.urandom(4).hex()}"
        compress = zstandard.ZstdCompressor(_LEVEL, write_checksum=True).compress
        packed, frame, lines, places = bytearray(), bytearray(), 0, []
        for count, data in enumerate(events, start=1):
            places.append(f"{name}:{len(packed)}:{lines}")
            frame += data + b"\n"
            lines += 1
            if len(frame) >= _FRAME_BYTES or count == len(events):
                packed += compress(frame)
                frame, lines = bytearray(), 0
        file = self.folder / (name + _SUFFIX)
        try:
            _write_durably(file, packed)
        except OSError as error:
            message = f"Cannot write {file}: {error.strerror}."
            raise BrainLoopError("ERR_UNAVAILABLE", message) from None
        return Written(file, sha256(packed).hexdigest(), len(packed), places)

    def fetch(self, envelope: Envelope) -> bytes | None:
        """The event as it was stored, unless its file is missing or damaged."""
        if place := _PLACE.fullmatch(envelope.archive or ""):
            with suppress(OSError, IndexError, zstandard.ZstdError, BrainLoopError):
                data = self._frame(place[1], int(place[2]))[int(place[3])]
                return data if hash_of(data) == envelope.hash else None
        return None

    def whole(self, data: bytes) -> bytes:
        """Any stored event, as it was before archiving. What was encrypted stays so."""
        if is_clear(data) or not (envelope := envelope_of(data)).archive:
            return data
        if fetched := self.fetch(envelope):
            return fetched
        message = f"The archive file {file_of(envelope)} is missing or damaged in {self.folder}."
        raise BrainLoopError("ERR_ARCHIVE_MISSING", message)

    def _read_frame(self, name: str, offset: int) -> list[bytes]:
        with (self.folder / (name + _SUFFIX)).open("rb") as file:
            file.seek(offset)
            frame, unpacked = zstandard.ZstdDecompressor().decompressobj(), bytearray()
            while not frame.eof and len(unpacked) <= _FRAME_BYTES + EVENT_BYTES:
                if not (chunk := file.read(16 * 1024)):
                    break
                unpacked += frame.decompress(chunk)
        if not frame.eof:
            raise zstandard.ZstdError("The frame is cut short.")
        return bytes(unpacked).split(b"\n")


def file_of(envelope: Envelope) -> str:
    return (envelope.archive or "").partition(":")[0] + _SUFFIX


def _write_durably(file: Path, data: bytearray) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.touch(mode=0o600, exist_ok=False)
    file.write_bytes(data)
    for path in (file, file.parent, file.parent.parent):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
