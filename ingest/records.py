"""Finds the records in files and folders of JSON and JSON Lines, gzipped or not."""

import gzip
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby, islice
from pathlib import Path
from typing import IO, cast

from msgspec import Struct

from brainloop.domain import limits, payloads
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object

_LINES = (".jsonl", ".ndjson")
_SUFFIXES = tuple(plain + packed for plain in (".json", *_LINES) for packed in ("", ".gz"))
_WRAPPERS = ("simulations", "results", "runs", "conversations", "records", "data")


class Record(Struct):
    file: Path
    position: str
    value: Json = None
    problem: str | None = None
    header: Object = {}  # what its file says of all records
    read_bytes: int = 0  # of the file, so far


def files_in(paths: Iterable[Path]) -> list[Path]:
    files = []
    for path in paths:
        if not path.exists():
            raise BrainLoopError("ERR_INVALID", f"{path} does not exist.")
        inside = sorted(
            file
            for file in path.rglob("*")
            if file.is_file() and file.name.lower().endswith(_SUFFIXES)
            if not any(part.startswith(".") for part in file.relative_to(path).parts)
        )
        if path.is_dir() and not inside:
            raise BrainLoopError("ERR_INVALID", f"{path} holds no {', '.join(_SUFFIXES)} file.")
        files += inside or [path]
    return files


def is_message(value: Json) -> bool:
    if not isinstance(value, dict):
        return False
    inner = value.get("message")
    typed = value.get("type") in ("function_call", "function_call_output", "reasoning")
    return typed or "role" in value or (isinstance(inner, dict) and "role" in inner)


def records_in(file: Path, run_of: Callable[[Object], str]) -> Iterator[Record]:
    """Loose messages are gathered into one record for each `run_of` them."""
    with closing(sqlite3.connect("")) as spool:  # on disk, so that memory does not grow
        spool.execute("CREATE TABLE messages (run, position, message)")
        record = None
        for record in _values(file):
            if is_message(record.value) and "messages" not in record.value:
                row = (run_of(record.value), record.position, payloads.encode(record.value))
                spool.execute("INSERT INTO messages VALUES (?, ?, ?)", row)
            else:
                yield record
        if record is None:
            yield Record(file, "line 1", problem="The file holds no records.")
        rows = spool.execute("SELECT * FROM messages ORDER BY run, rowid")
        for _, group in groupby(rows, key=lambda row: row[0]):
            _, positions, encoded = zip(*group, strict=True)
            messages = [payloads.parse(message) for message in encoded]
            shared = {key: it for message in messages[::-1] for key, it in message.items()}
            for own in ("id", "uuid", "usage", "cost", "cost_usd", "duration"):
                shared.pop(own, None)
            yield Record(file, positions[0], {**shared, "messages": messages})


def _values(file: Path) -> Iterator[Record]:
    name = file.name.lower()
    try:
        with file.open("rb") as raw:
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=raw)) if name.endswith(".gz") else raw
            for record in _parse(file, stream, name.removesuffix(".gz").endswith(_LINES)):
                record.read_bytes = raw.tell()
                yield record
    except (OSError, EOFError, zlib.error) as error:
        yield Record(file, "the file", problem=f"It cannot be read to its end: {error}.")


def _parse(file: Path, stream: IO[bytes], by_line: bool) -> Iterator[Record]:
    lines = _lines(stream)
    start = list(islice(lines, 2))
    if not start:
        return
    first = _parsed(file, *start[0])
    if by_line or (len(start) > 1 and first.problem is None):
        for record in chain([first], (_parsed(file, *line) for line in chain(start[1:], lines))):
            yield from _unwrapped(record) if _wrapped(record.value) else [record]
        return
    if first.problem:
        stream.seek(0)
        first = _parsed(file, 1, stream.read(limits.DOCUMENT_BYTES + 1), limits.DOCUMENT_BYTES)
    first.position = "the file"
    yield from _unwrapped(first)


def _lines(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    number = 0
    while line := stream.readline(limits.BODY_BYTES + 1):
        number += 1
        if not line.isspace():
            yield number, line
        while line and not line.endswith(b"\n"):  # the rest of a line that is too long
            line = stream.readline(limits.MIB)


def _parsed(file: Path, line: int, data: bytes, most: int = limits.BODY_BYTES) -> Record:
    record = Record(file, f"line {line}")
    try:
        if len(data) > most:
            raise BrainLoopError("ERR_TOO_LARGE", f"It is over {most:,} bytes: use shorter lines.")
        record.value = payloads.parse(data)
    except BrainLoopError as error:
        record.problem = error.message
    return record


def _wrapped(value: Json) -> str | None:
    if not isinstance(value, dict) or "messages" in value:
        return None
    return next((key for key in _WRAPPERS if isinstance(value.get(key), list)), None)


def _unwrapped(document: Record) -> Iterator[Record]:
    value, key = document.value, _wrapped(document.value)
    if key is None and not isinstance(value, list):
        yield document
        return
    header = {name: it for name, it in value.items() if name != key} if key else {}
    for number, record in enumerate(value[key] if key else value, start=1):
        yield Record(document.file, f"record {number}", record, header=header)
