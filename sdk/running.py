"""What a runner or a gate needs beside commands: leases, waiting, and the fate of a step."""

import logging

from brainloop.domain.requests import ChangeQuery, Nothing
from brainloop.domain.views import Change, IntentView, StepView
from brainloop.sdk.area import Area, AsyncArea, blocking
from brainloop.sdk.operations import EVERYONE, INTENT, Operation

LONG_POLL_S = 30  # less than a proxy lets a request be idle

# fmt: off
CHANGE = Operation("change", "GET", "/v1/intents/{intent_id}/change", ChangeQuery, Change, EVERYONE)
STEP = Operation("step", "GET", "/v1/intents/{intent_id}/steps/{step}", Nothing, StepView, EVERYONE)
# fmt: on


def announce_wait(intent_id: str, message: str | None) -> None:
    """A warning, which is shown by default: a program that waits in silence looks hung."""
    text = "Intent %s waits for a person: %s (see `brainloop show %s`)"
    logging.getLogger("brainloop").warning(text, intent_id, message, intent_id)


class AsyncRunning(AsyncArea):
    async def watch(self, intent: IntentView, *, seconds: float = LONG_POLL_S) -> IntentView:
        """The intent as soon as it is newer than this view, or as it is after `seconds`."""
        query = ChangeQuery(since=intent.version, wait_s=seconds)
        await self.connection.call(CHANGE, query, intent_id=intent.id)
        return await self.connection.call(INTENT, intent_id=intent.id)

    async def ship(self) -> int:
        """Sends the reports that an outage or a crash left behind, and says how many."""
        return await self.connection.ship()


class Running(Area):
    ship = blocking(AsyncRunning.ship)
    watch = blocking(AsyncRunning.watch)
