"""Briefs the Brain, proposes, executes and reports, until the intent ends or has to wait.

It keeps nothing that matters: each turn starts from what the Loop says, so it resumes anywhere.
"""

import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from brainloop.domain.commands import Claim, Intent, Status, StatusReport, StepDecision
from brainloop.domain.contracts import Contract
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.lifecycle import ENDINGS
from brainloop.domain.requests import ChangeQuery, Lease, ViewQuery
from brainloop.domain.values import SECOND, Json, Object
from brainloop.domain.views import Allowed, Answer, Done, Holder, IntentView, Reply, Running
from brainloop.harness.executor import Harness
from brainloop.sdk import operations
from brainloop.sdk.briefing import Brain, BrainFailed, Briefing
from brainloop.sdk.connection import Connection, new_id
from brainloop.sdk.keeper import RunnerLease
from brainloop.sdk.link import RunnerLink
from brainloop.sdk.running import CHANGE, LONG_POLL_S, announce_wait

T = TypeVar("T")
Environment = Object | Callable[[], Object] | None

LEASE_S = 5
_REJECTIONS_IN_A_ROW = 5
_MOMENT_S = 1.0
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
        self,
        connection: Connection,
        intent: Intent,
        brain: Brain,
        harness: Harness,
        environment: Environment = None,
        lease_s: float = LEASE_S,
    ) -> None:
        self._connection, self._pace, self._intent = connection, connection.pace, intent
        self._brain, self._harness, self._environment = brain, harness, environment
        lease = Lease(runner=new_id(), seconds=lease_s)
        self._lease = RunnerLease(connection.keeper, intent.id, lease)
        self._results: dict[str, list[Json]] = defaultdict(list)
        self._done: list[Done] = []
        self._actions: dict[str, Allowed] = {}
        self._surroundings: Object = {}
        self._rejections, self._halted = 0, False
        self._rival: Holder | None = None
        self._view: IntentView

    async def run(self, wait_s: float = 0) -> IntentView:
        self._give_up_at = time.monotonic() + wait_s
        try:
            await self._patiently(self._open)
            while self._view.state not in ENDINGS and (await self._advance() or await self._wait()):
                pass
            await self._lease.release()
        except BaseException as error:
            await self._lease.abandon(reachable=not _is_outage(error))
            raise
        return replace(self._view, results=dict(self._results), done=self._done)

    async def _open(self) -> None:
        intent = self._intent
        await self._connection.ship(intent.id)  # a dead runner may have left the truth there
        try:
            lease = self._lease.terms
            self._hear(await self._connection.send(intent, view=ViewQuery(), lease=lease))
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
        if self._halted or view.state == "paused" or not (view.running or view.state == "running"):
            return False
        if not self._lease.held:
            return await self._contend()
        if self._lease.inherited:
            await self._take_stock([it.contract for it in view.running if it.claimed])
            return True
        if issued := [it.contract for it in view.running if not it.claimed]:
            return await self._claim(min(issued, key=lambda it: it.not_before_ns or 0))
        return view.state == "running" and await self._propose()

    async def _contend(self) -> bool:
        """Takes the lease, if need be once it lapses. False if its holder turns out to be alive."""
        before, rival = self._rival, await self._patiently(self._lease.take)
        self._rival = None if self._lease.held else rival
        if self._lease.held:
            await self._patiently(partial(self._connection.ship, self._intent.id))
            await self._watch(0)
        elif self._left_s > 0:
            await self._watch(rival.seconds)
        elif before and before.until_ns != rival.until_ns:
            return False
        else:
            await self._watch(min(rival.seconds, _MOMENT_S))
        return True

    async def _take_stock(self, orphans: list[Contract]) -> None:
        """Reading again is harmless. Of anything else, nobody knows whether it had its effect."""
        for contract in orphans:
            if contract.effect == "read":
                await self._execute([contract], self._view.version)
            else:
                message = "Its runner stopped before it reported."
                await self._send(report_of(contract, "UNKNOWN", "ERR_RUNNER_LOST", message))
        self._lease.inherited = False

    async def _wait(self) -> bool:
        """True once something has changed, and false when the time for waiting is up."""
        await self._patiently(self._lease.release)
        version, halted = self._view.version, self._halted
        if self._view.waiting and self._left_s > 0:
            announce_wait(self._view.id, self._view.waiting[0].message)
        while self._left_s > 0:
            await self._watch(self._left_s)
            if (self._view.version, self._halted) != (version, halted):
                self._halted = False
                return True
        return False

    async def _propose(self) -> bool:
        if self._view.policy is None:
            message = f"No policy governs agent {self._view.agent}: apply one, then run it again."
            raise BrainLoopError("ERR_POLICY_MISSING", message)
        given = self._environment
        self._surroundings = (await self._pace.call(given) if callable(given) else given) or {}
        briefing = self._briefing()
        if self._rejections >= _REJECTIONS_IN_A_ROW:
            reason = f"{self._rejections} proposals in a row were rejected."
            decision: object = briefing.give_up(reason=reason)
        else:
            decision = await self._think(briefing)
        if not isinstance(decision, StepDecision):
            raise TypeError(f"A Brain returns a StepDecision, not {decision!r}")
        stamped = replace(
            decision,
            id=new_id(),
            based_on=self._view.version,
            environment=self._surroundings or decision.environment,  # what it was really shown
        )
        answer = await self._send(stamped)
        if answer is None:
            return True
        if answer.code == "ERR_HALTED":  # a halt is lifted one day, so it must not end the intent
            self._halted = True
            return False
        self._rejections = self._rejections + 1 if answer.ruling == "rejected" else 0
        if decision.kind == "act":
            await self._execute(answer.contracts, answer.version)
        return self._rejections <= _REJECTIONS_IN_A_ROW

    async def _think(self, briefing: Briefing) -> object:
        try:
            return await self._pace.call(self._brain, briefing)
        except BrainFailed as failure:
            if failure.spent:
                await self._send(failure.spent)
            raise

    async def _claim(self, contract: Contract) -> bool:
        delay_s = ((contract.not_before_ns or 0) - time.time_ns()) / SECOND
        if delay_s > _MOMENT_S:  # a person may cancel meanwhile
            await self._watch(delay_s - _MOMENT_S / 2)
            return True
        await self._pace.sleep(max(0, delay_s))
        version = self._view.version
        answer = await self._send(Claim(id=new_id(), action_id=contract.action_id))
        if answer is None:
            return self._view.version != version
        await self._execute([contract], answer.version)
        return True

    async def _execute(self, contracts: Sequence[Contract], granted_version: int) -> None:
        for contract in contracts:
            if self._view.version > granted_version and not _may_start(contract, self._view):
                message = f"The intent was {self._view.state} before this action's turn."
                await self._send(report_of(contract, "FAILED", "ERR_NOT_STARTED", message))
                continue
            link = RunnerLink(self._connection, contract, self._brain, self._briefing)
            report = await self._harness.execute(contract, link)
            await self._connection.deliver(report, self._send(report))

    async def _send(self, command: object) -> Answer | None:
        news = ViewQuery(since=self._view.version, known_policy=self._view.policy)
        lease = self._lease.terms
        send = partial(self._connection.send, command, self._view.id, view=news, lease=lease)
        try:
            reply = await self._patiently(send)
        except BrainLoopError as error:
            if error.code not in _OVERTAKEN:
                raise
            self._halted = error.code == "ERR_HALTED"
            await self._watch(0)
            return None
        if reply.duplicate and not reply.intent:  # the answer is old, and its contracts may be too
            await self._watch(0)
        return self._hear(reply)

    async def _watch(self, seconds: float) -> None:
        """Brings the view up to date, as soon as there is news or after so long."""
        query = ChangeQuery(
            since=self._view.version,
            known_policy=self._view.policy,
            wait_s=max(0, min(seconds, LONG_POLL_S)),
            halted=self._halted,
        )
        poll = partial(self._connection.call, CHANGE, query, intent_id=self._view.id)
        change = await self._patiently(poll)
        self._halted = self._halted and change.halted
        self._absorb(change.intent)

    async def _patiently(self, call: Callable[[], Awaitable[T]]) -> T:
        """An outage is a wait like any other. Each call here is safe to make again."""
        while True:
            try:
                return await call()
            except BrainLoopError as error:
                if not _is_outage(error) or self._left_s <= 0:
                    raise
            await self._pace.sleep(_MOMENT_S)

    @property
    def _left_s(self) -> float:
        return self._give_up_at - time.monotonic()

    def _briefing(self) -> Briefing:
        return Briefing(self._view, self._results, self._surroundings, self._done)

    def _hear(self, reply: Reply) -> Answer | None:
        if reply.lease:
            self._lease.learn(reply.lease)
        if reply.intent:
            self._absorb(reply.intent)
        return reply.answer

    def _absorb(self, view: IntentView) -> None:
        if view.actions is not None:
            self._actions = view.actions
        self._view, view.actions = view, self._actions
        outputs = {action: iter(its) for action, its in view.results.items()}
        for done in view.done:
            done.output = next(outputs[done.action_type])
            self._results[done.action_type].append(done.output)
        self._done += view.done


def _may_start(contract: Contract, view: IntentView) -> bool:
    """Since it was granted, a timer, a person or another runner may have taken it back."""
    stopped = view.state == "paused" or (
        view.state == "rolling_back" and not contract.step.startswith("undo/")
    )
    return not stopped and Running(contract, True) in view.running


def _is_outage(error: BaseException) -> bool:
    return isinstance(error, BrainLoopError) and error.code == "ERR_UNAVAILABLE"


def report_of(contract: Contract, status: Status, code: str, message: str) -> StatusReport:
    """For a contract that no Harness has reported on."""
    return StatusReport(
        id=new_id(),
        action_id=contract.action_id,
        attempt=contract.attempt,
        status=status,
        error_code=code,
        message=message,
    )
