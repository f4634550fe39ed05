"""The one gate. Each framework's is a thin layer over it.

It keeps no ruling: asked about a call again, in any process, it says what the Loop recorded.
"""

import logging
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace as amended
from functools import partial
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from brainloop.domain.commands import Claim, Intent, ModelCall, StepDecision, StepKind, Traced
from brainloop.domain.contracts import Contract
from brainloop.domain.errors import BrainLoopError, Kind
from brainloop.domain.lifecycle import ENDINGS
from brainloop.domain.requests import ChangeQuery
from brainloop.domain.values import Object
from brainloop.domain.views import Answer, IntentView, StepView
from brainloop.harness.context import ActionFailed
from brainloop.harness.executor import Harness
from brainloop.harness.pace import CONCURRENT, Pace, finish
from brainloop.sdk import operations
from brainloop.sdk.briefing import Briefing
from brainloop.sdk.connection import Connection, new_id
from brainloop.sdk.gates.calls import Call, Held, Refused, Repeated, current_trace
from brainloop.sdk.gates.execution import PAUSED, Execution, Tool
from brainloop.sdk.runner import Runner, report_of
from brainloop.sdk.running import CHANGE, LONG_POLL_S, STEP, announce_wait

T = TypeVar("T")

_REST_S = 30
_NOT_RUN = "Not run:"
_log = logging.getLogger("brainloop")

# For each `with` block of a gate, innermost last: the intents of the runs inside it.
blocks: ContextVar[tuple[set[str], ...]] = ContextVar("blocks", default=())


class Gate:
    """`pace` is the framework's. An async one can use a blocking connection, on other threads."""

    def __init__(
        self, connection: Connection, pace: Pace, harness: Harness, *, shadow: bool, wait_s: float
    ) -> None:
        self._connection, self._pace, self._harness = connection, pace, harness
        self._shadow, self._wait_s = shadow, wait_s
        self._resting_until = 0.0

    async def open(self, intent: Intent) -> None:
        """Opens it unless it is open, and links the current trace to it."""
        with self._watching_only():
            try:
                await self._send(None, intent)
            except BrainLoopError as error:
                if error.code != "ERR_ID_REUSED":  # a resumed run may word itself otherwise
                    raise
                view = await self._ask(operations.INTENT, None, intent.id)
                if view.agent != (intent.agent or view.agent):
                    raise
            await self.link(intent.id)

    async def link(self, intent_id: str) -> None:
        """Notes that the intent runs in the current `with` block and trace."""
        for block in blocks.get()[-1:]:
            block.add(intent_id)
        if trace_id := current_trace():
            with self._watching_only():
                await self._send(intent_id, Traced(id=f"trace-{trace_id}", trace_id=trace_id))

    async def spend(self, intent_id: str, call: ModelCall, *, final: bool) -> None:
        """No tool may run on a budget that misses it, but a `final` answer is not lost over it."""
        with self._watching_only():
            try:
                await self._send(intent_id, call)
            except BrainLoopError as error:
                if error.code == "ERR_ID_REUSED":  # recorded before, when its price was another
                    return
                if not final:
                    raise
                _log.warning("A model call of intent %s is not recorded: %s", intent_id, error)

    async def call(self, intent_id: str, call: Call, tool: Tool) -> Any:
        """The tool's result. Raises Refused, Held or Repeated, or what the tool raised."""
        contract = None
        with self._watching_only():
            log = self._connection.log  # if it cannot be opened, say so before the ruling
            contract = await self._claim(intent_id, await self._admit(intent_id, call))
        if contract is None:
            return await tool.invoke(call.params)
        params = call.params if self._shadow else contract.params
        send = partial(self._send, intent_id)
        execution = Execution(tool, params, self._pace, log, send)
        report = await execution.run(_unbound(contract) if self._shadow else contract)
        answer = None
        with suppress(BrainLoopError):  # the tool has run, and an outage is not its failure
            answer = await self._connection.deliver(report, send(report))
        if execution.error and not isinstance(execution.error, ActionFailed):
            raise execution.error
        if not execution.returned:
            raise Refused(f"It failed: {report.message} ({report.error_code})")
        if answer and answer.outcome == "false_success" and not self._shadow:
            raise Refused.by(answer, "It ran, but its result is not accepted.")
        return execution.result

    async def _admit(self, intent_id: str, call: Call) -> Contract:
        """The contract that waits to be claimed. Raises Refused, Held or Repeated."""
        step = await self._ruling(intent_id, call)
        if step.phase == "held" and self._wait_s:
            step = await self._answered(intent_id, step.step, self._wait_s)
        harmless = step.phase == "failed" and step.contract and step.contract.effect == "read"
        if harmless or step.code == PAUSED:  # making it again is a new call, with its own ruling
            return await self._admit(intent_id, amended(call, id=call.id + "+"))
        if step.phase == "issued" and step.contract:
            return step.contract
        if step.phase == "held":
            raise Held(intent_id, call, step)
        if step.phase == "succeeded":
            raise Repeated(step.output)
        if step.phase == "claimed":
            raise Refused("Not run again: it was started before, and may have had its effect.")
        raise Refused.by(step, _NOT_RUN if step.phase == "rejected" else "Not run again:")

    async def holds(self, intent_id: str, call: Call) -> bool:
        """For a framework that must know of a pause before it makes the call."""
        try:
            await self._admit(intent_id, call)
        except (Held, Refused, Repeated) as instead:
            return isinstance(instead, Held)
        return False

    async def is_step(self, intent_id: str, step: str) -> bool:
        try:
            return bool(await self._ask(STEP, None, intent_id, step=step))
        except BrainLoopError as error:
            if error.kind is Kind.MISSING:
                return False
            raise

    async def _answered(self, intent_id: str, step_id: str, seconds: float) -> StepView:
        """The step once it is no longer held, or as it is after so long."""
        give_up_at, announced = time.monotonic() + seconds, False
        while True:
            try:
                step = await self._ask(STEP, None, intent_id, step=step_id)
                left_s = give_up_at - time.monotonic()
                if step.phase != "held" or left_s <= 0:
                    return step
                if not announced:
                    announce_wait(intent_id, step.message)
                    announced = True
                query = ChangeQuery(since=step.version, wait_s=min(left_s, LONG_POLL_S))
                await self._ask(CHANGE, query, intent_id)
            except BrainLoopError as error:  # a person can take longer than a server stays up
                if error.kind is not Kind.UNAVAILABLE or time.monotonic() >= give_up_at:
                    raise
                await self._pace.sleep(1)

    async def all_answered(self, holds: list[Object], seconds: float) -> bool:
        """`holds` are the `details` of held calls."""
        give_up_at = time.monotonic() + seconds
        for hold in holds:
            left_s = give_up_at - time.monotonic()
            if (await self._answered(hold["intent_id"], hold["step"], left_s)).phase == "held":
                return False
        return True

    async def finish(self, intent_id: str, *, failed: bool = False) -> None:
        """Ends the intent of a run that is over. It never fails the run."""
        try:
            await self._across(self._connection.ship(intent_id))
            view = await self._ask(operations.INTENT, None, intent_id)
            if view.state == "rolling_back":
                await self._across(self._roll_back(view))
            elif view.state not in (*ENDINGS, "paused"):
                await self._end(view, ("give_up",) if failed else ("finish", "give_up"))
        except BrainLoopError as error:
            _log.warning("Intent %s is left open: %s", intent_id, error)

    async def _end(self, view: IntentView, claims: tuple[StepKind, ...]) -> None:
        """By the first of these claims that is not rejected."""
        for contract in (it.contract for it in view.running if not it.claimed):
            message = "The run ended before this call was made."
            await self._send(view.id, report_of(contract, "FAILED", "ERR_NOT_STARTED", message))
        for kind in claims:
            decision = StepDecision(id=new_id(), kind=kind, inferred=True)
            if (await self._send(view.id, decision)).ruling != "rejected":
                return

    async def _roll_back(self, view: IntentView) -> None:
        """An undo that the Harness lacks fails, and so reaches a person at once."""
        intent = Intent(id=view.id, goal=view.goal, agent=view.agent, constraints=view.constraints)
        await Runner(self._connection, intent, _give_up, self._harness).run()

    async def _ruling(self, intent_id: str, call: Call) -> StepView:
        try:
            decision = call.decision()
            reply = await self._across(self._connection.send(decision, intent_id))
        except BrainLoopError as error:
            about_the_call = (Kind.INVALID, Kind.TOO_LARGE)
            if error.code == "ERR_INTENT_ENDED" or (
                error.kind in about_the_call and not self._shadow
            ):
                raise Refused.by(error, _NOT_RUN) from error
            raise
        if not reply.duplicate:
            return _first_view(cast(Answer, reply.answer))
        await self._across(self._connection.ship(intent_id))
        return await self._ask(STEP, None, intent_id, step=decision.id)

    async def _claim(self, intent_id: str, contract: Contract) -> Contract:
        if contract.shadow and not self._shadow:
            raise Refused(
                f"{_NOT_RUN} intent {intent_id} was opened in shadow, so it has no ruling."
            )
        try:
            await self._send(intent_id, Claim(id=new_id(), action_id=contract.action_id))
        except BrainLoopError as error:
            if error.kind is Kind.CONFLICT:
                raise Refused.by(error, _NOT_RUN) from error
            raise
        return contract

    @contextmanager
    def _watching_only(self) -> Iterator[None]:
        """In shadow, no trouble with BrainLoop may stop the agent, or slow each of its calls."""
        try:
            yield
        except BrainLoopError as error:
            if not self._shadow:
                raise
            _log.warning("A gate in shadow could not record: %s", error)
            if error.kind is Kind.UNAVAILABLE and time.monotonic() > self._resting_until:
                self._resting_until = time.monotonic() + _REST_S

    async def _send(self, intent_id: str | None, command: object) -> Answer:
        return cast(Answer, (await self._across(self._connection.send(command, intent_id))).answer)

    async def _ask(
        self, operation: operations.Operation[T], query: object, intent_id: str, **path: str
    ) -> T:
        trip = self._connection.call(operation, query, intent_id=intent_id, **path)
        return await self._across(trip)

    async def _across(self, trip: Coroutine[Any, Any, T]) -> T:
        if time.monotonic() < self._resting_until:
            trip.close()
            raise BrainLoopError("ERR_UNAVAILABLE", "BrainLoop was out of reach a moment ago.")
        if self._pace is self._connection.pace:
            return await trip
        if self._pace is CONCURRENT:
            return cast(T, await CONCURRENT.call(finish, trip))
        trip.close()
        raise TypeError("This run is not async, so its gate needs a Client, not an AsyncClient")


def _unbound(contract: Contract) -> Contract:
    """In shadow the Harness must find nothing to refuse or to cut short."""
    return replace(contract, params={}, constraints={}, isolation=None)


def _give_up(briefing: Briefing) -> StepDecision:
    """The Brain of a rollback, which asks nothing of it but to leave an undo to its defaults."""
    return briefing.give_up(reason="The run is over.")


def _first_view(answer: Answer) -> StepView:
    return StepView(
        phase="issued" if answer.ruling == "approved" else answer.ruling or "rejected",
        version=answer.version,
        step=answer.step or "",
        code=answer.code,
        message=answer.message,
        rule=answer.rule,
        clause=answer.clause,
        contract=next(iter(answer.contracts), None),
    )
