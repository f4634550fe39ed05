"""Finds the records in files and folders of JSON, JSON Lines and protobuf, gzipped or not."""

import gzip
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from io import BufferedReader, TextIOWrapper
from itertools import chain
from pathlib import Path
from stat import S_ISDIR

from msgspec import Struct

from brainloop.domain import limits, payloads
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object

_WHOLE = "the file"
_LINES = (".jsonl", ".ndjson")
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
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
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
    # PowerShell writes UTF-16. Bytes that are no text pass through, and spoil only their own line.
    text = TextIOWrapper(stream, json.detect_encoding(stream.peek(4)), "surrogateescape")
    lines, is_jsonl = _lines(text), name.endswith(_LINES)
    if (top := next(lines, None)) is None:
        return
    records = (_parsed(f"line {n}", line, limits.BODY_BYTES) for n, line in chain([top], lines))
    first = next(records)
    if first.problem and (not is_jsonl or top[1].strip() in (b"[", b"{")):
        stream.seek(0)
        yield _parsed(_WHOLE, stream.read(limits.DOCUMENT_BYTES + 1), limits.DOCUMENT_BYTES)
    elif is_jsonl:
        yield from chain([first], records)
    elif second := next(records, None):
        yield from chain([first, second], records)
    else:
        yield Record(_WHOLE, first.value)


def _lines(text: TextIOWrapper) -> Iterator[tuple[int, bytes]]:
    number = 0
    while line := text.readline(limits.BODY_BYTES + 1):
        number += 1
        if not line.isspace():
            yield number, line.encode(errors="surrogateescape")
        while line and not line.endswith("\n"):  # the rest of a line that is too long
            line = text.readline(limits.MIB)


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
