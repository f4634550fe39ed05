"""Runs contracts on a Harness with no Loop behind it."""

import itertools
import os
from pathlib import Path

from brainloop.domain.contracts import Contract, FallbackPlan
from brainloop.harness.pace import BLOCKING, finish

PLUGINS = Path(__file__).with_name("plugins.py")
_serial = itertools.count()


class Link:
    def __init__(self, pace=BLOCKING, log=None, choice=None, approved=True):
        self.pace, self.log, self._choice, self._approved = pace, log, choice, approved
        self.questions, self.sent = [], []

    def new_id(self):
        return f"{os.getpid()}-{next(_serial)}"

    def approves(self, contract):
        return self._approved

    async def ask(self, request):
        self.questions.append(request)
        return self._choice or request.default

    async def progress(self, report):
        self.sent.append(report.status)


def contract(action="act", params=None, *, limits=None, **fields):
    given = {"action_id": f"a{next(_serial)}", "intent_id": "i1", "attempt": 1, "effect": "write"}
    return Contract(
        action_type=action,
        params=params or {},
        constraints=limits or {},
        fallback_plan=FallbackPlan(),
        step="s1",
        **given | fields,
    )


def run(harness, *arguments, link=None, **fields):
    return finish(harness.execute(contract(*arguments, **fields), link or Link()))


def marked(mark):
    """The live processes that have `mark` in their environment."""
    found = []
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if mark.encode() in (folder / "environ").read_bytes():
                found.append(int(folder.name))
        except OSError:
            continue
    return found
