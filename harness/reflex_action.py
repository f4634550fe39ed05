"""Runs a reflex's action away from the sensor's thread, so that a hung one stops no sample."""

import atexit
import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from queue import Queue
from traceback import format_exception_only

from brainloop.domain import payloads
from brainloop.domain.policy import Reflex
from brainloop.domain.values import SECOND, Object
from brainloop.harness import threads
from brainloop.harness.pace import BLOCKING, finish

Actions = Mapping[str, Callable[..., object]]

QUEUED = 1024
HUNG_CALLS = 8
_PATIENCE_S = 0.005  # how long the sensor's thread waits for an action
_STUCK_NS = SECOND // 20
_log = logging.getLogger(__name__)


@dataclass
class Turn:
    """One firing's turn to act."""

    rule: Reflex
    timeout_s: float
    sensed_ns: int
    record: Callable[[Object], None]  # takes the fields of Acted
    call: Future[None] | None = None
    start_ns: int = 0


class Actor:
    """One call at a time, in order. One that is past its timeout is left to run on.

    A thread of its own watches over the turns that are slow, and starts those behind them.
    """

    def __init__(self, actions: Actions, is_armed: Callable[[], bool]) -> None:
        self._actions, self._is_armed = actions, is_armed
        self._lock, self._slow = threading.Lock(), Queue[Turn | None]()
        self._caught_up = threading.Event()
        self._latest: tuple[Future[None], int]  # a call, and when it began
        self._hung: list[Future[None]] = []
        self._thread = threading.Thread(target=self._watch, name="reflex-action", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def act(self, turn: Turn) -> None:
        """Waits a moment: a caller that went on at once would keep the GIL from the action."""
        with self._lock:
            if self._slow.unfinished_tasks >= QUEUED:
                _refuse(turn, f"{QUEUED} firings were waiting")
            elif self._slow.unfinished_tasks:
                self._caught_up.clear()
                self._slow.put(turn)
                if not self._is_stuck():
                    self._caught_up.wait(_PATIENCE_S)
            elif call := self._start(turn):
                if finish(BLOCKING.wait(call, _PATIENCE_S)):
                    self._conclude(turn, call)
                else:
                    self._slow.put(turn)

    def close(self) -> None:
        """Returns once every turn is recorded."""
        atexit.unregister(self.close)
        with self._lock:
            self._slow.put(None)
        self._thread.join()

    def _watch(self) -> None:
        for turn in iter(self._slow.get, None):
            if call := turn.call or self._start(turn):
                finish(BLOCKING.wait(call, turn.timeout_s))
                self._conclude(turn, call)
            self._slow.task_done()
            if not self._slow.unfinished_tasks:
                self._caught_up.set()

    def _is_stuck(self) -> bool:
        """Whether waiting for the call under way would only hold up the samples."""
        call, start_ns = self._latest
        return not call.done() and time.perf_counter_ns() - start_ns > _STUCK_NS

    def _start(self, turn: Turn) -> Future[None] | None:
        def run() -> None:
            turn.start_ns = time.perf_counter_ns()
            finish(BLOCKING.call(self._actions[turn.rule.action], **turn.rule.params))

        self._hung = [call for call in self._hung if not call.done()]
        turn.start_ns = time.perf_counter_ns()
        if not self._is_armed():
            _refuse(turn, "the reflex was stopped")
        elif turn.rule.action not in self._actions:  # a later version of the policy names it
            _refuse(turn, "this reflex's `actions` do not hold it")
        elif turn.start_ns - turn.sensed_ns > turn.timeout_s * SECOND:
            _refuse(turn, f"its turn did not come within {turn.timeout_s:g} s")
        elif len(self._hung) >= HUNG_CALLS:
            _refuse(turn, f"{HUNG_CALLS} earlier calls still hang")
        else:
            turn.call = threads.start(run)
            self._latest = turn.call, turn.start_ns
        return turn.call

    def _conclude(self, turn: Turn, call: Future[None]) -> None:
        times = {
            "reaction_ns": turn.start_ns - turn.sensed_ns,
            "duration_ns": time.perf_counter_ns() - turn.start_ns,
        }
        if not call.done():
            self._hung.append(call)
            message = f"It did not end within {turn.timeout_s:g} s, and may still be running."
            _fail(turn, "TIMEOUT", message, **times)
        elif error := call.exception():
            text = "".join(format_exception_only(error)).strip().encode(errors="replace").decode()
            # Masked before it is cut, since half a credential would not be recognised.
            _fail(turn, "FAILED", payloads.masked_text(text)[:200], **times)
        else:
            turn.record({"status": "SUCCESS", **times})


def _refuse(turn: Turn, why: str) -> None:
    _fail(turn, "FAILED", f"Not started: {why}.")


def _fail(turn: Turn, status: str, message: str, **times: int) -> None:
    _log.error("The reflex action %s failed. %s", turn.rule.action, message)
    turn.record({"status": status, "message": message, **times})
