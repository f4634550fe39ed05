"""What a Harness can ask of its runner while it executes one contract."""

import logging
import time
from collections.abc import Callable
from dataclasses import replace as amended

from msgspec.structs import replace

from brainloop.domain.commands import StatusReport, TacticalAnswer, TacticalRequest
from brainloop.domain.contracts import Contract
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.views import Rejection
from brainloop.sdk.briefing import Brain, BrainFailed, Briefing
from brainloop.sdk.connection import Connection, new_id

_TRIES = 3
_log = logging.getLogger("brainloop")


class RunnerLink:
    def __init__(
        self,
        connection: Connection,
        contract: Contract,
        brain: Brain,
        brief: Callable[[], Briefing],
    ) -> None:
        self._connection, self._contract = connection, contract
        self._brain, self._brief = brain, brief
        self.pace, self.log = connection.pace, connection.log

    def new_id(self) -> str:
        return new_id()

    def approves(self, contract: Contract) -> bool:
        return contract == self._contract and not contract.shadow

    async def progress(self, report: StatusReport) -> None:
        await self._connection.send(report, self._contract.intent_id)

    async def ask(self, request: TacticalRequest) -> str | None:
        """The Brain's choice if it is listed and in time, or else the default."""
        intent_id, late_at = self._contract.intent_id, time.monotonic() + request.timeout_ms / 1000
        await self._connection.send(request, intent_id)
        briefing = self._brief()
        silence = TacticalAnswer(id="", request=request.id, choice=None)
        rejection = None
        for tries_left in range(_TRIES, -1, -1):
            asking = amended(
                briefing, tactic=request, intent=replace(briefing.intent, rejection=rejection)
            )
            picked = await self._pick(asking, late_at) if tries_left else None
            answer = replace(picked or silence, id=new_id(), request=request.id)
            try:
                settled = (await self._connection.send(answer, intent_id)).answer
            except BrainLoopError as error:
                if error.code != "ERR_NOT_WAITING":  # its timer was first
                    raise
                break
            if settled and settled.code != "ERR_OPTION_UNLISTED":
                return settled.choice
            rejection = settled and Rejection(request.id, settled.code, settled.message, None, None)
        return request.default

    async def _pick(self, briefing: Briefing, late_at: float) -> TacticalAnswer | None:
        try:
            answer = await self.pace.within(late_at - time.monotonic(), self._brain, briefing)
        except TimeoutError:
            return None
        except Exception as error:  # the action is half done, and has a default for this
            _log.exception("The Brain failed on a tactical request")
            if isinstance(error, BrainFailed) and error.spent:
                await self._connection.send(error.spent, self._contract.intent_id)
            return None
        return answer if isinstance(answer, TacticalAnswer) else None
