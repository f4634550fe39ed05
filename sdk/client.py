"""The one client. It speaks HTTP, or with `brainloop.open()` works in this process."""

import math
import os
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, cast

import msgspec

from brainloop.domain import commands, requests
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object
from brainloop.domain.views import (
    Answer,
    Caller,
    IntentRow,
    IntentView,
    KeyView,
    KpiDefinition,
    NewKey,
    PolicyView,
    Rebuilt,
    ReplayReport,
)
from brainloop.harness.functions import Harness
from brainloop.sdk import operations as api
from brainloop.sdk.briefing import Brain
from brainloop.sdk.connection import Connection, new_id
from brainloop.sdk.runner import Environment, Runner
from brainloop.sdk.transport import HttpTransport, Transport

if TYPE_CHECKING:
    import pandas

DEFAULT_URL = "http://127.0.0.1:8470"


def read_policy(file: str | os.PathLike[str]) -> requests.PolicyText:
    try:
        return requests.PolicyText(text=Path(file).read_text("utf-8-sig"), file=str(file)[-1000:])
    except OSError as error:
        raise BrainLoopError("ERR_INVALID", f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BrainLoopError("ERR_INVALID", f"{file} is not UTF-8 text: save it as that.") from None


class Client:
    """Safe to share between threads. Every failure is a `BrainLoopError` with a `code`."""

    def __init__(
        self, url: str | None = None, key: str | None = None, *, transport: Transport | None = None
    ) -> None:
        url = url or os.environ.get("BRAINLOOP_URL") or DEFAULT_URL
        key = (key or os.environ.get("BRAINLOOP_KEY", "")).strip()
        self.connection = Connection(transport or HttpTransport(url, key))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.transport.close()

    # Agents

    def run(
        self,
        goal: str,
        *,
        brain: Brain,
        harness: Harness,
        id: str | None = None,
        environment: Environment = None,
        wait: bool | float = False,
        **fields: Any,
    ) -> IntentView:
        """Returns when the intent ends or has to wait. With the same `id` it resumes.

        `wait` keeps it going through waits: for so many seconds, or if true for ever. `fields`
        are those of Intent: agent, constraints, deadline, tags, conversation and so on.
        """
        intent = commands.Intent(id=id or new_id(), goal=goal, **fields)
        runner = Runner(self.connection, brain, harness, environment)
        return runner.run(intent, math.inf if wait is True else float(wait))

    def open_intent(self, goal: str, *, id: str | None = None, **fields: Any) -> Answer:
        return self.send(None, commands.Intent(id=id or new_id(), goal=goal, **fields))

    def propose(self, intent_id: str, decision: commands.StepDecision) -> Answer:
        return self.send(intent_id, msgspec.structs.replace(decision, id=decision.id or new_id()))

    def report(
        self, intent_id: str, action_id: str, status: commands.Status, **fields: Any
    ) -> Answer:
        fields = {"id": new_id(), "action_id": action_id, "status": status, **fields}
        return self.send(intent_id, commands.StatusReport(**fields))

    def send(self, intent_id: str | None, command: commands.Command | commands.Run) -> Answer:
        """Any command of `brainloop.domain.commands`."""
        return cast(Answer, self.connection.send(command, intent_id).answer)

    # People

    def approve(
        self, intent_id: str, step: str, *, reason: str = "", params: Json = None
    ) -> Answer:
        """`params` amends the step, which is then judged again."""
        answer = commands.Approval(
            id=new_id(), step=step, approve=True, reason=reason, params=params
        )
        return self.send(intent_id, answer)

    def deny(self, intent_id: str, step: str, *, reason: str = "") -> Answer:
        answer = commands.Approval(id=new_id(), step=step, approve=False, reason=reason)
        return self.send(intent_id, answer)

    def reconcile(self, intent_id: str, action_id: str, *, happened: bool, **fields: Any) -> Answer:
        found = commands.Reconciliation(
            id=new_id(), action_id=action_id, happened=happened, **fields
        )
        return self.send(intent_id, found)

    def supply(self, intent_id: str, value: Json, *, step: str | None = None) -> Answer:
        return self.send(intent_id, commands.Input(id=new_id(), value=value, step=step))

    def pause(self, intent_id: str, *, reason: str = "") -> Answer:
        return self.send(intent_id, commands.Control(id=new_id(), do="pause", reason=reason))

    def resume(self, intent_id: str, *, reason: str = "") -> Answer:
        return self.send(intent_id, commands.Control(id=new_id(), do="resume", reason=reason))

    def cancel(self, intent_id: str, *, reason: str = "", undo: bool = True) -> Answer:
        cancel = commands.Control(id=new_id(), do="cancel", reason=reason, undo=undo)
        return self.send(intent_id, cancel)

    def take_over(self, intent_id: str, *, reason: str = "") -> Answer:
        return self.send(intent_id, commands.Control(id=new_id(), do="take_over", reason=reason))

    def verdict(
        self,
        id: str,
        verdict: Literal["right", "wrong"],
        *,
        conversation: bool = False,
        **fields: Any,
    ) -> Answer:
        """On an intent, or with `conversation` on the last intent of the conversation `id`."""
        command = commands.Verdict(id=new_id(), verdict=verdict, **fields)
        target: Object = {"conversation" if conversation else "intent_id": id}
        return cast(Answer, self.connection.send(command, **target).answer)

    def halt(
        self, agent: str, *, action: str | None = None, lift: bool = False, reason: str = ""
    ) -> list[requests.Halt]:
        """Returns the halts that are in force afterwards."""
        halt = requests.Halt(id=new_id(), agent=agent, action=action, lift=lift, reason=reason)
        return self.connection.call(api.HALT, halt)

    def halts(self) -> list[requests.Halt]:
        return self.connection.call(api.HALTS)

    def outage(self, start: datetime, end: datetime, **fields: Any) -> requests.Outage:
        return self.connection.call(
            api.OUTAGE, {"id": new_id(), "start": start, "end": end, **fields}
        )

    # Reading

    def intent(self, intent_id: str, *, at: int | None = None) -> IntentView:
        return self.connection.call(api.INTENT, requests.ViewQuery(at=at), intent_id=intent_id)

    def events(self, intent_id: str) -> list[Object]:
        events: list[Object] = []
        while page := self.connection.call(api.EVENTS, {"after": len(events)}, intent_id=intent_id):
            events += page
        return events

    def intents(self, **filters: Any) -> list[IntentRow]:
        return self.connection.call(api.INTENTS, _query(filters))

    def turns(self, intent: IntentView) -> list[str]:
        """The ids of the intents in this one's conversation, oldest first."""
        if intent.conversation is None:
            return [intent.id]
        return self.connection.call(api.TURNS, conversation=intent.conversation)

    def kpis(self, **filters: Any) -> Any:
        """A dict, or with `by` a list of them."""
        return self.connection.call(api.KPIS, _query(filters))

    def kpi_frame(self, **filters: Any) -> "pandas.DataFrame":
        """A row for each group of `by`, or one row."""
        import pandas

        if by := filters.get("by"):
            columns = ["group", *(it.name for it in self.kpi_definitions()), "as_of", "lag_events"]
            frame = pandas.DataFrame(self.kpis(**filters), columns=columns)
            return frame.set_index("group").rename_axis(by)
        return pandas.DataFrame([self.kpis(**filters)])

    def intent_frame(self, **filters: Any) -> "pandas.DataFrame":
        import pandas

        rows = map(msgspec.structs.astuple, self.intents(**filters))
        return pandas.DataFrame(rows, columns=IntentRow.__struct_fields__)

    def kpi_definitions(self) -> list[KpiDefinition]:
        return self.connection.call(api.KPI_DEFINITIONS)

    def replay(
        self, intent_id: str | None = None, *, policy: str | Path | None = None
    ) -> ReplayReport:
        """One intent or all. With a `policy` file, under that in place of the recorded versions."""
        request = requests.ReplayRequest(
            intent_id=intent_id, policy=read_policy(policy) if policy else None
        )
        return self.connection.call(api.REPLAY, request)

    def caller(self) -> Caller:
        return self.connection.call(api.CALLER)

    # Administration

    def apply_policy(self, file: str | os.PathLike[str]) -> PolicyView:
        return self.connection.call(api.APPLY_POLICY, read_policy(file))

    def approve_policy(self, version: str) -> PolicyView:
        return self.connection.call(api.APPROVE_POLICY, version=version)

    def roll_back_policy(self, name: str | None = None) -> PolicyView:
        return self.connection.call(api.ROLL_BACK_POLICY, requests.PolicyRollback(name=name))

    def policies(self) -> list[PolicyView]:
        return self.connection.call(api.POLICIES)

    def create_key(self, name: str, role: requests.Role) -> NewKey:
        return self.connection.call(api.CREATE_KEY, requests.KeyRequest(name=name, role=role))

    def revoke_keys(self, name: str) -> list[KeyView]:
        return self.connection.call(api.REVOKE_KEYS, requests.KeyRevocation(name=name))

    def keys(self) -> list[KeyView]:
        return self.connection.call(api.KEYS)

    def rebuild(self) -> Rebuilt:
        return self.connection.call(api.REBUILD)


def _query(filters: Object) -> Object:
    tags = [f"{key}={value}" for key, value in (filters.pop("tags", None) or {}).items()]
    given = {name: value for name, value in filters.items() if value is not None}
    return given | {"tag": tags} if tags else given
