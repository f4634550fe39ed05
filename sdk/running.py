"""What a runner or a gate needs beside commands: leases, waiting, and the fate of a step."""

from brainloop.domain.requests import ChangeQuery, LeaseRequests, Nothing
from brainloop.domain.views import Change, Holder, IntentView, StepView
from brainloop.sdk.area import Area, AsyncArea, blocking
from brainloop.sdk.operations import AGENTS, EVERYONE, INTENT, Operation

# fmt: off
LEASES = Operation("leases", "POST", "/v1/leases", LeaseRequests, list[Holder], AGENTS)
CHANGE = Operation("change", "GET", "/v1/intents/{intent_id}/change", ChangeQuery, Change, EVERYONE)
STEP = Operation("step", "GET", "/v1/intents/{intent_id}/steps/{step}", Nothing, StepView, EVERYONE)
# fmt: on


class AsyncRunning(AsyncArea):
    async def watch(self, intent: IntentView, *, seconds: float = 30) -> IntentView:
        """The intent as soon as it is newer than this view, or as it is after `seconds`."""
        query = ChangeQuery(since=intent.version, wait_s=seconds)
        await self.connection.call(CHANGE, query, intent_id=intent.id)
        return await self.connection.call(INTENT, intent_id=intent.id)


class Running(Area):
    watch = blocking(AsyncRunning.watch)
