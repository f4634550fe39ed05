"""The manual's pages, and the fenced blocks on them."""

import re
from typing import NamedTuple

from tests.support import ROOT

_NAMES = ["README.md", "CONTRIBUTING.md", "examples/README.md"]
_NAMES += sorted(f"docs/{it.name}" for it in (ROOT / "docs").glob("*.md"))
_FENCE = re.compile(r"(?:^`(\S+)`\n\n)?^```(\w*)\n(.*?)^```", re.S | re.M)
PAGES = {name: (ROOT / name).read_text() for name in _NAMES}


class Block(NamedTuple):
    file: str  # named on the line above it, if the reader is to save it
    language: str
    code: str


def blocks(page):
    return [Block(*it) for it in _FENCE.findall(PAGES[page])]


def prose(page):
    return _FENCE.sub("", PAGES[page])
