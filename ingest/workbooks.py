"""The rows of an XLSX, XLS or ODS workbook, read in a process with a cap on its memory.

The library lays a sheet out with all its empty cells before it tells how many there are, and ends
its process if they do not fit.
"""

import pickle
import re
import resource
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from brainloop.domain import limits
from brainloop.domain.errors import BrainLoopError

Line = tuple[int, list[Any]]  # a row's number, and its cells


def sheets_in(file: Path) -> dict[str, list[Line]]:
    """By name, without their empty rows."""
    with file.open("rb") as raw:
        command = [sys.executable, "-P", "-m", __name__]
        done = subprocess.run(command, stdin=raw, capture_output=True, check=False)
    if done.returncode == 0:
        return dict(pickle.loads(done.stdout))
    said = done.stderr.decode(errors="replace").strip()
    if re.search("memory allocation|MemoryError|Cell limit", said):
        raise BrainLoopError(
            "ERR_TOO_LARGE",
            f"{file} needs over {limits.WORKBOOK_BYTES:,} bytes of memory. A cell far from the "
            "others does that: delete the rows and columns beyond the table, or save it as CSV.",
        )
    cause = "it is damaged" if "Traceback" in said else said
    raise BrainLoopError("ERR_INVALID", f"Cannot read {file}: {cause}.")


def _lines(sheet: CalamineSheet) -> list[Line]:
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:  # a merged cell speaks for all its rows
            row[left : left + 1] = rows[top][left : left + 1]
    return [(number, row) for number, row in enumerate(rows, start=1) if row.count("") < len(row)]


def _main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # the host may allow less
        resource.setrlimit(resource.RLIMIT_DATA, (limits.WORKBOOK_BYTES,) * 2)
    try:
        book = CalamineWorkbook.from_filelike(sys.stdin.buffer)
        sheets = (book.get_sheet_by_name(it, load_merged_cells=True) for it in book.sheet_names)
        pickle.dump({sheet.name: _lines(sheet) for sheet in sheets}, sys.stdout.buffer)
    except CalamineError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    _main()
