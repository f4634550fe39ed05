"""What the Loop itself says, in answer to a command. Replay recomputes exactly these."""

from typing import Literal

from brainloop.domain.commands import ActionRequest, Command, ResourceUsage, Status, StepKind
from brainloop.domain.contracts import Contract
from brainloop.domain.lifecycle import Ending
from brainloop.domain.spans import TraceRevised
from brainloop.domain.values import Event, Object, Value

SEMANTICS = 1  # rises whenever the same commands and policy would give other events

Origin = Literal["brain", "alternative", "undo"]
# The last two are a person's doing: it had its effect after all, or they let the attempt go.
Outcome = Literal[
    "succeeded", "progressed", "failed", "unknown", "false_success", "reconciled", "abandoned"
]
Tier = Literal["retry", "alternative", "person", "brain"]


class Finding(Value, frozen=True, kw_only=True):
    """A reason to deny a step or to ask a person."""

    effect: Literal["deny", "ask"]
    code: str
    rule: str | None = None
    clause: str | None = None
    approvers: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.code}:{self.rule}"

    def admits(self, actor: str) -> bool:
        return not self.approvers or actor in self.approvers


class Ruling(Event, frozen=True, kw_only=True):
    """The Loop approves, rejects or holds a step, and says on what grounds."""

    type = "step.ruled"
    content = ("message", "contracts", "aliases", "stand_ins")

    ruling: Literal["approved", "rejected", "held"]
    code: str | None = None
    rule: str | None = None
    clause: str | None = None
    message: str | None = None
    step: str
    kind: StepKind
    actions: tuple[str, ...] = ()
    stage: str | None = None  # where an approval leaves the intent
    contracts: tuple[Contract, ...] = ()
    aliases: Object = {}
    stand_ins: dict[str, ActionRequest] = {}  # by action_id, what a breaker asked for instead
    asks: tuple[Finding, ...] = ()
    shadow: tuple[Finding, ...] = ()  # what rules in shadow would have done
    expires_ns: int | None = None  # of a hold, or of contracts that nobody has claimed
    waited_ns: int | None = None  # for a person's answer
    seen: dict[str, float] = {}  # every tally that was read
    tallies: dict[str, float] = {}  # and the new value of each that changed
    draws: dict[str, dict[str, float]] = {}  # by action_id, what it took from quotas
    policy: str | None = None
    trial: str | None = None  # a policy in shadow beside it
    semantics: int


class StepDerived(Event, frozen=True, kw_only=True):
    """A step that no Brain proposed. It is ruled on like any other."""

    type = "step.derived"
    content = ("actions",)

    step: str
    origin: Literal["amendment", "alternative", "undo"]
    actions: tuple[ActionRequest, ...]
    replaces: str | None = None  # the action that an alternative stands in for


class Undoing(Value, frozen=True, kw_only=True):
    request: ActionRequest
    complete: bool = True  # else its params could not be worked out, and a person looks first


class Settlement(Event, frozen=True, kw_only=True):
    """What the Loop makes of one attempt, and which tier of the fallback plan comes next."""

    type = "action.settled"
    content = ("message", "retry", "undo")

    outcome: Outcome
    code: str | None = None
    next: Tier | None = None
    message: str | None = None
    action_id: str
    action_type: str
    attempt: int
    retry: Contract | None = None
    expires_ns: int | None = None  # of a retry that a person ordered, while it is unclaimed
    undo: Undoing | None = None
    checked: bool = False  # a check or a level was put to a reported success
    first_failure: bool = False
    replaces: str | None = None
    recovers: str | None = None  # the type of the action that had failed
    recovered_by: Tier | None = None
    recovery_ns: int | None = None
    status: Status | None = None
    duration_ns: int | None = None
    resource_usage: ResourceUsage | None = None
    version: str | None = None
    canary: bool = False
    matches_stable: bool | None = None
    input_hash: str | None = None
    output_hash: str | None = None
    seen: dict[str, float] = {}
    tallies: dict[str, float] = {}


class TacticSettled(Event, frozen=True, kw_only=True):
    """With a `code`, the answer was not accepted or never came."""

    type = "tactic.settled"
    content = ("choice", "message")

    request: str
    choice: str | None = None
    code: str | None = None
    message: str | None = None
    open: bool = False
    waited_ns: int | None = None


class TurnLinked(Event, frozen=True, kw_only=True):
    """The agent's previous intent in the conversation, as it stood when this one opened."""

    type = "turn.linked"

    intent_id: str
    version: int


class RollbackStarted(Event, frozen=True, kw_only=True):
    """Finished steps are undone in reverse order, and then the intent ends."""

    type = "rollback.started"

    ending: Ending
    cause: str


class IntentEnded(Event, frozen=True, kw_only=True):
    """How the intent ended, and why."""

    type = "intent.ended"

    ending: Ending
    cause: str
    not_undone: tuple[str, ...] = ()  # the undo actions that are still owed


LoopEvent = (
    Ruling
    | StepDerived
    | Settlement
    | TacticSettled
    | TurnLinked
    | RollbackStarted
    | IntentEnded
    | TraceRevised
)
IntentEvent = Command | LoopEvent
