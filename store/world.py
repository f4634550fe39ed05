"""What a Loop can see beyond its own intent."""

from collections.abc import Callable

from brainloop.domain.events import TurnLinked
from brainloop.domain.loop import Loop, Results
from brainloop.domain.policy import Policy
from brainloop.domain.project import Project
from brainloop.domain.streams import INTENT, PROJECT, TALLY
from brainloop.store.streams import Stream

_EMPTY = Project()


class StoredWorld:
    def __init__(self, stream: Callable[[str], Stream]) -> None:
        self._stream = stream
        self.project: Project = stream(PROJECT).state or _EMPTY

    def policy(self, version: str) -> Policy:
        return self.project.versions[version].policy

    def tally(self, key: str) -> float:
        if key.startswith("halt"):
            return float(key in self.project.halts)
        return self._stream(TALLY + key).state or 0.0

    def results_until(self, turn: TurnLinked) -> list[Results]:
        found = []
        link: TurnLinked | None = turn
        while link:
            loop: Loop = self._stream(INTENT + link.intent_id).state
            found.append(loop.results_until(link.version))
            link = loop.previous_turn
        return found[::-1]
