"""Runs a reflex's action away from the sensor's thread, so that a hung one stops no sample."""

import atexit
import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from queue import SimpleQueue
from traceback import format_exception_only
from typing import Any, NamedTuple

from brainloop.domain import payloads
from brainloop.domain.policy import Reflex
from brainloop.domain.values import SECOND, Object
from brainloop.harness import threads
from brainloop.harness.pace import BLOCKING, finish

Actions = Mapping[str, Callable[..., object]]

QUEUED = 1024
HUNG_CALLS = 8
_PATIENCE_S = 0.005
_log = logging.getLogger(__name__)


class Turn(NamedTuple):
    rule: Reflex
    timeout_s: float
    sensed_ns: int
    record: Callable[[Object], None]  # takes the fields of Acted


class Actor:
    """One call at a time, in order. One that is past its timeout is left to run on."""

    def __init__(self, actions: Actions, is_armed: Callable[[], bool]) -> None:
        self._actions, self._is_armed = actions, is_armed
        self._turns: SimpleQueue[tuple[Turn, threading.Event] | None] = SimpleQueue()
        self._last = threading.Event()  # set when the newest turn is over
        self._last.set()
        self._hung: list[Future[Any]] = []
        self._thread = threading.Thread(target=self._serve, name="reflex-action", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def act(self, turn: Turn) -> None:
        if self._turns.qsize() >= QUEUED:
            turn.record(_not_started(f"{QUEUED} firings were waiting"))
            return
        idle, over = self._last.is_set(), threading.Event()
        self._last = over
        self._turns.put((turn, over))
        if idle:  # a caller that went on would keep the GIL from the action
            over.wait(_PATIENCE_S)

    def close(self) -> None:
        """Returns once every turn is recorded."""
        atexit.unregister(self.close)
        self._turns.put(None)
        self._thread.join()

    def _serve(self) -> None:
        for turn, over in iter(self._turns.get, None):
            outcome = self._refusal(turn) or self._call(turn)
            if outcome["status"] != "SUCCESS":
                _log.error("The reflex action %s failed. %s", turn.rule.action, outcome["message"])
            turn.record(outcome)
            over.set()

    def _refusal(self, turn: Turn) -> Object | None:
        self._hung = [call for call in self._hung if not call.done()]
        if not self._is_armed():
            return _not_started("the reflex was stopped")
        if turn.rule.action not in self._actions:  # a later version of the policy names it
            return _not_started("this reflex's `actions` do not hold it")
        if time.perf_counter_ns() - turn.sensed_ns > turn.timeout_s * SECOND:
            return _not_started(f"its turn did not come within {turn.timeout_s:g} s")
        if len(self._hung) >= HUNG_CALLS:
            return _not_started(f"{HUNG_CALLS} earlier calls still hang")
        return None

    def _call(self, turn: Turn) -> Object:
        start_ns = time.perf_counter_ns()

        def run() -> None:
            nonlocal start_ns
            start_ns = time.perf_counter_ns()
            finish(BLOCKING.call(self._actions[turn.rule.action], **turn.rule.params))

        call, outcome = threads.start(run), {"status": "SUCCESS"}
        if not finish(BLOCKING.wait(call, turn.timeout_s)):
            self._hung.append(call)
            message = f"It did not end within {turn.timeout_s:g} s, and may still be running."
            outcome = {"status": "TIMEOUT", "message": message}
        elif error := call.exception():
            text = "".join(format_exception_only(error)).strip().encode(errors="replace").decode()
            # Masked before it is cut, since half a credential would not be recognised.
            outcome = {"status": "FAILED", "message": payloads.masked_text(text)[:200]}
        duration_ns = time.perf_counter_ns() - start_ns
        return {**outcome, "reaction_ns": start_ns - turn.sensed_ns, "duration_ns": duration_ns}


def _not_started(why: str) -> Object:
    return {"status": "FAILED", "message": f"Not started: {why}."}
