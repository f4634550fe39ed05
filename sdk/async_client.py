"""The async client: agents, people and administration here, and the rest from its areas."""

import math
import os
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, Self, Unpack, cast

import msgspec

from brainloop.domain import commands, requests
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object
from brainloop.domain.views import (
    Answer,
    Caller,
    IntentView,
    KeyView,
    NewKey,
    PolicyView,
    Rebuilt,
    Reply,
)
from brainloop.harness.executor import Harness
from brainloop.sdk import operations as api
from brainloop.sdk.briefing import Brain
from brainloop.sdk.connection import Connection, new_id
from brainloop.sdk.evidence import AsyncEvidence
from brainloop.sdk.fields import IntentFields, OpeningFields, check_intent_fields
from brainloop.sdk.figures import AsyncFigures
from brainloop.sdk.files import read_policy
from brainloop.sdk.incidents import AsyncIncidents
from brainloop.sdk.observing import AsyncObserving
from brainloop.sdk.operating import AsyncOperating
from brainloop.sdk.reflexes import AsyncReflexes
from brainloop.sdk.runner import LEASE_S, Environment, Runner
from brainloop.sdk.running import AsyncRunning
from brainloop.sdk.slas import AsyncSlas
from brainloop.sdk.transport import ConcurrentHttp, Transport

DEFAULT_URL = "http://127.0.0.1:8470"


def address(url: str | None, key: str | None) -> tuple[str, str]:
    url = url or os.environ.get("BRAINLOOP_URL") or DEFAULT_URL
    return url, (key or os.environ.get("BRAINLOOP_KEY", "")).strip()


class AsyncClient(
    AsyncRunning,
    AsyncOperating,
    AsyncIncidents,
    AsyncEvidence,
    AsyncFigures,
    AsyncSlas,
    AsyncObserving,
    AsyncReflexes,
):
    """Tasks that share it share their trips. Every failure is a `BrainLoopError`."""

    def __init__(
        self, url: str | None = None, key: str | None = None, *, transport: Transport | None = None
    ) -> None:
        self.connection = Connection(transport or ConcurrentHttp(*address(url, key)))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.connection.close()

    # Agents

    async def run(
        self,
        /,
        goal: str,
        *,
        brain: Brain,
        harness: Harness,
        id: str | None = None,
        environment: Environment = None,
        wait: bool | float = False,
        lease_s: float = LEASE_S,
        **fields: Unpack[IntentFields],
    ) -> IntentView:
        """Returns when the intent ends or has to wait. With the same `id` it resumes.

        `wait` keeps it going through waits and outages: for so many seconds, or if true for ever.
        If this runner dies, another can take over after `lease_s`.
        """
        check_intent_fields(fields)
        if not 0 < lease_s <= 3600:
            raise BrainLoopError("ERR_INVALID", f"lease_s is above 0, at most 3600, not {lease_s}.")
        intent = commands.Intent(id=id or new_id(), goal=goal, **fields)
        runner = Runner(self.connection, intent, brain, harness, environment, lease_s)
        return await runner.run(math.inf if wait is True else float(wait))

    async def open_intent(
        self, /, goal: str, *, id: str | None = None, **fields: Unpack[OpeningFields]
    ) -> Answer:
        return await self.send(None, commands.Intent(id=id or new_id(), goal=goal, **fields))

    async def propose(self, intent_id: str, decision: commands.StepDecision) -> Answer:
        return await self.send(
            intent_id, msgspec.structs.replace(decision, id=decision.id or new_id())
        )

    async def report(
        self, /, intent_id: str, action_id: str, status: commands.Status, **fields: Any
    ) -> Answer:
        """`fields` are those of StatusReport, such as `output` and `error_code`."""
        fields = {"id": new_id(), "action_id": action_id, "status": status, **fields}
        return await self.send(intent_id, commands.StatusReport(**fields))

    async def send(self, intent_id: str | None, command: commands.Command | commands.Run) -> Answer:
        """Any command of `brainloop.domain.commands`."""
        return cast(Answer, (await self.connection.send(command, intent_id)).answer)

    async def send_all(self, items: Sequence[requests.Item]) -> list[Reply]:
        """Many commands in one commit. One that fails has a `problem`, and fails alone."""
        return await self.connection.send_all(items)

    # People

    async def approve(
        self, intent_id: str, step: str, *, reason: str = "", params: Json = None
    ) -> Answer:
        """`params` amends the step, which is then judged again."""
        answer = commands.Approval(
            id=new_id(), step=step, approve=True, reason=reason, params=params
        )
        return await self.send(intent_id, answer)

    async def deny(self, intent_id: str, step: str, *, reason: str = "") -> Answer:
        answer = commands.Approval(id=new_id(), step=step, approve=False, reason=reason)
        return await self.send(intent_id, answer)

    async def reconcile(
        self,
        intent_id: str,
        action_id: str,
        *,
        happened: bool,
        output: Json = None,
        reason: str = "",
    ) -> Answer:
        """Settles an action in doubt. `output` is what it gave, if it happened."""
        found = commands.Reconciliation(
            id=new_id(), action_id=action_id, happened=happened, output=output, reason=reason
        )
        return await self.send(intent_id, found)

    async def supply(self, intent_id: str, value: Json, *, step: str | None = None) -> Answer:
        return await self.send(intent_id, commands.Input(id=new_id(), value=value, step=step))

    async def pause(self, intent_id: str, *, reason: str = "") -> Answer:
        return await self.send(intent_id, commands.Control(id=new_id(), do="pause", reason=reason))

    async def resume(self, intent_id: str, *, reason: str = "") -> Answer:
        return await self.send(intent_id, commands.Control(id=new_id(), do="resume", reason=reason))

    async def cancel(self, intent_id: str, *, reason: str = "", undo: bool = True) -> Answer:
        cancel = commands.Control(id=new_id(), do="cancel", reason=reason, undo=undo)
        return await self.send(intent_id, cancel)

    async def take_over(self, intent_id: str, *, reason: str = "") -> Answer:
        return await self.send(
            intent_id, commands.Control(id=new_id(), do="take_over", reason=reason)
        )

    async def verdict(
        self,
        /,
        id: str,
        verdict: Literal["right", "wrong"],
        *,
        conversation: bool = False,
        action_id: str | None = None,
        source: commands.Source = "person",
        basis: Literal["sample", "complaint"] | None = None,
        reason: str = "",
    ) -> Answer:
        """On an intent, or with `conversation` on the last intent of the conversation `id`."""
        command = commands.Verdict(
            id=new_id(),
            verdict=verdict,
            action_id=action_id,
            source=source,
            basis=basis,
            reason=reason,
        )
        target: Object = {"conversation" if conversation else "intent_id": id}
        return cast(Answer, (await self.connection.send(command, **target)).answer)

    async def halt(
        self, agent: str, *, action: str | None = None, lift: bool = False, reason: str = ""
    ) -> list[requests.Halt]:
        """Returns the halts that are in force afterwards."""
        halt = requests.Halt(id=new_id(), agent=agent, action=action, lift=lift, reason=reason)
        return await self.connection.call(api.HALT, halt)

    async def halts(self) -> list[requests.Halt]:
        return await self.connection.call(api.HALTS)

    async def outage(
        self, start: datetime, end: datetime, *, agent: str | None = None, reason: str = ""
    ) -> requests.Outage:
        """Declares downtime, of one agent or of all."""
        outage = {"id": new_id(), "start": start, "end": end, "agent": agent, "reason": reason}
        return await self.connection.call(api.OUTAGE, outage)

    # Reading

    async def intent(self, intent_id: str, *, at: int | None = None) -> IntentView:
        return await self.connection.call(
            api.INTENT, requests.PastViewQuery(at=at), intent_id=intent_id
        )

    async def events(self, intent_id: str) -> list[Object]:
        events: list[Object] = []
        while page := await self.connection.call(
            api.EVENTS, {"after": len(events)}, intent_id=intent_id
        ):
            events += page
        return events

    async def turns(self, intent: IntentView) -> list[str]:
        """The ids of the intents in this one's conversation, oldest first."""
        if intent.conversation is None:
            return [intent.id]
        return await self.connection.call(api.TURNS, conversation=intent.conversation)

    async def caller(self) -> Caller:
        return await self.connection.call(api.CALLER)

    # Administration

    async def apply_policy(self, file: str | os.PathLike[str]) -> PolicyView:
        return await self.connection.call(api.APPLY_POLICY, read_policy(file))

    async def approve_policy(self, version: str) -> PolicyView:
        return await self.connection.call(api.APPROVE_POLICY, version=version)

    async def roll_back_policy(self, name: str | None = None) -> PolicyView:
        """Retires the newest version of `name`, or of any policy, and restores the one before."""
        in_force = [it for it in await self.policies() if it.status in ("enforcing", "shadow")]
        named = [it.version for it in in_force if name in (None, it.name)]
        if not named:
            raise BrainLoopError("ERR_NOT_FOUND", "No such policy is in force.")
        return await self.connection.call(api.ROLL_BACK_POLICY, {"version": named[-1]})

    async def policies(self) -> list[PolicyView]:
        return await self.connection.call(api.POLICIES)

    async def create_key(self, name: str, role: requests.Role) -> NewKey:
        return await self.connection.call(api.CREATE_KEY, requests.KeyRequest(name=name, role=role))

    async def revoke_keys(self, name: str) -> list[KeyView]:
        return await self.connection.call(api.REVOKE_KEYS, requests.KeyRevocation(name=name))

    async def keys(self) -> list[KeyView]:
        return await self.connection.call(api.KEYS)

    async def rebuild(self) -> Rebuilt:
        return await self.connection.call(api.REBUILD)
