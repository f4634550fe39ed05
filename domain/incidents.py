"""What is asked about incidents, and what comes back."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from brainloop.domain import limits
from brainloop.domain.commands import ActionRequest, Status, StepDecision, StepKind
from brainloop.domain.events import Outcome, Tier
from brainloop.domain.figures import Filter
from brainloop.domain.lifecycle import State
from brainloop.domain.requests import PolicyText, ProgressId
from brainloop.domain.values import Id, Json, Object, Value
from brainloop.domain.views import IntentView

Blame = Literal["brain", "harness", "policy", "environment", "unknown"]
Pattern = Literal[
    "ambiguous_contract", "silent_overrun", "semantic_drift", "single_point_of_failure"
]
Judged = Literal["right", "wrong"] | None
Lack = Literal["brain", "report", "person", "input"]  # an answer that a record does not have


class Attempt(Struct, kw_only=True):
    """What came back from one try at an action."""

    version: int
    span: str | None = None  # of an observed call
    action_id: str
    action: str
    params: Json
    constraints: Object = {}
    status: Status | None = None  # None if no report came
    output: Json = None
    message: str | None = None
    outcome: Outcome
    code: str | None = None
    next: Tier | None = None


class Step(Struct, kw_only=True):
    """A proposal, its last ruling and its attempts. An observed tool call has no ruling."""

    number: int
    id: str
    version: int  # of the proposal: the Brain was shown the intent as of the one before
    at: datetime
    origin: Literal["brain", "amendment", "alternative", "undo", "observed"]
    kind: StepKind
    reason: str = ""
    environment: Object = {}
    actions: tuple[ActionRequest, ...] = ()
    ruling: Literal["approved", "rejected", "held"] | None = None
    ruled: int | None = None  # the version of that ruling
    code: str | None = None
    rule: str | None = None
    clause: str | None = None
    message: str | None = None
    policy: str | None = None
    attempts: list[Attempt] = []


class Difference(Struct):
    field: str
    one: Json
    other: Json


class Diff(Struct, kw_only=True):
    """The first step at which two intents part. A side that had ended by then has None."""

    one_id: str
    other_id: str
    same_steps: int
    parts_in: Literal["proposal", "ruling", "result"] | None = None
    one: Step | None = None
    other: Step | None = None
    differences: list[Difference] = []


class Evidence(Struct):
    version: int
    text: str
    span: str | None = None  # one event of a trace can hold many


class Explanation(Struct, kw_only=True):
    intent_id: str
    incident: bool  # False if nothing in the record says that it went wrong
    blame: Blame = "unknown"
    pattern: Pattern | None = None
    cause: str  # holds no values, and is the same for similar incidents
    summary: str
    step: int | None = None  # the number of the first step that went wrong
    version: int | None = None
    span: str | None = None
    action: str | None = None
    evidence: list[Evidence] = []
    fix: str | None = None
    comparison: Diff | None = None  # with a right run of the same task


class CausesQuery(Filter, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=limits.LIST_ROWS)] = 500  # the newest incidents to read


class Cause(Struct, kw_only=True):
    label: str
    blame: Blame
    pattern: Pattern | None
    action: str | None
    intents: int = 0
    examples: list[str] = []  # newest first
    fix: str | None  # of the first example


class Causes(Struct, kw_only=True):
    incidents: int
    examined: int
    causes: list[Cause]  # most frequent first
    of: dict[str, str]  # the label of each intent that was examined


class WhatIfRequest(Value, frozen=True, kw_only=True):
    policy: PolicyText | None = None  # the recorded one, unless given
    proposals: tuple[StepDecision, ...] | None = None  # another Brain's so far, or the recorded
    used_by_others: dict[str, float] | None = None  # from the last answer, to save reading history


class WhatIf(Struct, kw_only=True):
    """`stopped` names the answer that the record lacks, and is None if the intent ended."""

    intent_id: str
    recorded_state: State
    stopped: Lack | None
    summary: str
    steps: list[Step]  # as they would have been
    diff: Diff  # `one` is the record
    intent: IntentView  # where it would stand, which is what a Brain is shown next
    environment: Object
    used_by_others: dict[str, float]  # of the quotas that the record did not see, by their keys


class BacktestRequest(Value, frozen=True, kw_only=True):
    policy: PolicyText
    filter: Filter = Filter()
    progress_id: ProgressId | None = None


class Watching(Value, frozen=True, kw_only=True):
    progress_id: ProgressId


class Progress(Struct):
    done: int = 0
    total: int = 0


class IntentCounts(Struct):
    """Intents, and of those the ones with each verdict."""

    intents: int = 0
    right: int = 0
    wrong: int = 0


class Example(Struct, kw_only=True):
    intent_id: str
    version: int
    verdict: Judged
    actions: tuple[ActionRequest, ...]
    message: str


# contradict: refuse a reported success. reroute: fall back where the record had no fallback left.
Effect = Literal["deny", "ask", "contradict", "reroute", "unevaluable", "allow"]


class RuleFigures(Struct, kw_only=True):
    id: str  # of a rule, quota or test, or else a code such as ERR_ACTION_UNKNOWN
    effect: Effect
    clause: str | None = None
    shadow: bool = False  # it would block nothing, and counts in no total
    intents: int = 0
    right: int = 0
    wrong: int = 0
    actions: int = 0
    examples: list[Example] = []


class Backtest(Struct, kw_only=True):
    policy: str
    intents: int
    right: int
    wrong: int
    steps: int
    erased: int
    unreadable: int  # their keys or archives are missing
    ungoverned: int  # intents of agents that it would not govern, which are left out
    denied: IntentCounts
    asked: IntentCounts
    contradicted: IntentCounts
    rerouted: IntentCounts
    caught: IntentCounts  # any of those four
    newly_denied: IntentCounts  # at a step that really went through
    newly_allowed: IntentCounts  # at a step that the policy of the time rejected or held
    rules: list[RuleFigures]  # most intents first, and those that never fired last
    never_fired: list[str]
    unevaluable: list[RuleFigures]
    loosened: list[RuleFigures]  # by the rule that objected at the time


class Pair(Value, frozen=True, kw_only=True):
    other: Id | None = None  # a right run of the same task, unless given
