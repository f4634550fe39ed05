"""An action's limit on concurrency."""

import threading
import time
from concurrent.futures import Future

from brainloop.harness.attempt import Attempt
from brainloop.harness.context import ActionFailed


class Turnstile:
    """Counts the calls of one action, from threads and tasks alike, and queues those too many."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0
        self._queue: dict[Future[None], float] = {}

    def enter(self, most: float) -> Future[None] | None:
        """None if it is let in at once, and otherwise its turn, for `wait`."""
        with self._lock:
            if self._inside < most:
                self._inside += 1
                return None
            turn: Future[None] = Future()
            self._queue[turn] = most
            return turn

    async def wait(self, turn: Future[None], attempt: Attempt, most: float) -> None:
        try:
            await attempt.link.pace.wait(turn, attempt.left_s)
        except BaseException:
            if not self._withdraw(turn):
                self.leave()
            raise
        if self._withdraw(turn):
            name = attempt.contract.action_type
            message = f"{name} runs {most:g} at a time, and its turn did not come in time."
            raise ActionFailed(message, code="ERR_CONCURRENCY_LIMIT")
        attempt.start_ns = time.time_ns()  # the wait is not the action's duration

    def leave(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            for turn, most in self._queue.items():
                if self._inside < most:
                    del self._queue[turn]
                    self._inside += 1
                    turn.set_result(None)
                    break

    def _withdraw(self, turn: Future[None]) -> bool:
        """False if it has been let in."""
        with self._lock:
            return self._queue.pop(turn, None) is not None
