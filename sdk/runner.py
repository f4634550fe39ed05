"""Briefs the Brain, proposes, executes and reports, until the intent ends or has to wait.

It keeps nothing that matters: each turn starts from what the Loop says, so it resumes anywhere.
"""

import time
from collections import defaultdict
from collections.abc import Callable

from msgspec.structs import replace

from brainloop.domain.commands import Claim, Intent, StatusReport, StepDecision
from brainloop.domain.contracts import Contract
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.lifecycle import ENDINGS
from brainloop.domain.requests import ViewQuery
from brainloop.domain.values import SECOND, Json, Object
from brainloop.domain.views import Answer, IntentView
from brainloop.harness.functions import Harness
from brainloop.sdk import operations
from brainloop.sdk.briefing import Brain, Briefing
from brainloop.sdk.connection import Connection, new_id

Environment = Object | Callable[[], Object] | None

_REJECTIONS_IN_A_ROW = 5
_POLL_S = 0.2
# Someone else moved the intent on: a person, a timer or another runner.
_OVERTAKEN = {
    "ERR_STALE",
    "ERR_INTENT_ENDED",
    "ERR_ACTION_CLAIMED",
    "ERR_ACTION_CLOSED",
    "ERR_WRONG_STATE",
    "ERR_HALTED",
}


class Runner:
    def __init__(
        self, connection: Connection, brain: Brain, harness: Harness, environment: Environment
    ) -> None:
        self._connection, self._brain, self._harness = connection, brain, harness
        self._environment = environment
        self._results: dict[str, list[Json]] = defaultdict(list)
        self._rejections = 0
        self._view: IntentView

    def run(self, intent: Intent, wait_s: float) -> IntentView:
        self._open(intent)
        give_up_at = time.monotonic() + wait_s
        while self._view.state not in ENDINGS:
            if self._advance():
                continue
            if time.monotonic() >= give_up_at:
                break
            time.sleep(_POLL_S)
            self._refresh()
        return replace(self._view, results=dict(self._results))

    def _open(self, intent: Intent) -> None:
        try:
            self._absorb(self._connection.send(intent, view_since=0).intent)
        except BrainLoopError as error:
            if error.code != "ERR_ID_REUSED":
                raise
            # A deadline worked out from the clock differs on each call, and is no reason to stop.
            view = self._connection.call(operations.INTENT, intent_id=intent.id)
            same = (intent.goal, intent.agent or view.agent, intent.constraints)
            if view.observed or (view.goal, view.agent, view.constraints) != same:
                raise
            self._absorb(view)

    def _advance(self) -> bool:
        """False if there is nothing to do but wait."""
        view = self._view
        if view.state == "paused":
            return False
        for running in view.running:
            if not running.claimed:
                return self._claim(running.contract)
            if running.contract.effect == "read":  # its runner may be gone, and reading is harmless
                self._execute([running.contract])
                return True
        return view.state == "running" and self._propose()

    def _propose(self) -> bool:
        if self._view.policy is None:
            message = f"No policy governs agent {self._view.agent}: apply one, then run it again."
            raise BrainLoopError("ERR_POLICY_MISSING", message)
        environment = (
            self._environment() if callable(self._environment) else self._environment
        ) or {}
        briefing = Briefing(self._view, self._results, environment)
        if self._rejections >= _REJECTIONS_IN_A_ROW:
            decision = briefing.give_up(
                reason=f"{self._rejections} proposals in a row were rejected."
            )
        else:
            decision = self._brain(briefing)
        if not isinstance(decision, StepDecision):
            raise TypeError(f"A Brain returns a StepDecision, not {decision!r}")
        stamped = replace(
            decision,
            id=new_id(),
            based_on=self._view.version,
            environment=decision.environment or environment,
            inferred=False,
        )
        answer = self._send(stamped)
        if answer is None:
            return True
        if answer.code == "ERR_HALTED":  # a halt is lifted one day, so it must not end the intent
            return False
        self._rejections = self._rejections + 1 if answer.ruling == "rejected" else 0
        if decision.kind == "act":
            self._execute(list(answer.contracts))
        return self._rejections <= _REJECTIONS_IN_A_ROW

    def _claim(self, contract: Contract) -> bool:
        time.sleep(max(0, (contract.not_before_ns or 0) - time.time_ns()) / SECOND)
        version = self._view.version
        if self._send(Claim(id=new_id(), action_id=contract.action_id)) is None:
            return self._view.version != version
        self._execute([it.contract for it in self._view.running if _same(it.contract, contract)])
        return True

    def _execute(self, contracts: list[Contract]) -> None:
        state = self._view.state
        for contract in contracts:
            stopped = self._view.state in (*ENDINGS, "paused", "rolling_back")
            if stopped and self._view.state != state:
                self._send(_not_started(contract, self._view.state))
            else:
                self._send(self._harness.execute(contract, new_id()))

    def _send(self, command: object) -> Answer | None:
        try:
            reply = self._connection.send(command, self._view.id, view_since=self._view.version)
        except BrainLoopError as error:
            if error.code not in _OVERTAKEN:
                raise
            self._refresh()
            return None
        self._absorb(reply.intent)
        return reply.answer

    def _refresh(self) -> None:
        query = ViewQuery(since=self._view.version)
        self._absorb(self._connection.call(operations.INTENT, query, intent_id=self._view.id))

    def _absorb(self, view: IntentView | None) -> None:
        if view:
            self._view = view
            for action, outputs in view.results.items():
                self._results[action] += outputs


def _same(one: Contract, other: Contract) -> bool:
    return one.action_id == other.action_id


def _not_started(contract: Contract, state: str) -> StatusReport:
    return StatusReport(
        id=new_id(),
        action_id=contract.action_id,
        status="FAILED",
        error_code="ERR_NOT_STARTED",
        message=f"The intent was {state} before this action's turn.",
    )
