"""Writes that run on after their attempt is over, since Python cannot stop a thread."""

import logging
from collections.abc import Callable
from concurrent.futures import Future
from inspect import isawaitable
from typing import Any

from brainloop.domain.contracts import Contract
from brainloop.domain.values import digest
from brainloop.harness import threads
from brainloop.harness.attempt import Attempt, Outcome
from brainloop.harness.context import ActionFailed, status_of


class LateCalls:
    def __init__(self) -> None:
        self._running: dict[str, Future[bool]] = {}  # each ends with whether the call returned

    def watch(self, attempt: Attempt, call: Future[Any], report: Callable[[Outcome], None]) -> None:
        """Hands `report` the call's outcome when it ends, if that removes the doubt."""
        key, ended = _key(attempt.contract), Future[bool]()

        def end() -> None:
            try:
                if outcome := _outcome(attempt, call):
                    report(outcome)
            except Exception as error:  # the client may be closed; the doubt then stays
                text = "The late result of action %s is not on record: %s"
                logging.getLogger("brainloop").warning(text, attempt.contract.action_id, error)
            self._running.pop(key, None)
            ended.set_result(call.exception() is None)

        self._running[key] = ended
        call.add_done_callback(lambda _: threads.start(end))  # never on the event loop's thread

    async def wait_for_earlier(self, attempt: Attempt) -> None:
        """Raises ActionFailed if this attempt would repeat a late call of its intent."""
        earlier = self._running and self._running.get(_key(attempt.contract))
        if not earlier:
            return
        name = attempt.contract.action_type
        if not await attempt.link.pace.wait(earlier, attempt.left_s):
            message = f"The same call of {name} was late, and is still running."
            raise ActionFailed(message, code="ERR_EARLIER_CALL")
        if earlier.result():
            message = f"The same call of {name} was late, and has now returned."
            raise ActionFailed(message, code="ERR_EARLIER_CALL", retryable=False)


def _key(contract: Contract) -> str:
    return digest([contract.intent_id, contract.action_type, contract.params])


def _outcome(attempt: Attempt, call: Future[Any]) -> Outcome | None:
    if error := call.exception():
        return Outcome(**status_of(error)) if isinstance(error, ActionFailed) else None
    if attempt.outcome_of is None or isawaitable(call.result()):
        return None
    return attempt.outcome_of(call.result())
