"""Reads a project's intents, and shares the reading of many among the processor's cores."""

import gc
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import cache, lru_cache
from itertools import islice
from operator import itemgetter
from typing import TypeVar, cast

from brainloop.domain.commands import Intent
from brainloop.domain.envelope import Recorded
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.loop import Results
from brainloop.domain.observed import results_of
from brainloop.domain.policy import Policy
from brainloop.domain.spans import TraceRevised
from brainloop.domain.streams import CONVERSATION, INTENT
from brainloop.replay.steps import Case, History
from brainloop.store.application import EventStore
from brainloop.store.opening import open_store
from brainloop.store.settings import Settings
from brainloop.store.streams import Stream, fold
from brainloop.store.world import StoredWorld

T = TypeVar("T")
Watcher = Callable[[int, int], object]  # is told how many intents are done, and of how many
Turn = tuple[tuple[int, int, str], tuple[str | None, str | None], Results]  # when, whose, what

_INTENTS_A_JOB = 100
_EVENTS_WORTH_A_POOL = 40_000  # a process takes half a second to start
_MOST_WORKERS = 8
_TURNS_KEPT, _CASES_KEPT = 500, 100
_WITHHELD = {
    "erased": ("ERR_ERASED", "was erased"),
    "locked": ("ERR_KEYRING_MISSING", "is encrypted, and its key is missing"),
    "archived": ("ERR_ARCHIVE_MISSING", "is in an archive that is missing"),
}


class Withheld(BrainLoopError):
    """The content of an intent, or of an earlier turn that it rests on, cannot be read."""

    def __init__(self, intent_id: str, why: str) -> None:
        code, fate = _WITHHELD[why]
        super().__init__(code, f"The content of intent {intent_id!r} {fate}.")
        self.erased, self._given = why == "erased", (intent_id, why)

    def __reduce__(self) -> tuple[type["Withheld"], tuple[str, str]]:
        return Withheld, self._given  # it may have to reach the process that asked


class Reader:
    """`store` must be this reader's own, unless it only reads histories and cases."""

    def __init__(self, settings: Settings, store: EventStore, project: str) -> None:
        self.settings, self.store, self.project = settings, store, project
        self._turn = lru_cache(maxsize=_TURNS_KEPT)(self._read_turn)
        self._kept = lru_cache(maxsize=_CASES_KEPT)(self.case)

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

    def case(self, intent_id: str, history: list[Recorded] | None = None) -> Case:
        return Case(whole(intent_id, history or self.history(intent_id)))

    def cases(self, ids: list[str]) -> Iterator[Case]:
        """Those that can be read. Many incidents are compared with the same few."""
        for intent_id in ids:
            with suppress(Withheld):
                yield self._kept(intent_id)

    def world(self) -> StoredWorld:
        """Ask after reading an intent, which may name a policy that was applied a moment ago."""
        self.store.catch_up()
        return StoredWorld(self._stream)

    def earlier(self, case: Case) -> list[Results]:
        """Of the same agent's turns that began before an observed one, however they arrived."""
        intent, own = case.intent, _turn_of(case)
        added = self._stream(f"{CONVERSATION}{intent.conversation}").state or ()
        turns = [self._turn(it) for it in {it.intent_id for it in added} - {intent.id}]
        before = [it for it in turns if it[1] == own[1] and it[0] < own[0]]
        return [results for *_, results in sorted(before, key=itemgetter(0))]

    def _read_turn(self, intent_id: str) -> Turn:
        return _turn_of(self.case(intent_id))

    def _stream(self, name: str) -> Stream:
        try:
            stream = self.store.stream(f"{self.project}/{name}")
        except BrainLoopError as error:
            for why, (code, _) in _WITHHELD.items():
                if error.code == code:
                    raise Withheld(name.removeprefix(INTENT), why) from None
            raise
        if stream.erased:
            raise Withheld(name.removeprefix(INTENT), "erased")
        return stream

    def share(
        self, job: Callable[["Reader", list[str]], T], ids: Collection[str] | None, watcher: Watcher
    ) -> Iterator[T]:
        """The job's result for each batch of these ids, or of all. Few are under way at once."""
        rest, done, total = self.intent_ids() if ids is None else iter(ids), 0, len(ids or ())
        if ids is None and watcher is not unwatched:
            total = sum(1 for _ in self.intent_ids())
        batches = iter(lambda: list(islice(rest, _INTENTS_A_JOB)), [])
        for size, result in self._results(job, batches):
            watcher(done := done + size, total)
            yield result

    def _results(
        self, job: Callable[["Reader", list[str]], T], batches: Iterator[list[str]]
    ) -> Iterator[tuple[int, T]]:
        small = self.store.recorder.position() < _EVENTS_WORTH_A_POOL
        for batch in batches:
            if len(batch) == _INTENTS_A_JOB and not small:
                break
            yield len(batch), job(self, batch)
        else:
            return
        import loky  # unlike `multiprocessing`, it does not run the caller's script again

        workers = min(loky.cpu_count(), _MOST_WORKERS)
        waiting: deque[tuple[int, Future[T]]] = deque()
        with loky.ProcessPoolExecutor(workers) as pool:
            while batch or waiting:
                if batch:
                    future = pool.submit(_apart, job, self.settings, self.project, batch)
                    waiting.append((len(batch), future))
                    batch = next(batches, [])
                if not batch or len(waiting) > 3 * workers:
                    size, future = waiting.popleft()
                    yield size, future.result()


def unwatched(done: int, total: int) -> None:
    pass


def agent_of(history: History) -> str | None:
    """By facts alone, so that it also answers for an erased intent."""
    opened = cast(Intent, history[0].event)
    revisions = (it.event for it in reversed(history)) if opened.observed else ()
    agents = (it.agent for it in revisions if isinstance(it, TraceRevised) and it.agent)
    return next(agents, opened.agent)


def whole(intent_id: str, history: list[Recorded]) -> list[Recorded]:
    for recorded in history:
        if recorded.withheld:
            raise Withheld(intent_id, recorded.withheld)
    return history


def _turn_of(case: Case) -> Turn:
    intent, told, first = case.intent, case.story, case.history[0].head
    if told:
        start_ns, results = told.start_ns, results_of(told)
    else:
        start_ns, results = None, fold(Stream(""), case.history).state.results
    when = (start_ns or first.at_ns, first.at_ns, intent.id)
    return when, (intent.agent, intent.conversation), results


def no_intent(intent_id: str) -> BrainLoopError:
    return BrainLoopError("ERR_NOT_FOUND", f"There is no intent {intent_id!r}.")


def no_intent_of(policy: Policy) -> BrainLoopError:
    """A misspelt agent must not pass for a policy that changes nothing."""
    message = f"No intent belongs to {', '.join(policy.agents)}, whom that policy governs."
    return BrainLoopError("ERR_NOT_FOUND", message)


def _apart(
    job: Callable[[Reader, list[str]], T], settings: Settings, project: str, ids: list[str]
) -> T:
    return job(_own_reader(settings, project), ids)


@cache
def _own_reader(settings: Settings, project: str) -> Reader:
    gc.freeze()  # or each full collection would walk all that was imported
    gc.set_threshold(20_000)
    return Reader(settings, open_store(settings), project)
