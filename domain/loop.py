"""The Loop's state. It is immutable, and what grows with an intent is shared between versions."""

from __future__ import annotations

from functools import cached_property
from operator import attrgetter
from typing import Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace
from rpds import HashTrieMap, HashTrieSet, List

from brainloop.domain.commands import ActionRequest, Intent, StepDecision, TacticalRequest, Verdict
from brainloop.domain.conditions import to_cel
from brainloop.domain.contracts import Contract
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import (
    Finding,
    Origin,
    Outcome,
    RollbackStarted,
    Ruling,
    Tier,
    TurnLinked,
    Undoing,
)
from brainloop.domain.lifecycle import WAITING_FOR_PEOPLE, Ending, State
from brainloop.domain.trace import Trace
from brainloop.domain.values import MILLISECOND, SECOND, Json, digest, to_ns

T = TypeVar("T")
_due_ns = attrgetter("due_ns")


class Stamp(Struct, frozen=True, gc=False):
    at_ns: int
    actor: str


class Result(Struct, frozen=True, dict=True):
    version: int
    output: Json
    contract: Contract | None = None  # an observed action had none

    @cached_property
    def for_conditions(self) -> Json:
        return to_cel(self.output)


Results = dict[str, "List[Result]"]  # by action type, newest first


def newest(items: List[T]) -> T:
    return next(iter(items))


def fingerprint(action_type: str, params: Json) -> str:
    """Equal for the same action with the same params, whether a number is written 5 or 5.0."""
    return digest((action_type, to_cel(params)))[:16]


class Proposal(Struct, frozen=True, kw_only=True, gc=False):
    decision: StepDecision
    proposers: tuple[str, ...]
    origin: Origin = "brain"
    replaces: str | None = None
    granted: tuple[tuple[Finding, str], ...] = ()  # what people have approved, and who did
    held_ns: int | None = None

    @property
    def handed_over(self) -> bool:
        """Only the Brain's own step goes straight to a Harness; any other must be claimed."""
        return self.origin == "brain" and self.held_ns is None and self.decision.hand_over

    def is_granted(self, ask: Finding) -> bool:
        """By someone whom the policy names now, which may not be whom it named then."""
        return any(it.key == ask.key and ask.admits(actor) for it, actor in self.granted)


class Hold(Struct, frozen=True):
    proposal: Proposal
    ruling: Ruling

    @property
    def due_ns(self) -> int | None:
        return self.ruling.expires_ns


class OpenAction(Struct, frozen=True, kw_only=True, gc=False):
    contract: Contract
    request: ActionRequest
    fingerprint: str
    policy: str
    proposal: Proposal
    # issued: nobody has it yet. replaced: its alternative is being ruled on. escalated: it waits
    # for a person. dropped: nobody waits for it, but its effect is unknown and can be reported.
    phase: Literal["issued", "claimed", "replaced", "escalated", "dropped"]
    due_ns: int | None
    draws: dict[str, float] = {}
    progressed: bool = False
    unreported: frozenset[int] = frozenset()  # attempts that ended with an unknown outcome
    contradicted: bool = False  # some attempt was a false success
    outcome: Outcome | None = None  # of the last attempt that went wrong
    code: str | None = None
    message: str | None = None
    failed_type: str | None = None
    failed_ns: int | None = None
    tier: Tier | None = None

    @property
    def in_flight(self) -> bool:
        return self.phase == "claimed" or self.phase == "issued"

    @property
    def effect_unknown(self) -> bool:
        """Some attempt may have had an effect."""
        return self.contradicted or bool(self.unreported)

    def after(self, outcome: Outcome) -> OpenAction:
        """A report of failure speaks for its own attempt only, not for an earlier one."""
        attempt = {self.contract.attempt}
        if outcome == "unknown":
            return replace(self, unreported=self.unreported | attempt)
        if outcome == "abandoned":
            return self
        contradicted = self.contradicted or outcome == "false_success"
        return replace(self, unreported=self.unreported - attempt, contradicted=contradicted)

    def refunds(self) -> dict[str, float]:
        return {key: -amount for key, amount in self.draws.items()}


class OpenTactic(Struct, frozen=True):
    request: TacticalRequest
    asked_ns: int

    @property
    def due_ns(self) -> int:
        return self.asked_ns + self.request.timeout_ms * MILLISECOND


class Loop(Struct, frozen=True, kw_only=True, gc=False):
    # What changes at every step comes first, because `replace` searches fields in order.
    version: int = 1
    commands: HashTrieMap[str, int] = HashTrieMap()  # the version that recorded each id
    heard_ns: int = 0  # when the last command came
    state: State = "running"
    state_ns: int
    people_ns: int = 0
    proposal: Proposal | None = None  # between a proposal and its ruling
    reported: Json = None  # between a report and its settlement
    actions: dict[str, OpenAction] = {}
    steps: HashTrieMap[str, int] = HashTrieMap()  # of each approved step, what is yet to succeed
    results: Results = {}
    repeats: HashTrieMap[str, int] = HashTrieMap()
    action_ids: HashTrieSet[str] = HashTrieSet()
    step_count: int = 0
    cost_usd: float = 0.0
    stage: str | None = None
    rejection: Ruling | None = None

    priced: bool | None = None  # whether every model call had a cost; None before the first
    timed_out: dict[str, str] = {}  # by action, the fingerprints of a gate's calls that were late
    holds: dict[str, Hold] = {}
    questions: dict[str, str] = {}
    tactics: dict[str, OpenTactic] = {}
    inputs: tuple[Json, ...] = ()
    paused: bool = False
    undos: List[Undoing] = List()  # newest first
    rollback: RollbackStarted | None = None
    not_undone: tuple[str, ...] = ()
    ending: Ending | None = None
    cause: str | None = None
    verdict: Verdict | None = None

    intent: Intent
    opened_ns: int
    previous_turn: TurnLinked | None = None
    trace: Trace = Trace()

    @property
    def agent(self) -> str:
        return self.intent.agent or ""

    @property
    def deadline_ns(self) -> int | None:
        if self.intent.deadline is None or self.rollback or self.intent.observed:
            return None
        return to_ns(self.intent.deadline)

    @property
    def abandoned_ns(self) -> int | None:
        """Only the agent's own turn counts as silence, so no wait for a person or a tool does."""
        if self.intent.idle_s is None or self.state != "running" or self.intent.observed:
            return None
        return (self.heard_ns or self.opened_ns) + int(self.intent.idle_s * SECOND)

    @property
    def due_ns(self) -> int | None:
        """When the next timer fires."""
        timed = self.intent.deadline or self.intent.idle_s
        if self.ending or not (self.actions or self.holds or self.tactics or timed):
            return None
        times = [self.deadline_ns, self.abandoned_ns]
        times += map(_due_ns, self.actions.values())
        times += map(_due_ns, self.tactics.values())
        times += map(_due_ns, self.holds.values())
        return min(filter(None, times), default=None)

    def with_result(
        self, action_type: str, output: Json, contract: Contract | None = None
    ) -> Results:
        earlier = self.results.get(action_type) or List()
        result = Result(self.version + 1, output, contract)
        return {**self.results, action_type: earlier.push_front(result)}

    def results_until(self, version: int) -> Results:
        until = {}
        for name, results in self.results.items():
            while results and newest(results).version > version:
                results = results.drop_first()
            until[name] = results
        return until

    def open_action(self, action_id: str) -> OpenAction:
        if action_id in self.actions:
            return self.actions[action_id]
        if action_id in self.action_ids:
            raise BrainLoopError("ERR_ACTION_CLOSED", f"Action {action_id} is settled already.")
        raise BrainLoopError("ERR_NOT_FOUND", f"No action {action_id!r} was approved here.")

    def working_ns(self, at_ns: int) -> int:
        """Time since opening, net of waiting for people."""
        until = self.state_ns if self.state in WAITING_FOR_PEOPLE else at_ns
        return until - self.opened_ns - self.people_ns


def state_of(loop: Loop) -> State:
    """The state follows from what is open; the wait that most needs attention is shown."""
    if loop.ending:
        return loop.ending
    if loop.paused:
        return "paused"
    executing: State | None = None
    for action in loop.actions.values():
        if action.phase == "escalated":
            return "waiting_human"
        if action.phase != "dropped" and executing != "retrying":
            executing = "retrying" if action.tier else "waiting_external"
    if loop.holds:
        return "waiting_human"
    if loop.rollback:
        return "rolling_back"
    if loop.questions:
        return "needs_input"
    return executing or "running"
