"""What callers get back."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from brainloop.domain.commands import ActionRequest, StepKind, TacticalRequest
from brainloop.domain.contracts import Contract, Effect
from brainloop.domain.events import Finding, Outcome, Tier
from brainloop.domain.lifecycle import State
from brainloop.domain.requests import Role
from brainloop.domain.values import Json, Object


class Problem(Struct, kw_only=True):
    """RFC 9457."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    code: str


class Answer(Struct, kw_only=True, gc=False):
    """To a command. Sending the command again gives the same answer."""

    id: str  # of the intent
    state: State | None  # None for a verdict that is kept until its intent arrives
    version: int
    ruling: Literal["approved", "rejected", "held"] | None = None
    step: str | None = None
    outcome: Outcome | None = None
    next: Tier | None = None
    choice: str | None = None
    code: str | None = None
    message: str | None = None
    rule: str | None = None
    clause: str | None = None
    policy: str | None = None
    contracts: tuple[Contract, ...] = ()
    shadow: tuple[Finding, ...] = ()


class Rejection(Struct):
    step: str
    code: str | None
    message: str | None
    rule: str | None
    clause: str | None


class Wait(Struct, kw_only=True):
    """Something that a person must answer. `step` is the id to answer it by."""

    step: str
    needs: Literal["approval", "recovery", "input"]
    message: str
    kind: StepKind | None = None
    reason: str = ""
    code: str | None = None
    rule: str | None = None
    clause: str | None = None
    approvers: tuple[str, ...] = ()
    actions: tuple[ActionRequest, ...] = ()
    evidence: tuple[str, ...] = ()
    risk: str | None = None
    since: datetime | None = None
    expires_at: datetime | None = None


class Running(Struct):
    contract: Contract
    claimed: bool


class Done(Struct, omit_defaults=True, gc=False):
    """An action that succeeded. A view leaves `output` out, since `results` has it."""

    step: str
    action_type: str
    params: Object
    output: Json = None


class Allowed(Struct):
    effect: Effect
    description: str
    params: Object | None
    constraints: Object | None
    stages: tuple[str, ...] | None  # in which it is allowed, if the policy has stages
    has_fallback: bool  # else a proposal must bring a fallback_plan


class IntentView(Struct, kw_only=True, gc=False):
    id: str
    state: State
    stage: str | None
    version: int
    goal: str
    agent: str
    observed: bool
    incomplete: bool  # observed, and its root span has not come
    governed_by: str | None  # of a trace: the gated intent that it shows
    constraints: Object
    tags: dict[str, str]
    conversation: str | None
    deadline: datetime | None
    opened_at: datetime
    cause: str | None  # of the ending
    not_undone: tuple[str, ...]
    verdict: Literal["right", "wrong"] | None
    policy: str | None
    steps: int
    cost_usd: float
    unmet: list[str]  # the parts of the completion test that do not hold yet
    waiting: list[Wait]
    running: list[Running]
    unresolved: list[Contract]  # no longer waited for, with an effect that nobody has reported
    tactics: list[TacticalRequest]
    rejection: Rejection | None
    inputs: tuple[Json, ...]
    results: dict[str, list[Json]]
    done: list[Done]
    next_stages: tuple[str, ...]
    actions: dict[str, Allowed] | None  # None if the caller knows this policy already


class Change(Struct):
    intent: IntentView
    halted: bool  # a halt is what keeps it from going on


class Holder(Struct):
    """Who has an intent's lease."""

    runner: str | None
    seconds: float = 0  # until it lapses
    until_ns: int = 0
    inherited: bool = False  # just taken from a runner that never gave it back


class StepView(Struct, kw_only=True):
    """What has become of a step of one action, through amendments and retries."""

    phase: Literal["held", "rejected", "issued", "claimed", "succeeded", "failed"]
    version: int  # of the intent
    step: str  # an amendment is a new step
    code: str | None = None
    message: str | None = None
    rule: str | None = None
    clause: str | None = None
    contract: Contract | None = None
    output: Json = None


class Reply(Struct, omit_defaults=True, gc=False):
    """To one command of a batch: an answer or a problem."""

    answer: Answer | None = None
    problem: Problem | None = None
    duplicate: bool = False
    intent: IntentView | None = None
    lease: Holder | None = None


class PolicyView(Struct, kw_only=True):
    version: str
    name: str
    status: Literal["enforcing", "shadow", "waiting", "retired"]
    agents: tuple[str, ...]
    actor: str
    at: datetime
    waits: str | None  # why a change to it needs a second person
    overridden_by: list[str]  # newer policies that govern some of its agents
    overrides: list[str]
    text: str


class KeyView(Struct, kw_only=True):
    name: str
    role: Role
    created_at: datetime


class NewKey(Struct, kw_only=True):
    name: str
    role: Role
    project: str
    key: str  # shown once: only its hash is kept


class Caller(Struct, frozen=True):
    name: str
    role: Role
    project: str
    local: bool = False  # has the data folder itself, and needs no key


class Divergence(Struct, kw_only=True):
    intent_id: str
    version: int
    event: str
    cause: Literal["chain", "ruling"]
    field: str
    recorded: Json
    recomputed: Json
    message: str | None = None


class ReplayReport(Struct, kw_only=True):
    replayed: int = 0
    diverged: int = 0
    erased: int = 0
    unreadable: int = 0  # their keys or archives are missing
    events: int = 0
    divergences: list[Divergence] = []  # the first of each intent, for the first 100


Unit = Literal["count", "amount", "rate", "rates", "seconds", "usd", "counts"]


class Rebuilt(Struct):
    events: int
