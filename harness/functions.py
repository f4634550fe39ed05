"""The Harness for a run loop that has no Link yet."""

from types import SimpleNamespace
from typing import Any

from brainloop.harness import executor
from brainloop.harness.context import ActionContext, ActionFailed

__all__ = ["ActionContext", "ActionFailed", "Harness"]


class Harness(executor.Harness):
    async def execute(self, contract: Any, link: Any, pace: Any = None) -> Any:
        async def silent(_: object) -> None:
            return None

        if pace:
            link = SimpleNamespace(
                pace=pace, log=None, new_id=link.__str__, approves=bool, ask=silent, progress=silent
            )
        return await super().execute(contract, link)
