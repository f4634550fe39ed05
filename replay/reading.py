"""Reads a project's intents, and what their rulings could see beyond them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple, cast

from brainloop.domain.commands import Intent
from brainloop.domain.envelope import Recorded
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import TurnLinked
from brainloop.domain.loop import Results
from brainloop.domain.observed import results_of
from brainloop.domain.policy import Policy
from brainloop.domain.retention import ContentUnavailable, erased, unavailable
from brainloop.domain.spans import TraceRevised
from brainloop.domain.streams import CONVERSATION, INTENT
from brainloop.replay.steps import BEFORE_IT_BEGAN, Case, History
from brainloop.store.application import EventStore
from brainloop.store.settings import Settings
from brainloop.store.streams import Stream, fold
from brainloop.store.world import StoredWorld

_TURNS_KEPT, _CASES_KEPT = 500, 100


class _Turn(NamedTuple):
    order: tuple[int, int, str]
    agent: str | None
    conversation: str | None
    results: Results


class _World(StoredWorld):
    """It also knows the turns before an observed intent, which records no link to them."""

    def __init__(
        self, stream: Callable[[str], Stream], before: Callable[[str], list[Results]]
    ) -> None:
        super().__init__(stream)
        self._before = before

    def results_until(self, turn: TurnLinked) -> list[Results]:
        if turn.version == BEFORE_IT_BEGAN:
            return self._before(turn.intent_id)
        return super().results_until(turn)


class Reader:
    """`store` must be this reader's own, unless it only reads histories and cases."""

    def __init__(self, settings: Settings, store: EventStore, project: str) -> None:
        self.settings, self.store, self.project = settings, store, project
        self._cached_case = lru_cache(_CASES_KEPT)(self.case)
        self._cached_turn = lru_cache(_TURNS_KEPT)(self._turn)
        self._cached_before = lru_cache(1)(self._results_before)

    def intent_ids(self) -> Iterator[str]:
        return self.store.intent_ids(self.project)

    def history(self, intent_id: str) -> list[Recorded]:
        history = self.store.history(f"{self.project}/{INTENT}{intent_id}")
        if not history:
            raise no_intent(intent_id)
        if any(it.head.version != version for version, it in enumerate(history, start=1)):
            message = f"Events of {intent_id!r} are missing or moved: run `brainloop replay`."
            raise BrainLoopError("ERR_RECORD_UNREADABLE", message)
        return history

    def case(self, intent_id: str) -> Case:
        return Case(with_content(intent_id, self.history(intent_id)))

    def cases(self, ids: list[str]) -> Iterator[Case]:
        """Those that can be read. Many incidents are compared with the same few."""
        for intent_id in ids:
            with suppress(ContentUnavailable):
                yield self._cached_case(intent_id)

    def world(self) -> StoredWorld:
        """Ask after reading an intent, which may name a policy that was applied a moment ago."""
        self.store.catch_up()
        return _World(self._stream, self._cached_before)

    def _results_before(self, intent_id: str) -> list[Results]:
        """Of the same agent's turns that began before this one, however they arrived."""
        own = self._cached_turn(intent_id)
        added = self._stream(f"{CONVERSATION}{own.conversation}").state or ()
        before = [
            it
            for it in map(self._cached_turn, {it.intent_id for it in added})
            if (it.agent, it.conversation) == (own.agent, own.conversation) and it.order < own.order
        ]
        return [it.results for it in sorted(before, key=attrgetter("order"))]

    def _turn(self, intent_id: str) -> _Turn:
        case = self.case(intent_id)
        if case.story:
            start_ns, results = case.story.start_ns, results_of(case.story)
        else:
            start_ns, results = None, fold(Stream(""), case.history).state.results
        opened_ns = case.history[0].head.at_ns
        order = (start_ns or opened_ns, opened_ns, intent_id)
        return _Turn(order, case.intent.agent, case.intent.conversation, results)

    def _stream(self, name: str) -> Stream:
        stream = self.store.stream(f"{self.project}/{name}")
        if stream.erased:
            raise erased(name.removeprefix(INTENT))
        return stream


def agent_of(history: History) -> str | None:
    """By facts alone, so that it also answers for an erased intent."""
    opened = cast(Intent, history[0].event)
    revisions = (it.event for it in reversed(history)) if opened.observed else ()
    agents = (it.agent for it in revisions if isinstance(it, TraceRevised) and it.agent)
    return next(agents, opened.agent)


def with_content(intent_id: str, history: list[Recorded]) -> list[Recorded]:
    """Raises unless every event has its content."""
    for recorded in history:
        if recorded.withheld:
            raise unavailable(recorded.withheld, intent_id)
    return history


def no_intent(intent_id: str) -> BrainLoopError:
    return BrainLoopError("ERR_NOT_FOUND", f"There is no intent {intent_id!r}.")


def no_intent_of(policy: Policy) -> BrainLoopError:
    """A misspelt agent must not pass for a policy that changes nothing."""
    message = f"No intent belongs to {', '.join(policy.agents)}, whom that policy governs."
    return BrainLoopError("ERR_NOT_FOUND", message)
