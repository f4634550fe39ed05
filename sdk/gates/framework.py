"""What every framework's gate takes, and how it words a run as an intent."""

import math
from collections.abc import Mapping
from typing import Any, Self

from brainloop.domain.commands import Intent, ModelCall
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Object
from brainloop.harness.executor import Harness
from brainloop.harness.pace import BLOCKING, CONCURRENT, finish
from brainloop.sdk.async_client import AsyncClient
from brainloop.sdk.client import Client
from brainloop.sdk.connection import new_id
from brainloop.sdk.fields import check_intent_fields
from brainloop.sdk.gates.gate import Gate, blocks
from brainloop.sdk.usage import Prices, Usage

_GOAL_CHARACTERS = 10_000
_IDLE_S = 7 * 86_400  # long, since a framework's own pause for a person looks like silence


class FrameworkGate:
    def __init__(
        self,
        client: Client | AsyncClient | None = None,
        *,
        shadow: bool = False,
        wait: bool | float = False,
        harness: Harness | None = None,
        usd_per_million: Mapping[str, Prices] | None = None,
        **fields: Any,
    ) -> None:
        """Without a `client`, it speaks to BRAINLOOP_URL with BRAINLOOP_KEY.

        In `shadow` it records what the policy would have done, and lets the call through. With
        `wait`, a held call waits in place (so many seconds, or for ever) before the run is paused.
        `harness` has the actions that the policy names as an `undo`. `usd_per_million` has the
        prices of input and output tokens by model, where list prices are wrong or missing.
        `fields` are those of Intent, such as agent, subject, tags and id. Each can be a function
        of the framework's context.
        """
        check_intent_fields(fields.keys() - {"id", "goal"})
        if not isinstance(usd_per_million, Mapping | None):
            message = 'A gate takes `usd_per_million` by model: {"my-model": (0.40, 1.60)}.'
            raise BrainLoopError("ERR_INVALID", message)
        client, harness = client or Client(), harness or Harness()
        connection = (client.core if isinstance(client, Client) else client).connection
        wait_s = math.inf if wait is True else float(wait)
        self._fields, self._shadow, self._prices = fields, shadow, dict(usd_per_million or {})
        self._blocking = Gate(connection, BLOCKING, harness, shadow=shadow, wait_s=wait_s)
        self._gate = Gate(connection, CONCURRENT, harness, shadow=shadow, wait_s=wait_s)

    def __enter__(self) -> Self:
        """If the block raises, the intents of the runs in it fail, and do not stay open."""
        blocks.set((*blocks.get(), set()))
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        finish(_leave(self._blocking, raised=kind is not None))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, *_: object) -> None:
        await _leave(self._gate, raised=kind is not None)

    def _intent(self, context: object, goal: str | None, **found: Any) -> Intent:
        """`found` is what the framework knows of the run. The user's own fields outrank it."""
        given = {name: it(context) if callable(it) else it for name, it in self._fields.items()}
        goal = (goal or "(no prompt)")[:_GOAL_CHARACTERS]
        fields: Object = {"id": new_id(), "goal": goal, "idle_s": _IDLE_S}
        fields |= {name: _as_id(value) for name, value in found.items() if value}
        return Intent(gated=True, in_shadow=self._shadow, **fields | given)

    def _model_call(self, usage: Usage, id: str | None = None) -> ModelCall:
        return ModelCall(
            id=id or new_id(),
            model=usage.model,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cost_usd=usage.cost_usd(self._prices.get(usage.model or "")),
        )


async def _leave(gate: Gate, *, raised: bool) -> None:
    *outer, intent_ids = blocks.get()
    blocks.set(tuple(outer))
    for intent_id in intent_ids if raised else ():
        await gate.finish(intent_id, failed=True)


def _as_id(value: object) -> str:
    return str(value).replace("/", "%2F")
