"""The rows of a table as people save it: CSV, a workbook or JSON Lines."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import charset_normalizer
from msgspec import Struct
from python_calamine import CalamineError, CalamineWorkbook

from brainloop.domain import limits
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object
from brainloop.ingest.records import records_in

_JSON = (".json", ".jsonl", ".ndjson")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50  # rows, of which those before it are a title
_MOST_CELLS = 20_000_000
_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="\w+:(([A-Z]{1,3})(\d{1,7}))"')

IsHeader = Callable[[Collection[str]], bool]
Sheet = tuple[str, Iterable[Sequence[Json]]]  # what to put before "row 7", and the rows


class Row(Struct):
    position: str
    cells: Object = {}  # by `column_name`
    problem: str | None = None


def column_name(heading: Json) -> str:
    """`Intent ID`, `intentId` and `intent_id` are one name."""
    return re.sub(r"[\W_]+", "", str(heading)).casefold()


def rows_in(file: Path, is_header: IsHeader, wanted: str) -> Iterator[Row]:
    """Of every sheet that has a header. `wanted` says what one looks like, for when none has."""
    name = file.name.lower()
    try:
        if file.stat().st_size > limits.BODY_BYTES:
            raise BrainLoopError("ERR_TOO_LARGE", f"{file} is over {limits.BODY_BYTES:,} bytes.")
        if name.removesuffix(".gz").endswith(_JSON):
            yield from _json_rows(file, is_header, wanted)
            return
        is_workbook = name.endswith(_WORKBOOKS)
        sheets = _workbook(file) if is_workbook else _readings_of_text(file)
        found, seen = False, list[Json]()
        for where, rows in sheets:
            numbered = enumerate(rows, start=1)
            for _, cells in islice(numbered, _HEADER_WITHIN):
                seen = max(seen, [it for it in cells if it != ""], key=len)
                if is_header(header := [column_name(it) for it in cells]):
                    found = True
                    yield from _below(header, numbered, where, is_workbook)
                    break
            if found and not is_workbook:
                return
    except (OSError, CalamineError, csv.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise BrainLoopError("ERR_INVALID", f"Cannot read {file}: {reason}.") from None
    if not found:
        raise _no_header(file, wanted, seen)


def _below(
    header: list[str], rows: Iterable[tuple[int, Sequence[Json]]], where: str, is_workbook: bool
) -> Iterator[Row]:
    for number, cells in rows:
        row = Row(f"{where}row {number}")
        if [column_name(it) for it in cells] == header:  # two exports, one after the other
            continue
        for name, cell in zip(header, cells, strict=False):
            value = cell.strip() if isinstance(cell, str) else cell
            if value != "" and row.cells.setdefault(name, value) != value and name:
                row.problem = f"Two columns are named {name!r}, and they differ."
        if not is_workbook and any(it.strip() for it in cells[len(header) :]):
            row.problem = "It has more cells than the header: put quotes around text."
        if row.cells:
            yield row


# The reader then names the damage.
_DAMAGED_ZIP = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


def _check_extent(file: Path) -> None:
    """A sheet is read with all its empty cells, and running out of memory would end the process."""
    with suppress(*_DAMAGED_ZIP), zipfile.ZipFile(file) as book:
        for name in (it for it in book.namelist() if it.startswith("xl/worksheets/")):
            with book.open(name) as sheet:
                last = _LAST_CELL.search(sheet.read(4096))
            if last and _column_number(last[2]) * int(last[3]) > _MOST_CELLS:
                raise BrainLoopError(
                    "ERR_TOO_LARGE",
                    f"A sheet of {file} reaches to cell {last[1].decode()}, and the limit is "
                    f"{_MOST_CELLS:,} cells. Delete the stray rows and columns, or save it as CSV.",
                )


def _column_number(letters: bytes) -> int:
    return sum((it - ord("A") + 1) * 26**n for n, it in enumerate(reversed(letters)))


def _workbook(file: Path) -> Iterator[Sheet]:
    _check_extent(file)
    with file.open("rb") as raw, CalamineWorkbook.from_filelike(raw) as book:
        for name in book.sheet_names:
            where = f"sheet {name}, " * (len(book.sheet_names) > 1)
            sheet = book.get_sheet_by_name(name, load_merged_cells=True)
            rows = sheet.to_python(skip_empty_area=False)
            for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                for row in rows[top + 1 : bottom + 1]:  # a merged cell speaks for all its rows
                    row[left : left + 1] = rows[top][left : left + 1]
            yield where, rows


def _readings_of_text(file: Path) -> Iterator[Sheet]:
    """The right separator is the one that gives a header."""
    text = str(charset_normalizer.from_bytes(file.read_bytes()).best() or "")
    for separator in _SEPARATORS:
        lines = io.StringIO(text, newline="")
        yield "", _closed(csv.reader(lines, delimiter=separator, skipinitialspace=True), text)


def _closed(rows: Iterator[list[str]], text: str) -> Iterator[list[str]]:
    """A quote that is never closed would swallow the rows after it without a word."""
    cells: list[str] = []
    for cells in rows:
        yield cells
    if cells and "\n" in cells[-1].strip() and not text.rstrip().endswith('"'):
        raise csv.Error(f"the quote before {cells[-1][:30]!r} is never closed")


def _json_rows(file: Path, is_header: IsHeader, wanted: str) -> Iterator[Row]:
    rows = []
    for record in records_in(file, lambda _: False):
        if isinstance(record.value, dict):
            given = (
                (key, it.strip() if isinstance(it, str) else it) for key, it in record.value.items()
            )
            cells = {column_name(key): it for key, it in given if it not in (None, "")}
            rows.append(Row(record.position, cells))
        else:
            rows.append(Row(record.position, problem=record.problem or "It is not an object."))
    names = dict.fromkeys(name for row in rows for name in row.cells)
    if names and not is_header(names):
        raise _no_header(file, wanted, names)
    yield from rows


def _no_header(file: Path, wanted: str, seen: Iterable[Json]) -> BrainLoopError:
    has = ", ".join(str(it)[:40] for it in islice(seen, 20)) or "nothing"
    return BrainLoopError("ERR_INVALID", f"{file} needs {wanted}. It has: {has}.")
