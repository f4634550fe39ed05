"""One command before the Loop: what it may consult, and the events it has led to so far."""

from typing import Protocol

from msgspec import Struct

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import IntentEvent, TurnLinked
from brainloop.domain.evolve import evolve
from brainloop.domain.lifecycle import LEGAL
from brainloop.domain.loop import Loop, Results, Stamp
from brainloop.domain.policy import Policy, Versioned


class World(Protocol):
    """What lies outside one intent. Events record what was read, so replay can answer too."""

    def policy(self, version: str) -> Policy: ...

    def tally(self, key: str) -> float:
        """A quota's use, a run of failures or a halt. Zero if never set."""

    def results_until(self, turn: TurnLinked) -> list[Results]:
        """Of that turn and those before it, oldest first."""


class Context(Struct, frozen=True):
    stamp: Stamp
    world: World
    policy: Versioned | None = None
    trial: Versioned | None = None
    previous_turn: TurnLinked | None = None


class Entry(Struct, frozen=True):
    event: IntentEvent
    loop: Loop  # after the event


def halt_key(agent: str, action: str | None = None) -> str:
    return f"halt\t{agent}\t{action or ''}"


class Hearing:
    def __init__(self, loop: Loop, context: Context) -> None:
        self.loop = loop
        self.context = context
        self.at_ns = context.stamp.at_ns
        self.entries: list[Entry] = []
        self._written: dict[str, float] = {}
        self._seen: dict[str, float] = {}

    def record(self, event: IntentEvent) -> None:
        before, after = self.loop, evolve(self.loop, event, self.context.stamp)
        if after.state not in LEGAL[before.state] and not before.intent.observed:
            raise RuntimeError(f"{event.type} would move {before.state} to {after.state}")
        self.loop = after
        self.entries.append(Entry(event, after))

    def tally(self, key: str) -> float:
        value = self._written[key] if key in self._written else self.context.world.tally(key)
        self._seen.setdefault(key, value)  # replay starts from the value before any write
        return value

    def add(self, amounts: dict[str, float]) -> dict[str, float]:
        """Moves tallies, and returns their new values."""
        moved = {key: max(0.0, round(self.tally(key) + by, 9)) for key, by in amounts.items()}
        self._written |= moved
        return moved

    def halted(self, action: str | None = None) -> bool:
        key = halt_key(self.loop.agent, action)
        if self.context.world.tally(key):
            self._seen[key] = 1.0
            return True
        return False

    def check_may_run(self, action: str) -> None:
        if self.loop.paused:
            raise BrainLoopError("ERR_WRONG_STATE", "The intent is paused: resume it first.")
        if self.halted() or self.halted(action):
            raise BrainLoopError("ERR_HALTED", f"Agent {self.loop.agent} may not {action}: halted.")

    def take_seen(self) -> dict[str, float]:
        """What was read since the last call, for the event that rests on it."""
        seen, self._seen = self._seen, {}
        return seen
