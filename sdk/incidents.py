"""Replay, diagnosis, what-ifs and backtests."""

from pathlib import Path

from brainloop.domain import requests
from brainloop.domain.views import ReplayReport
from brainloop.sdk.area import Area, AsyncArea, blocking
from brainloop.sdk.files import read_policy
from brainloop.sdk.operations import PEOPLE, Operation

REPLAY = Operation(
    "replay", "POST", "/v1/replays", requests.ReplayRequest, ReplayReport, PEOPLE, heavy=True
)


class AsyncIncidents(AsyncArea):
    async def replay(
        self, intent_id: str | None = None, *, policy: str | Path | None = None
    ) -> ReplayReport:
        """One intent or all. With a `policy` file, under that in place of the recorded versions."""
        request = requests.ReplayRequest(
            intent_id=intent_id, policy=read_policy(policy) if policy else None
        )
        return await self.connection.call(REPLAY, request)


class Incidents(Area):
    replay = blocking(AsyncIncidents.replay)
