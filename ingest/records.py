"""Finds the records in files and folders of JSON, JSON Lines and protobuf, gzipped or not."""

import gzip
import zlib
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader
from itertools import chain
from pathlib import Path
from stat import S_ISDIR

from msgspec import Struct

from brainloop.domain import limits, payloads
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object

_WHOLE = "the file"
_LINES = (".jsonl", ".ndjson")
_INDENTED = (b"[\n", b"[\r\n", b"{\n", b"{\r\n")
_BINARY = (".pb", ".binpb")
_SUFFIXES = tuple(plain + gz for plain in (".json", *_LINES, *_BINARY) for gz in ("", ".gz"))
_TABLES = (".csv", ".tsv", ".xlsx", ".xls", ".ods")
_WRAPPERS = ("simulations", "results", "runs", "conversations", "records", "data")


class Record(Struct):
    position: str
    value: Json = None  # or the bytes of a protobuf file
    problem: str | None = None
    header: Object = {}  # what its file says of all records
    read_bytes: int = 0  # of the file, so far


IsRun = Callable[[Json], bool]
_Opened = BufferedReader | gzip.GzipFile


def files_in(paths: Iterable[Path]) -> list[Path]:
    try:
        return [file for path in paths for file in _files_at(path)]
    except OSError as error:
        raise BrainLoopError("ERR_INVALID", f"{error.filename}: {error.strerror}.") from None


def _files_at(path: Path) -> list[Path]:
    if not S_ISDIR(path.stat().st_mode):
        if path.suffix.lower() in _TABLES:
            message = f"{path} is a table, not a log. `brainloop verdicts` reads one of verdicts."
            raise BrainLoopError("ERR_INVALID", message)
        return [path]
    files = sorted(
        file
        for file in path.rglob("*")
        if file.is_file() and file.name.lower().endswith(_SUFFIXES)
        if not any(part.startswith(".") for part in file.relative_to(path).parts)
    )
    if not files:
        raise BrainLoopError("ERR_INVALID", f"{path} holds no {', '.join(_SUFFIXES)} file.")
    return files


def records_in(file: Path, is_run: IsRun) -> Iterator[Record]:
    """A list of records is taken apart, unless `is_run` says that it is one run's messages."""
    name, record = file.name.lower(), None
    try:
        with file.open("rb") as raw:
            stream: _Opened = gzip.GzipFile(fileobj=raw) if name.endswith(".gz") else raw
            for value in _values(stream, name.removesuffix(".gz")):
                for record in _unwrapped(value, is_run):
                    record.read_bytes = raw.tell()
                    yield record
    except (OSError, EOFError, zlib.error) as error:
        position = f"after {record.position}" if record else _WHOLE
        yield Record(position, problem=f"It cannot be read to its end: {error}.")
    else:
        if record is None:
            yield Record(_WHOLE, problem="It holds no records.")


def _values(stream: _Opened, name: str) -> Iterator[Record]:
    if name.endswith(_BINARY):
        data = stream.read(limits.DOCUMENT_BYTES + 1)
        fits = len(data) <= limits.DOCUMENT_BYTES
        yield Record(_WHOLE, data) if fits else _parsed(_WHOLE, data, limits.DOCUMENT_BYTES)
        return
    is_indented = stream.peek(1).startswith(_INDENTED)  # whatever its name says
    lines = (_parsed(f"line {number}", line, limits.BODY_BYTES) for number, line in _lines(stream))
    first = None if name.endswith(_LINES) and not is_indented else next(lines, None)
    if first is None:
        yield from lines
    elif first.problem:
        stream.seek(0)
        yield _parsed(_WHOLE, stream.read(limits.DOCUMENT_BYTES + 1), limits.DOCUMENT_BYTES)
    elif second := next(lines, None):
        yield from chain([first, second], lines)
    else:
        yield Record(_WHOLE, first.value)


def _lines(stream: _Opened) -> Iterator[tuple[int, bytes]]:
    number = 0
    while line := stream.readline(limits.BODY_BYTES + 1):
        number += 1
        if not line.isspace():
            yield number, line
        while line and not line.endswith(b"\n"):  # the rest of a line that is too long
            line = stream.readline(limits.MIB)


def _parsed(position: str, data: bytes, most: int) -> Record:
    if len(data) > most:
        return Record(
            position, problem=f"It is over {most:,} bytes: write a shorter record a line."
        )
    try:
        return Record(position, payloads.parse(data))
    except BrainLoopError as error:
        return Record(position, problem=error.message)


def _unwrapped(record: Record, is_run: IsRun) -> Iterator[Record]:
    value, header, whole = record.value, {}, record.position == _WHOLE
    if isinstance(value, dict):
        key = next((key for key in _WRAPPERS if isinstance(value.get(key), list)), None)
        if key and not is_run(value):
            value, header = value[key], {name: it for name, it in value.items() if name != key}
    # A file that is one list of messages may mix runs, so each message is a record.
    if not isinstance(value, list) or (not whole and is_run(value)):
        yield record
        return
    within = "" if whole else f"{record.position}, "
    for number, item in enumerate(value, start=1):
        yield Record(f"{within}record {number}", item, header=header)
