"""Puts each recorded command through the production `decide`, and compares what comes out."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, cast, get_args

import msgspec
from msgspec import Struct

from brainloop.domain.commands import Command
from brainloop.domain.decide import decide
from brainloop.domain.envelope import Recorded
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import LoopEvent, Ruling, Settlement, TurnLinked
from brainloop.domain.hearing import Context, Entry, World
from brainloop.domain.incidents import Difference
from brainloop.domain.loop import Loop, Results
from brainloop.domain.policy import Policy, Versioned
from brainloop.domain.retention import ContentUnavailable
from brainloop.domain.values import Event
from brainloop.domain.views import Divergence
from brainloop.replay.backtest_intent import Rejudged
from brainloop.replay.diff import differences
from brainloop.replay.steps import Case

_READ_TALLIES = (Ruling, Settlement)
_LOOP_EVENTS = frozenset(get_args(LoopEvent))
_WORDING = {"message"}  # may quote a library, whose texts change
_BOOKKEEPING = _WORDING | {"policy", "trial", "shadow", "seen", "tallies", "draws", "checked"}


class _Named(Struct, frozen=True):
    """A policy with the version that rulings are to name."""

    version: str
    policy: Policy


def as_draft(policy: Policy) -> Versioned:
    return _Named(f"{policy.name} (draft)", policy)


class _RecordedWorld(Struct):
    """Answers as the world did then."""

    now: World
    seen: dict[str, float]
    instead: Policy | None
    own: dict[str, float]  # the use of quotas that the record does not know

    def context(self, caused: list[Recorded]) -> Context:
        """In which the first of these events was decided."""
        self.seen, trial, previous_turn = {}, None, None
        policy = as_draft(self.instead) if self.instead else None
        for recorded in caused[1:]:
            event = recorded.event
            if isinstance(event, _READ_TALLIES) and event.seen:
                self.seen = event.seen | self.seen
            if type(event) is Ruling and self.instead is None:
                policy, trial = self._named(event.policy), self._named(event.trial)
            elif type(event) is TurnLinked:
                previous_turn = event
        return Context(caused[0].stamp, self, policy, trial, previous_turn)

    def _named(self, version: str | None) -> _Named | None:
        return _Named(version, self.now.policy(version)) if version else None

    def policy(self, version: str) -> Policy:
        return self.instead or self.now.policy(version)

    def tally(self, key: str) -> float:
        return self.seen[key] if key in self.seen else self.own.get(key, 0.0)

    def results_until(self, turn: TurnLinked) -> list[Results]:
        return self.now.results_until(turn)


def first_divergence(
    intent_id: str,
    history: list[Recorded],
    world: World,
    instead: Policy | None = None,
    used: dict[str, float] | None = None,
) -> Divergence | None:
    """Under the policy versions that the rulings name, or under `instead`.

    `used` is what other intents had taken from quotas that the record does not know.
    """
    if instead and (told := (case := Case(history)).story) and not told.governed_by:
        judged = Rejudged(case, instead, world, used or {})
        return first_divergence(intent_id, history, world) or _objection(intent_id, case, judged)
    loop: Loop | None = None
    ignored = _BOOKKEEPING if instead else _WORDING
    then = _RecordedWorld(world, {}, instead, dict(used or {}))
    for caused in _by_command(history):
        first = caused[0].head
        try:
            entries = decide(loop, cast(Command, caused[0].event), then.context(caused))
        except ContentUnavailable:
            raise
        except (BrainLoopError, KeyError, AssertionError, AttributeError, RuntimeError) as error:
            refusal = Difference("accepted", True, False)
            return _divergence(intent_id, first.version, first.type, refusal, str(error))
        for version, (recorded, entry) in enumerate(zip_longest(caused, entries), first.version):
            if difference := _difference(recorded, entry, ignored):
                event = (recorded or entry).event.type
                return _divergence(intent_id, version, event, difference, _why(recorded, entry))
            if instead and isinstance(entry.event, _READ_TALLIES):
                then.own |= entry.event.tallies
        loop = entries[-1].loop
    return None


def _objection(intent_id: str, case: Case, judged: Rejudged) -> Divergence | None:
    """The first call that would have been denied or held."""
    hits = [it for it in judged.hits if it.effect != "contradict"]
    if not hits:
        return None
    first = min((it for it in hits if it.place == hits[0].place), key=lambda it: it.effect == "ask")
    version, ruling = first.place.version, "held" if first.effect == "ask" else "rejected"
    event, message = case.history[version - 1].head.type, f"{first.rule}: {first.message}"
    return _divergence(intent_id, version, event, Difference("ruling", "ran", ruling), message)


def _by_command(history: list[Recorded]) -> Iterator[list[Recorded]]:
    starts = [n for n, it in enumerate(history) if not (n and type(it.event) in _LOOP_EVENTS)]
    return (history[start:end] for start, end in zip_longest(starts, starts[1:]))


def _difference(
    recorded: Recorded | None, entry: Entry | None, ignored: set[str]
) -> Difference | None:
    if recorded is None or entry is None or type(recorded.event) is not type(entry.event):
        return Difference("event", recorded and recorded.event.type, entry and entry.event.type)
    if recorded.event is not entry.event and recorded.event != entry.event:
        then, now = _fields(recorded.event), _fields(entry.event)
        for field in then:
            if field not in ignored and then[field] != now[field]:
                whole = Difference(field, then[field], now[field])
                return next(differences(field, then[field], now[field]), whole)
    if recorded.head.state != entry.loop.state:
        return Difference("state", recorded.head.state, entry.loop.state)
    return None


def _fields(event: Event) -> dict[str, Any]:
    return cast(
        dict[str, Any], msgspec.json.decode(msgspec.json.encode(msgspec.structs.asdict(event)))
    )


def _why(*sides: Recorded | Entry | None) -> str | None:
    for event in (side.event for side in reversed(sides) if side):
        if isinstance(event, Ruling | Settlement) and event.code:
            return f"{getattr(event, 'rule', None) or event.code}: {event.message}"
    return None


def _divergence(
    intent_id: str, version: int, event: str, difference: Difference, message: str | None
) -> Divergence:
    return Divergence(
        intent_id=intent_id,
        version=version,
        event=event,
        cause="ruling",
        field=difference.field,
        recorded=difference.one,
        recomputed=difference.other,
        message=message,
    )
