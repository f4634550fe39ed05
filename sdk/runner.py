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
from brainloop.domain.views import Allowed, Answer, IntentView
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
        self._environment, self._pace = environment, connection.pace
        self._results: dict[str, list[Json]] = defaultdict(list)
        self._actions: dict[str, Allowed] = {}
        self._rejections = 0
        self._view: IntentView

    async def run(self, intent: Intent, wait_s: float) -> IntentView:
        await self._open(intent)
        give_up_at = time.monotonic() + wait_s
        while self._view.state not in ENDINGS:
            if await self._advance():
                continue
            if time.monotonic() >= give_up_at:
                break
            await self._pace.sleep(_POLL_S)
            await self._refresh()
        return replace(self._view, results=dict(self._results))

    async def _open(self, intent: Intent) -> None:
        try:
            self._absorb((await self._connection.send(intent, view=ViewQuery())).intent)
        except BrainLoopError as error:
            if error.code != "ERR_ID_REUSED":
                raise
            # A deadline worked out from the clock differs on each call, and is no reason to stop.
            view = await self._connection.call(operations.INTENT, intent_id=intent.id)
            same = (intent.goal, intent.agent or view.agent, intent.constraints)
            if view.observed or (view.goal, view.agent, view.constraints) != same:
                raise
            self._absorb(view)

    async def _advance(self) -> bool:
        """False if there is nothing to do but wait."""
        view = self._view
        if view.state == "paused":
            return False
        for running in view.running:
            if not running.claimed:
                return await self._claim(running.contract)
            if running.contract.effect == "read":  # its runner may be gone, and reading is harmless
                await self._execute([running.contract])
                return True
        return view.state == "running" and await self._propose()

    async def _propose(self) -> bool:
        if self._view.policy is None:
            message = f"No policy governs agent {self._view.agent}: apply one, then run it again."
            raise BrainLoopError("ERR_POLICY_MISSING", message)
        given = self._environment
        environment = (await self._pace.call(given) if callable(given) else given) or {}
        briefing = Briefing(self._view, self._results, environment)
        if self._rejections >= _REJECTIONS_IN_A_ROW:
            decision = briefing.give_up(
                reason=f"{self._rejections} proposals in a row were rejected."
            )
        else:
            decision = await self._pace.call(self._brain, briefing)
        if not isinstance(decision, StepDecision):
            raise TypeError(f"A Brain returns a StepDecision, not {decision!r}")
        stamped = replace(
            decision,
            id=new_id(),
            based_on=self._view.version,
            environment=decision.environment or environment,
            inferred=False,
        )
        answer = await self._send(stamped)
        if answer is None:
            return True
        if answer.code == "ERR_HALTED":  # a halt is lifted one day, so it must not end the intent
            return False
        self._rejections = self._rejections + 1 if answer.ruling == "rejected" else 0
        if decision.kind == "act":
            await self._execute(list(answer.contracts))
        return self._rejections <= _REJECTIONS_IN_A_ROW

    async def _claim(self, contract: Contract) -> bool:
        await self._pace.sleep(max(0, (contract.not_before_ns or 0) - time.time_ns()) / SECOND)
        version = self._view.version
        if await self._send(Claim(id=new_id(), action_id=contract.action_id)) is None:
            return self._view.version != version
        await self._execute([contract])
        return True

    async def _execute(self, contracts: list[Contract]) -> None:
        state = self._view.state
        for contract in contracts:
            stopped = self._view.state in (*ENDINGS, "paused", "rolling_back")
            if stopped and self._view.state != state:
                await self._send(_not_started(contract, self._view.state))
            else:
                await self._send(await self._harness.execute(contract, new_id(), self._pace))

    async def _send(self, command: object) -> Answer | None:
        try:
            reply = await self._connection.send(command, self._view.id, view=self._news())
        except BrainLoopError as error:
            if error.code not in _OVERTAKEN:
                raise
            await self._refresh()
            return None
        self._absorb(reply.intent)
        return reply.answer

    async def _refresh(self) -> None:
        query = self._news()
        self._absorb(await self._connection.call(operations.INTENT, query, intent_id=self._view.id))

    def _news(self) -> ViewQuery:
        return ViewQuery(since=self._view.version, known_policy=self._view.policy)

    def _absorb(self, view: IntentView | None) -> None:
        if view:
            if view.actions is not None:
                self._actions = view.actions
            self._view, view.actions = view, self._actions
            for action, outputs in view.results.items():
                self._results[action] += outputs


def _not_started(contract: Contract, state: str) -> StatusReport:
    return StatusReport(
        id=new_id(),
        action_id=contract.action_id,
        status="FAILED",
        error_code="ERR_NOT_STARTED",
        message=f"The intent was {state} before this action's turn.",
    )
