"""The API as data. The routes, the OpenAPI document and both transports are made from it."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from msgspec import Struct

from brainloop.domain import commands, requests, views
from brainloop.domain.requests import Nothing, Role
from brainloop.domain.values import Object

T = TypeVar("T")
Roles = frozenset[Role]
ADMINS: Roles = frozenset({"admin"})
AGENTS: Roles = ADMINS | {"agent"}
APPROVERS: Roles = ADMINS | {"approver"}
PEOPLE: Roles = APPROVERS | {"viewer"}
EVERYONE: Roles = PEOPLE | AGENTS


class CommandType(Struct, frozen=True):
    name: str
    shape: type[Any]
    path: str
    roles: Roles


class Endpoint(Struct, Generic[T], frozen=True):
    name: str
    method: str
    path: str
    request: type[Struct]  # the body, or for GET the query
    response: Callable[..., T]  # its type
    roles: Roles


class Operation(Endpoint[T], frozen=True):
    """The `Service` method of the same name performs it."""

    heavy: bool = False  # the server performs it in another process, or it would hold up rulings

    def __post_init__(self) -> None:
        OPERATIONS[self.name] = self


OPERATIONS: dict[str, Operation[Any]] = {}  # of this module, and of each area of the client


def _to_intent(name: str, shape: type[Any], roles: Roles) -> CommandType:
    return CommandType(name, shape, f"/v1/intents/{{intent_id}}/{name.replace('_', '-')}s", roles)


COMMAND_TYPES = (
    CommandType("intent", commands.Intent, "/v1/intents", AGENTS),
    _to_intent("decision", commands.StepDecision, AGENTS),
    _to_intent("claim", commands.Claim, AGENTS),
    _to_intent("report", commands.StatusReport, AGENTS),
    _to_intent("tactical_request", commands.TacticalRequest, AGENTS),
    _to_intent("tactical_answer", commands.TacticalAnswer, AGENTS),
    _to_intent("approval", commands.Approval, APPROVERS),
    _to_intent("reconciliation", commands.Reconciliation, APPROVERS),
    _to_intent("input", commands.Input, APPROVERS | AGENTS),
    _to_intent("control", commands.Control, APPROVERS),
    _to_intent("verdict", commands.Verdict, APPROVERS),
    _to_intent("model_call", commands.ModelCall, AGENTS),
    _to_intent("trace", commands.Traced, AGENTS),
    CommandType("run", commands.Run, "/v1/runs", AGENTS),
)

# fmt: off
COMMANDS = Operation("commands", "POST", "/v1/commands", requests.Batch,
                     list[views.Reply], EVERYONE)
INTENT = Operation("intent", "GET", "/v1/intents/{intent_id}", requests.PastViewQuery,
                   views.IntentView, EVERYONE)
EVENTS = Operation("events", "GET", "/v1/intents/{intent_id}/events", requests.EventsQuery,
                   list[Object], EVERYONE)
TURNS = Operation("turns", "GET", "/v1/conversations/{conversation}", Nothing, list[str], EVERYONE)
REBUILD = Operation("rebuild", "POST", "/v1/rebuilds", Nothing, views.Rebuilt, ADMINS)
POLICIES = Operation("policies", "GET", "/v1/policies", Nothing, list[views.PolicyView], PEOPLE)
APPLY_POLICY = Operation("apply_policy", "POST", "/v1/policies", requests.PolicyText,
                         views.PolicyView, ADMINS)
APPROVE_POLICY = Operation("approve_policy", "POST", "/v1/policies/{version}/approvals", Nothing,
                           views.PolicyView, APPROVERS)
ROLL_BACK_POLICY = Operation("roll_back_policy", "POST", "/v1/policy-rollbacks",
                             requests.PolicyRollback, views.PolicyView, ADMINS)
HALTS = Operation("halts", "GET", "/v1/halts", Nothing, list[requests.Halt], PEOPLE)
HALT = Operation("halt", "POST", "/v1/halts", requests.Halt, list[requests.Halt], APPROVERS)
OUTAGE = Operation("outage", "POST", "/v1/outages", requests.Outage, requests.Outage, APPROVERS)
KEYS = Operation("keys", "GET", "/v1/keys", Nothing, list[views.KeyView], ADMINS)
CREATE_KEY = Operation("create_key", "POST", "/v1/keys", requests.KeyRequest, views.NewKey, ADMINS)
REVOKE_KEYS = Operation("revoke_keys", "POST", "/v1/key-revocations", requests.KeyRevocation,
                        list[views.KeyView], ADMINS)
CALLER = Operation("caller", "GET", "/v1/me", Nothing, views.Caller, EVERYONE)
# fmt: on
