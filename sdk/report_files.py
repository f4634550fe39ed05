"""Finds the checkpoint in whatever an auditor has kept of a report."""

import os
import re
from pathlib import Path

from brainloop.domain.errors import BrainLoopError

# Text copied from a PDF loses the note's empty line, and breaks its last. Editors spoil its dash.
_NOTE = re.compile(
    r"(brainloop/[\w/]+)\s+(\d+)\s+([A-Za-z0-9+/]{43}=)\s+\S+ \1\s+((?:[A-Za-z0-9+/]\s*){91}=)"
)
_MONTH = re.compile(r'(?:--month |"month": ?"|"month",")(\d{4}-\d\d)')


def read_report(file: str | os.PathLike[str]) -> tuple[str, str | None]:
    """The checkpoint, and the month if the file names it. The last stands: users' text is first."""
    try:
        text = Path(file).read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise BrainLoopError("ERR_INVALID", f"Cannot read {file}: {error.strerror}.") from None
    if not (notes := _NOTE.findall(text.replace("\\n", "\n"))):
        message = (
            f"{file} holds no checkpoint. Give what `brainloop checkpoint` printed, a report's "
            ".html, .csv or .json file, or text copied from the last page of its PDF."
        )
        raise BrainLoopError("ERR_INVALID", message)
    origin, size, root, signature = notes[-1]
    note = f"{origin}\n{size}\n{root}\n\n— {origin} {''.join(signature.split())}\n"
    return note, (_MONTH.findall(text) or [None])[-1]
