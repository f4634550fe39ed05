"""Group commit: whoever arrives while a commit is under way shares the next one.

The first in line decides for all, and commits on its own thread, inside the store's write
lock. So every ruling sees all that came before it, in any process, and no write can conflict.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from brainloop.domain.errors import BrainLoopError
from brainloop.store.application import EventStore
from brainloop.store.draft import Draft

T = TypeVar("T")
Job = Callable[[Draft], T]

_log = logging.getLogger(__name__)


class _Ticket:
    def __init__(self, jobs: Sequence[Job[Any]]) -> None:
        self.jobs = jobs
        self.outcome: list[Any] | BrainLoopError | None = None  # an error if the commit failed
        self.turn = threading.Lock()  # released when this ticket is first in line
        self.turn.acquire()


class Committer:
    def __init__(self, store: EventStore) -> None:
        self.store = store
        self._store_lock = threading.Lock()
        self._line_lock = threading.Lock()
        self._line: list[_Ticket] = []

    def read(self, job: Job[T]) -> T:
        with self._store_lock:
            self.store.catch_up()
            return job(Draft(self.store))

    def write(self, job: Job[T]) -> T:
        [result] = self.write_all([job])
        if isinstance(result, BrainLoopError):
            raise result
        return result

    def write_all(self, jobs: Sequence[Job[T]]) -> list[T | BrainLoopError]:
        """Returns when the events are on disk. A job that fails leaves none, and fails alone.

        If the commit itself fails it raises, and the jobs are safe to send again.
        """
        ticket = _Ticket(jobs)
        try:
            with self._line_lock:
                self._line.append(ticket)
                first = self._line[0] is ticket
            if not first:
                ticket.turn.acquire()
            if ticket.outcome is None:
                self._serve_line()
        finally:
            # One thread is woken at a time. Woken together, they would only fight over the GIL.
            with self._line_lock:
                first = self._line[0] is ticket
                self._line.remove(ticket)
                if first and self._line:
                    self._line[0].turn.release()
        if isinstance(ticket.outcome, BrainLoopError):
            raise ticket.outcome
        return ticket.outcome or []

    def close(self) -> None:
        with self._store_lock:
            self.store.close()

    def _serve_line(self) -> None:
        group = list(self._line)
        try:
            self._commit(group)
        except BaseException as error:
            refusal = _as_refusal(error)
            for ticket in group:
                ticket.outcome = refusal
            if not isinstance(error, Exception):
                raise

    def _commit(self, group: list[_Ticket]) -> None:
        with self._store_lock:
            draft = Draft(self.store)
            with self.store.recorder.exclusive():
                self.store.catch_up()
                results = [[_attempt(job, draft) for job in ticket.jobs] for ticket in group]
                streams = draft.write()
            self.store.committed(streams, len(draft.events))
        for ticket, its_results in zip(group, results, strict=True):
            ticket.outcome = its_results


def _attempt(job: Job[T], draft: Draft) -> T | BrainLoopError:
    length = len(draft.events)
    try:
        return job(draft)
    except Exception as error:
        refusal = _as_refusal(error)
        if refusal.code == "ERR_UNAVAILABLE":  # the transaction itself may be gone
            raise
        draft.truncate(length)
        return refusal


def _as_refusal(error: BaseException) -> BrainLoopError:
    if isinstance(error, BrainLoopError):
        return error
    if isinstance(error, MemoryError) or not isinstance(error, Exception):
        return BrainLoopError("ERR_UNAVAILABLE", "The commit was interrupted: send it again.")
    _log.error("A command failed", exc_info=error)
    return BrainLoopError("ERR_INTERNAL", f"A bug in BrainLoop ({type(error).__name__}).")
