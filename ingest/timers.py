"""Fires deadlines, expiries and overdue actions. Any process may; each fires once."""

from functools import partial

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.views import Caller
from brainloop.ingest.dispatch import TIMER, Clock, Dispatcher
from brainloop.store.committer import Committer
from brainloop.store.draft import Draft

_AT_A_TIME = 200
_AFTER_A_FAILURE_NS = 60 * 10**9


def fire_due(committer: Committer, clock: Clock) -> None:
    while due := committer.store.recorder.timers_due(clock(), _AT_A_TIME):
        results = committer.write_all([partial(_fire, it, clock) for it in due])
        if all(isinstance(result, BrainLoopError) for result in results):
            return


def _fire(stream_id: str, clock: Clock, draft: Draft) -> None:
    draft.timers[stream_id] = clock() + _AFTER_A_FAILURE_NS  # so one bad intent blocks no other
    project, _, name = stream_id.partition("/")
    dispatcher = Dispatcher(draft, Caller(TIMER, "admin", project), clock)
    draft.timers[stream_id] = dispatcher.fire_timers(draft.stream(project, name)).state.due_ns
