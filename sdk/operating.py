"""The state of the backend itself."""

from brainloop.domain.pipeline import Component
from brainloop.domain.requests import Nothing
from brainloop.sdk.area import Area, AsyncArea, blocking
from brainloop.sdk.operations import PEOPLE, Operation

PIPELINE = Operation("pipeline", "GET", "/v1/pipeline", Nothing, list[Component], PEOPLE)


class AsyncOperating(AsyncArea):
    async def pipeline(self) -> list[Component]:
        return await self.connection.call(PIPELINE)


class Operating(Area):
    pipeline = blocking(AsyncOperating.pipeline)
