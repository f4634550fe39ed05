"""Puts each recorded command through the production `decide`, and compares what comes out."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, cast

import msgspec
from msgspec import Struct

from brainloop.domain.commands import Command
from brainloop.domain.decide import decide
from brainloop.domain.envelope import Recorded
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import LoopEvent, Ruling, Settlement, TurnLinked
from brainloop.domain.hearing import Context, Entry, World
from brainloop.domain.loop import Loop, Results
from brainloop.domain.policy import Policy
from brainloop.domain.values import Event, Json
from brainloop.domain.views import Divergence

_WORDING = {"message"}  # may quote a library, whose texts change
_BOOKKEEPING = _WORDING | {"policy", "trial", "shadow", "seen", "tallies", "draws", "checked"}


class _Named(Struct, frozen=True):
    version: str
    policy: Policy


class _RecordedWorld(Struct):
    """Answers as the world did then. A tally that the record does not hold reads as zero."""

    now: World
    seen: dict[str, float]
    instead: Policy | None

    def policy(self, version: str) -> Policy:
        return self.instead or self.now.policy(version)

    def tally(self, key: str) -> float:
        return self.seen.get(key, 0.0)

    def results_until(self, turn: TurnLinked) -> list[Results]:
        return self.now.results_until(turn)


def first_divergence(
    intent_id: str, history: list[Recorded], world: World, instead: Policy | None = None
) -> Divergence | None:
    """Under the policy versions that the rulings name, or under `instead`."""
    loop: Loop | None = None
    ignored = _BOOKKEEPING if instead else _WORDING
    own: dict[str, float] = {}  # a what-if's new quota counts this intent's earlier actions
    for caused in _by_command(history):
        first = caused[0].head
        try:
            context = _context(caused, world, instead, own)
            entries = decide(loop, cast(Command, caused[0].event), context)
        except (BrainLoopError, KeyError, AssertionError, AttributeError, RuntimeError) as error:
            refusal = ("accepted", True, False)
            return _divergence(intent_id, first.version, first.type, refusal, str(error))
        for version, (recorded, entry) in enumerate(zip_longest(caused, entries), first.version):
            if difference := _difference(recorded, entry, ignored):
                event = (recorded or entry).event.type
                return _divergence(intent_id, version, event, difference, _why(recorded, entry))
        loop = entries[-1].loop
        for entry in entries if instead else ():
            if isinstance(entry.event, Ruling | Settlement):
                own |= entry.event.tallies
    return None


def _by_command(history: list[Recorded]) -> Iterator[list[Recorded]]:
    starts = [n for n, it in enumerate(history) if not (n and isinstance(it.event, LoopEvent))]
    return (history[start:end] for start, end in zip_longest(starts, starts[1:]))


def _context(
    caused: list[Recorded], now: World, instead: Policy | None, own: dict[str, float]
) -> Context:
    seen: dict[str, float] = {}
    policy, trial, previous_turn = _Named("what-if", instead) if instead else None, None, None
    for event in (recorded.event for recorded in caused):
        if isinstance(event, Ruling | Settlement):
            seen = event.seen | seen
        if isinstance(event, Ruling) and instead is None:
            policy = _Named(event.policy, now.policy(event.policy)) if event.policy else None
            trial = _Named(event.trial, now.policy(event.trial)) if event.trial else None
        elif isinstance(event, TurnLinked):
            previous_turn = event
    return Context(
        caused[0].stamp, _RecordedWorld(now, own | seen, instead), policy, trial, previous_turn
    )


Difference = tuple[str, Json, Json]  # a field, its recorded value and its recomputed one


def _difference(
    recorded: Recorded | None, entry: Entry | None, ignored: set[str]
) -> Difference | None:
    if (
        recorded is None
        and entry
        and isinstance(entry.event, Ruling)
        and entry.loop.intent.observed
    ):
        return "ruling", "ran", entry.event.ruling
    if recorded is None or entry is None or recorded.event.type != entry.event.type:
        return "event", recorded and recorded.event.type, entry and entry.event.type
    if recorded.event != entry.event:
        then, now = _fields(recorded.event), _fields(entry.event)
        for field in then:
            if field not in ignored and then[field] != now[field]:
                return _narrowed(field, then[field], now[field])
    if recorded.head.state != entry.loop.state:
        return "state", recorded.head.state, entry.loop.state
    return None


def _fields(event: Event) -> dict[str, Any]:
    return cast(
        dict[str, Any], msgspec.json.decode(msgspec.json.encode(msgspec.structs.asdict(event)))
    )


def _narrowed(path: str, then: Json, now: Json) -> Difference:
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        then, now = dict(enumerate(then)), dict(enumerate(now))
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then | now:
            if then.get(key) != now.get(key):
                return _narrowed(f"{path}.{key}", then.get(key), now.get(key))
    return path, then, now


def _why(*sides: Recorded | Entry | None) -> str | None:
    for event in (side.event for side in reversed(sides) if side):
        if isinstance(event, Ruling | Settlement) and event.code:
            return f"{getattr(event, 'rule', None) or event.code}: {event.message}"
    return None


def _divergence(
    intent_id: str, version: int, event: str, difference: Difference, message: str | None
) -> Divergence:
    field, recorded, recomputed = difference
    return Divergence(
        intent_id=intent_id,
        version=version,
        event=event,
        cause="ruling",
        field=field,
        recorded=recorded,
        recomputed=recomputed,
        message=message,
    )
