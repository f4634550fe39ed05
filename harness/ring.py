"""A bounded log in a mapped file, which threads and processes share and a crash does not lose.

The file is a header, one state byte for each slot, and the slots. Entry `n` lives in slot
`n % slots`. A writer skips the numbers whose slot is still unshipped, so one stuck entry never
holds up the others. The state byte is written last, so a killed writer leaves an entry whole or
absent. After a power cut any page can be an old one, so all that is read has a checksum.
"""

import fcntl
import logging
import mmap
import os
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

from brainloop.domain.errors import BrainLoopError

_MAGIC = b"BLRING01"
_SHAPE = struct.Struct("<8sII")  # magic, slots, bytes in a slot
_NEWEST = struct.Struct("<Q")
_SLOT = struct.Struct("<QIIII")  # number; size and checksum of the record, and of the attachment
_NEWEST_AT, _STATES_AT = _SHAPE.size, _SHAPE.size + _NEWEST.size
_EMPTY, _UNSHIPPED, _SHIPPED = range(3)
_log = logging.getLogger("brainloop")


class Entry(NamedTuple):
    number: int
    record: bytes
    attachment: bytes = b""


class _Lock:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._threads = descriptor, threading.Lock()

    def __enter__(self) -> None:
        self._threads.acquire()
        try:
            # lockf would not keep apart two rings that one process has opened on one file.
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        except BaseException:
            self._threads.release()
            raise

    def __exit__(self, *_: object) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        self._threads.release()


class Ring:
    """Open it again after a fork."""

    def __init__(self, path: str | os.PathLike[str], slots: int, slot_bytes: int) -> None:
        self.path, self._slots, self._slot_bytes = Path(path), slots, slot_bytes
        self._slots_at = _STATES_AT + slots
        self._unsynced: set[Path] = set()  # files of attachments that did not fit their slot
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
        self._lock = _Lock(self._file.fileno())
        with self._lock:
            self._lay_out()
            self._map = mmap.mmap(self._file.fileno(), 0)
            self._mend()

    def append(self, record: bytes, attachment: bytes = b"") -> int | None:
        """The entry's number, or None if every slot is unshipped.

        The record must fit a slot. The attachment can be of any size, and is wiped on shipping.
        """
        room = self._slot_bytes - _SLOT.size
        if len(record) > room:
            raise ValueError(f"A record holds {room} bytes at most, not {len(record)}")
        inline, memory = len(record) + len(attachment) <= room, self._map
        with self._lock:
            first = number = self._newest() + 1
            while memory[state_at := _STATES_AT + number % self._slots] == _UNSHIPPED:
                number += 1
                if number == first + self._slots:
                    return None
            if not inline:
                self._overflow(number).touch(0o600)
                self._overflow(number).write_bytes(attachment)
                self._unsynced.add(self._overflow(number))
            checks = len(record), crc32(record), len(attachment), crc32(attachment)
            head = _SLOT.pack(number, *checks)
            data, at = head + record + (attachment if inline else b""), self._slot_at(number)
            memory[state_at] = _EMPTY
            memory[_NEWEST_AT:_STATES_AT] = _NEWEST.pack(number)
            memory[at : at + len(data)] = data
            memory[state_at] = _UNSHIPPED
            return number

    def mark_shipped(self, number: int) -> None:
        # The lock keeps a writer from reusing the slot meanwhile, after another has shipped it.
        # It costs more than all the rest, and is spared while writers are half a ring away.
        if self._newest() - number < self._slots // 2:
            self._wipe(number)
        else:
            with self._lock:
                self._wipe(number)

    def backlog(self) -> int:
        return self._map[_STATES_AT : self._slots_at].count(_UNSHIPPED)

    def unshipped_numbers(self) -> list[int]:
        """Oldest first."""
        return sorted(map(self._number_in, self._unshipped_slots()))

    def waiting(self, number: int) -> Entry | None:
        """That entry with its attachment, if it is unshipped and whole."""
        with self._lock:
            return self._waiting(number)

    def poll(self, after: int = 0) -> list[Entry]:
        """The records above that number, shipped or not, oldest first."""
        with self._lock:
            newest = self._newest()
            recent = range(max(after, newest - self._slots) + 1, newest + 1)
            stuck = [number for number in self.unshipped_numbers() if after < number < recent.start]
            found = ((number, self._record(number)) for number in (*stuck, *recent))
            return [Entry(number, record) for number, record in found if record is not None]

    def flush(self) -> None:
        """Puts it on disk now. The kernel would do so within about half a minute."""
        with self._lock:
            files, self._unsynced = self._unsynced, set()
        for path in (*files, self.path, self.path.parent):
            with suppress(FileNotFoundError):  # it has been shipped
                descriptor = os.open(path, os.O_RDONLY)
                try:
                    os.fsync(descriptor)  # unlike the map's own flush, it lets other threads run
                finally:
                    os.close(descriptor)

    def close(self) -> None:
        self._map.close()
        self._file.close()

    def _lay_out(self) -> None:
        """Makes the file, or completes one whose making was cut short."""
        shape = _SHAPE.pack(_MAGIC, self._slots, self._slot_bytes)
        found = self._file.read(_SHAPE.size)
        if any(found) and found != shape:
            message = f"{self.path} is not this ring buffer. Move it away to start a new one."
            raise BrainLoopError("ERR_INVALID", message)
        self._file.seek(0)
        self._file.write(shape)
        missing = self._slots_at + self._slots * self._slot_bytes - self._file.seek(0, os.SEEK_END)
        # Real zeros: on a full disk, a write to a hole in a mapped file kills the process.
        self._file.write(bytes(max(0, missing)))
        self._file.flush()

    def _mend(self) -> None:
        """Frees the slots that a power cut has torn, which would be in the way for ever."""
        for index in self._unshipped_slots():
            number, at = self._number_in(index), self._slot_at(index)
            if number % self._slots != index or self._waiting(number) is None:
                _log.warning("A torn entry of %s is dropped.", self.path)
                self._overflow(index).unlink(missing_ok=True)
                self._map[at : at + self._slot_bytes] = bytes(self._slot_bytes)
                self._map[_STATES_AT + index] = _EMPTY
            elif number > self._newest():
                self._map[_NEWEST_AT:_STATES_AT] = _NEWEST.pack(number)

    def _waiting(self, number: int) -> Entry | None:
        record, at = self._record(number), self._slot_at(number)
        if record is None or self._map[self._state_at(number)] != _UNSHIPPED:
            return None
        *_, size, checksum = _SLOT.unpack_from(self._map, at)
        start, attachment = _SLOT.size + len(record), b""
        if start + size <= self._slot_bytes:
            attachment = self._map[at + start : at + start + size]
        else:
            with suppress(FileNotFoundError):
                attachment = self._overflow(number).read_bytes()
        return Entry(number, record, attachment) if crc32(attachment) == checksum else None

    def _wipe(self, number: int) -> None:
        at, state_at = self._slot_at(number), self._state_at(number)
        found, record_bytes, _, attached, _ = _SLOT.unpack_from(self._map, at)
        if found != number or self._map[state_at] != _UNSHIPPED:
            return
        start = _SLOT.size + record_bytes
        if start + attached <= self._slot_bytes:
            self._map[at + start : at + start + attached] = bytes(attached)
        else:
            self._overflow(number).unlink(missing_ok=True)
        self._map[state_at] = _SHIPPED

    def _record(self, number: int) -> bytes | None:
        at = self._slot_at(number)
        found, size, checksum, *_ = _SLOT.unpack_from(self._map, at)
        record = self._map[at + _SLOT.size : at + min(_SLOT.size + size, self._slot_bytes)]
        whole = self._map[self._state_at(number)] != _EMPTY and crc32(record) == checksum
        return record if whole and size and found == number else None

    def _unshipped_slots(self) -> Iterator[int]:
        state, at = bytes([_UNSHIPPED]), _STATES_AT
        while (at := self._map.find(state, at, self._slots_at) + 1) > 0:
            yield at - 1 - _STATES_AT

    def _number_in(self, index: int) -> int:
        return int(_SLOT.unpack_from(self._map, self._slot_at(index))[0])

    def _newest(self) -> int:
        number: int = _NEWEST.unpack_from(self._map, _NEWEST_AT)[0]
        return number

    def _state_at(self, number: int) -> int:
        return _STATES_AT + number % self._slots

    def _slot_at(self, number: int) -> int:
        return self._slots_at + number % self._slots * self._slot_bytes

    def _overflow(self, number: int) -> Path:
        return self.path.with_name(f"{self.path.name}.{number % self._slots}")
