"""The rows of a table as people save it: CSV, a workbook or JSON Lines."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path

import charset_normalizer
from msgspec import Struct

from brainloop.domain import limits
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object
from brainloop.ingest.records import records_in
from brainloop.ingest.workbooks import Line, sheets_in

_JSON = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # rows, of which those before it are a title


class Row(Struct):
    position: str
    cells: Object = {}  # by field, without the empty ones
    problem: str | None = None


class Columns(Struct):
    headings: dict[str, list[str]]  # for each field, the best first
    required: tuple[str, ...]
    hint: str  # for when a table lacks one of those

    def among(self, header: Iterable[Json]) -> dict[str, str]:
        """The field of each column, by its `_name`. Empty if this is not the table's header."""
        found = self._found(header)
        return found if set(found.values()) >= set(self.required) else {}

    def _found(self, header: Iterable[Json]) -> dict[str, str]:
        given, found = set(map(_name, header)), {}
        for field, headings in self.headings.items():
            if name := next((it for it in map(_name, headings) if it in given), None):
                found[name] = field
                given.remove(name)
        return found

    def missing_from(self, file: Path, seen: Collection[Json]) -> BrainLoopError:
        missing = [it for it in self.required if it not in self._found(seen).values()]
        needs = " and ".join(f"a column {self.headings[it][0]!r}" for it in missing)
        has = ", ".join(str(it)[:40] for it in islice(seen, 20)) or "nothing"
        return BrainLoopError("ERR_INVALID", f"{file} needs {needs}. {self.hint} It has: {has}.")


def rows_in(file: Path, columns: Columns, encoding: str | None) -> list[Row]:
    """Of every sheet that has the header."""
    name = file.name.lower()
    try:
        if file.stat().st_size > limits.BODY_BYTES:
            raise BrainLoopError("ERR_TOO_LARGE", f"{file} is over {limits.BODY_BYTES:,} bytes.")
        if name.removesuffix(".gz").endswith(_JSON):
            return _json_rows(file, columns)
        if name.endswith(_WORKBOOKS):
            return _sheet_rows(file, sheets_in(file), columns)
        return _sheet_rows(file, {"": _csv_lines(file, _text(file, encoding), columns)}, columns)
    except OSError as error:
        raise BrainLoopError("ERR_INVALID", f"Cannot read {file}: {error.strerror}.") from None


def _name(heading: Json) -> str:
    """`Intent ID`, `intentId` and `intent_id` are one name."""
    return re.sub(r"[\W_]+", "", str(heading)).casefold()


def _text(file: Path, encoding: str | None) -> str:
    """A table has too few accents to tell its code page by, so none is guessed."""
    allowed = [encoding] if encoding else ["utf_8", "utf_16"]
    if (text := charset_normalizer.from_path(file, cp_isolation=allowed).best()) is None:
        raise BrainLoopError(
            "ERR_INVALID",
            f"{file} is not {encoding or 'UTF-8'} text. Save it as CSV UTF-8, or name its encoding:"
            " Excel writes --encoding cp1252 in Western Europe and the Americas.",
        )
    return str(text)


def _csv_lines(file: Path, text: str, columns: Columns) -> list[Line]:
    saved = io.StringIO(text, newline="").readlines()

    def fit(separator: str) -> tuple[bool, int]:
        """The right one gives the header. Failing that, the widest row is shown to the user."""
        top = list(csv.reader(saved[:_HEADER_WITHIN], delimiter=separator))
        return any(map(columns.among, top)), max(map(len, top), default=0)

    lines: list[Line] = []
    try:
        separator = max(_SEPARATORS, key=fit)
        # Unless it is strict, a quote that is never closed swallows the rows after it.
        for cells in csv.reader(saved, delimiter=separator, skipinitialspace=True, strict=True):
            lines.append((len(lines) + 1, cells))
    except csv.Error as error:
        message = f"Cannot read {file}: check the quotes in row {len(lines) + 1} ({error})."
        raise BrainLoopError("ERR_INVALID", message) from None
    return lines


def _sheet_rows(file: Path, sheets: dict[str, list[Line]], columns: Columns) -> list[Row]:
    tables = {name: _from_header(lines, columns) for name, lines in sheets.items()}
    if not any(tables.values()):
        tops = (cells for lines in sheets.values() for _, cells in lines[:_HEADER_WITHIN])
        seen = max(([it for it in cells if it != ""] for cells in tops), key=len, default=[])
        raise columns.missing_from(file, seen)
    return [
        row
        for name, lines in tables.items()
        if lines
        for row in _rows(lines, columns, f"sheet {name}, " if len(sheets) > 1 else "")
    ]


def _from_header(lines: list[Line], columns: Columns) -> list[Line]:
    top = enumerate(lines[:_HEADER_WITHIN])
    return next((lines[place:] for place, (_, cells) in top if columns.among(cells)), [])


def _rows(lines: list[Line], columns: Columns, where: str) -> Iterator[Row]:
    (_, header), *body = lines
    fields = columns.among(header)
    places = [(place, fields[it]) for place, it in enumerate(map(_name, header)) if it in fields]
    for number, cells in body:
        given = ((field, cells[place]) for place, field in places if place < len(cells))
        row = _row(f"{where}row {number}", given)
        if any(it.strip() for it in cells[len(header) :]):  # only in CSV
            row.problem = "It has more cells than the header: put quotes around text."
        # The header comes again where two exports were joined.
        if row.cells and {_name(it): field for field, it in row.cells.items()} != fields:
            yield row


def _json_rows(file: Path, columns: Columns) -> list[Row]:
    records = list(records_in(file, lambda _: False))
    keys = dict.fromkeys(key for it in records if isinstance(it.value, dict) for key in it.value)
    fields = columns.among(keys)
    if keys and not fields:
        raise columns.missing_from(file, keys)
    known = {key: fields[_name(key)] for key in keys if _name(key) in fields}
    return [
        _row(it.position, ((known[key], it.value[key]) for key in it.value if key in known))
        if isinstance(it.value, dict)
        else Row(it.position, problem=it.problem or "It is not an object.")
        for it in records
    ]


def _row(position: str, given: Iterable[tuple[str, Json]]) -> Row:
    row = Row(position)
    for field, cell in given:
        value = cell.strip() if isinstance(cell, str) else cell
        if value not in (None, "") and row.cells.setdefault(field, value) != value:
            row.problem = f"Two columns give its {field}, and they differ."
    return row
