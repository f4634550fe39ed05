"""What Brains, Harnesses and people say to the Loop. Each is recorded as it was said."""

from typing import Annotated, Literal

from msgspec import Meta

from brainloop.domain import limits
from brainloop.domain.spans import Span, Spans
from brainloop.domain.values import (
    Amount,
    Count,
    Event,
    Id,
    Json,
    Label,
    Moment,
    Name,
    Nanos,
    Object,
    Seconds,
    Text,
    Value,
    check_moments,
    check_order,
)

StepKind = Literal["reason", "act", "ask_human", "ask_input", "finish", "give_up"]
Level = Literal["LAUNCHED", "HEALTHY", "READY_FOR_TRAFFIC"]
Status = Literal[
    "SUCCESS", "LAUNCHED", "HEALTHY", "READY_FOR_TRAFFIC", "FAILED", "TIMEOUT", "UNKNOWN"
]
Isolation = Literal["function", "jail", "container"]
Source = Literal["person", "program", "check"]


class Intent(Event, frozen=True, kw_only=True):
    """The unit of work. A governed intent asks before acting; an observed one already happened."""

    type = "intent.opened"
    content = ("goal", "constraints", "subject")

    id: Id
    goal: Text
    agent: Name | None = None  # filled in from the key
    observed: bool = False
    constraints: Object = {}
    deadline: Moment | None = None
    requested_at: Moment | None = None
    tags: Annotated[dict[Name, Label], Meta(max_length=limits.TAGS)] = {}
    conversation: Id | None = None
    subject: Name | None = None  # the person whose data this is
    gated: bool = False  # a gate drives it, and so its steps may be `inferred`
    in_shadow: bool = False  # gated, and the policy only records what it would do
    idle_s: Seconds | None = None  # it is abandoned when the agent's turn passes in silence so long
    critical: bool = False  # time stalled by a fault counts as downtime

    def __post_init__(self) -> None:
        check_moments(deadline=self.deadline, requested_at=self.requested_at)
        if self.in_shadow and not self.gated:
            raise ValueError("Only a `gated` intent can be `in_shadow`")


class ActionRequest(Value, frozen=True, kw_only=True):
    """One action that a step asks for."""

    action_type: Name
    params: Object = {}
    constraints: Object = {}
    fallback_plan: Json = None  # any JSON, so that prose gets a recorded rejection


Actions = Annotated[tuple[ActionRequest, ...], Meta(max_length=limits.ACTIONS_PER_STEP)]


class StepDecision(Event, frozen=True, kw_only=True):
    """The Brain's proposal for one step."""

    type = "step.proposed"
    content = ("reason", "evidence", "actions", "success_criteria", "on_failure", "environment")

    id: Id = ""  # the SDK fills it in
    kind: StepKind
    reason: str = ""  # for ask_human and ask_input, the question
    stage: Name | None = None
    next_stage: Name | None = None
    evidence: tuple[str, ...] = ()
    risk: Literal["low", "medium", "high"] = "low"
    actions: Actions = ()
    needs_confirmation: bool = False
    on_failure: str = ""
    success_criteria: str = ""
    hand_off: bool = False  # with give_up: a person carries on
    environment: Object = {}
    inferred: bool = False  # made from a bare tool call, in a gated intent
    hand_over: bool = True  # else its contracts wait to be claimed
    based_on: Count | None = None  # refused unless the intent is still at this version
    model: Name | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cost_usd: Amount | None = None


class ModelCall(Event, frozen=True, kw_only=True):
    """What a model's response cost, where no one step stands for it, as under a gate."""

    type = "model.called"

    id: Id
    model: Name | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cost_usd: Amount | None = None


class Claim(Event, frozen=True, kw_only=True):
    """A Harness takes a contract that it was not handed directly. Only one claim succeeds."""

    type = "action.claimed"

    id: Id
    action_id: Id


class ResourceUsage(Value, frozen=True, kw_only=True):
    """Null where not measured."""

    cpu_ms: Amount | None = None
    peak_memory_mb: Amount | None = None
    network_bytes: Annotated[int, Meta(ge=0, le=2**53)] | None = None


class StatusReport(Event, frozen=True, kw_only=True):
    """What one attempt did. FAILED says it had no effect; TIMEOUT and UNKNOWN do not."""

    type = "action.reported"
    content = ("output", "message", "suggested_action")

    id: Id
    action_id: Id
    status: Status
    attempt: Count | None = None
    start_ns: Nanos | None = None
    end_ns: Nanos | None = None
    output: Json = None
    output_hash: Annotated[str, Meta(pattern="^[0-9a-f]{64}$")] | None = None
    error_code: Name | None = None
    retryable: bool | None = None
    suggested_action: str | None = None
    message: str | None = None
    resource_usage: ResourceUsage | None = None
    verified: bool | None = None  # the Harness's own look at the real effect
    isolation: Isolation | None = None
    version: Name | None = None  # of the plugin
    canary: bool = False
    matches_stable: bool | None = None  # of a canary that ran beside the stable version

    def __post_init__(self) -> None:
        check_order(self.start_ns, self.end_ns)


class TacticalRequest(Event, frozen=True, kw_only=True):
    """In mid-action the Harness asks the Brain to pick an option."""

    type = "tactic.requested"
    content = ("question", "options", "default")

    id: Id
    action_id: Id
    question: Text
    options: Annotated[tuple[Name, ...], Meta(min_length=1, max_length=100)]
    default: Name | None = None
    timeout_ms: Annotated[int, Meta(gt=0, le=3_600_000)] = 30_000

    def __post_init__(self) -> None:
        if self.default is not None and self.default not in self.options:
            raise ValueError(f"The default {self.default!r} is not one of the options")


class TacticalAnswer(Event, frozen=True, kw_only=True):
    """The Brain's pick. With none, the request falls back to its default."""

    type = "tactic.answered"
    content = ("choice", "reason")

    id: Id
    request: Id
    choice: str | None
    reason: str = ""
    model: Name | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cost_usd: Amount | None = None


class Approval(Event, frozen=True, kw_only=True):
    """A person's answer to a held step, or to a failed action that reached them."""

    type = "approval.given"
    content = ("reason", "params")

    id: Id
    step: Name  # a step's id, or an action_id
    approve: bool
    reason: str = ""
    params: Object | tuple[Object, ...] | None = None  # amends: one object for each action

    def __post_init__(self) -> None:
        if self.params is not None and not self.approve:
            raise ValueError("`params` amends a step, so `approve` must be true")


class Reconciliation(Event, frozen=True, kw_only=True):
    """A person says whether an action that reached them really had its effect."""

    type = "action.reconciled"
    content = ("output", "reason")

    id: Id
    action_id: Id
    happened: bool
    output: Json = None
    reason: str = ""


class Input(Event, frozen=True, kw_only=True):
    """Added information. It answers `step`, or else every open question."""

    type = "input.supplied"
    content = ("value",)

    id: Id
    value: Json
    step: Id | None = None


class Control(Event, frozen=True, kw_only=True):
    """A person pauses, resumes, cancels or takes over an intent."""

    type = "control.used"
    content = ("reason",)

    id: Id
    do: Literal["pause", "resume", "cancel", "take_over"]
    reason: str = ""
    undo: bool = True  # with cancel: roll finished steps back


class Verdict(Event, frozen=True, kw_only=True):
    """Whether the intent, or one of its actions, was really right. The latest counts."""

    type = "verdict.given"
    content = ("reason",)

    id: Id
    verdict: Literal["right", "wrong"]
    action_id: Id | None = None
    source: Source = "person"
    basis: Literal["sample", "complaint"] | None = None
    reason: str = ""


class Traced(Event, frozen=True, kw_only=True):
    """An OpenTelemetry trace shows this governed intent, and so is not an intent of its own."""

    type = "trace.linked"

    id: Id
    trace_id: Annotated[str, Meta(pattern="^[0-9a-f]{32}$(?!\n)")]


class Tick(Event, frozen=True, kw_only=True):
    """Something fell due."""

    type = "timer.fired"

    id: Name


Command = (
    Intent
    | StepDecision
    | ModelCall
    | Claim
    | StatusReport
    | TacticalRequest
    | TacticalAnswer
    | Approval
    | Reconciliation
    | Input
    | Control
    | Verdict
    | Spans
    | Traced
    | Tick
)


class Run(Value, frozen=True, kw_only=True):
    """An observed intent with its spans and verdict, recorded whole or not at all."""

    intent: Intent
    spans: Annotated[tuple[Span, ...], Meta(max_length=limits.EVENTS_PER_INTENT)]
    verdict: Verdict | None = None
