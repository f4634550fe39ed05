"""Judges each step of one intent under a draft policy, against what really happened before it."""

from typing import NamedTuple, cast

from msgspec import Struct
from msgspec.structs import replace

from brainloop.domain.commands import ActionRequest
from brainloop.domain.events import IntentEvent, Ruling, Settlement, TurnLinked
from brainloop.domain.evolve import evolve
from brainloop.domain.hearing import Context, Hearing, World
from brainloop.domain.incidents import Effect
from brainloop.domain.judgement import Judgement, unmet_tests
from brainloop.domain.loop import Loop, OpenAction, Proposal, Results, Stamp
from brainloop.domain.observed import Story, results_of, tool_calls
from brainloop.domain.policy import Policy
from brainloop.domain.scope import Scope
from brainloop.domain.settlement import failed_tests
from brainloop.domain.spans import Span
from brainloop.domain.terms import UNDECLARED
from brainloop.domain.values import Json
from brainloop.replay.steps import Case, decision_of

# No policy had a say in these, so no draft can lift them.
_BEYOND_POLICY = {
    *("ASK_BRAIN", "ERR_ACTION_UNRESOLVED", "ERR_APPROVAL_EXPIRED", "ERR_CREDENTIAL_IN_PARAMS"),
    *("ERR_HALTED", "ERR_PAUSED", "ERR_ROLLING_BACK", "ERR_STEP_MALFORMED", "ERR_STEPS_OPEN"),
}
_TESTS = {"ERR_LEVEL_NOT_REACHED": "level", "ERR_CHECK_FAILED": "check"}


class Place(NamedTuple):
    """A step, or a report. A held step is ruled on twice, under one `step`."""

    version: int
    step: str
    went_through: bool
    actions: tuple[ActionRequest, ...]


class Hit(NamedTuple):
    """An "allow" is what the record objected to: it stands if the draft has no objection there."""

    place: Place
    effect: Effect
    rule: str
    clause: str | None
    message: str


class Draw(NamedTuple):
    """A move of a quota's use. One with a `place` is also a request, which the quota may deny."""

    key: str
    at_ns: int
    amount: float
    place: Place | None


def enforcing(policy: Policy) -> Policy:
    """A draft is judged as if nothing in it were in shadow."""
    rules = tuple(replace(it, shadow=False) for it in policy.rules)
    quotas = tuple(replace(it, shadow=False) for it in policy.quotas)
    return replace(policy, shadow=False, rules=rules, quotas=quotas)


class _World(Struct):
    """Unless it is given, the use of quotas is added later, when all draws can be put in order."""

    now: World
    used: dict[str, float]
    seen: dict[str, float] = {}

    def policy(self, version: str) -> Policy:
        return self.now.policy(version)

    def tally(self, key: str) -> float:
        return (self.used if key.startswith("quota/") else self.seen).get(key, 0.0)

    def results_until(self, turn: TurnLinked) -> list[Results]:
        return self.now.results_until(turn)


class Rejudged:
    """Where the draft differs from the record of one intent, as `hits`.

    Given `used`, other intents' use of quotas, it applies the quotas itself. Otherwise whoever
    has all intents' `draws` does.
    """

    def __init__(
        self, case: Case, draft: Policy, world: World, used: dict[str, float] | None = None
    ) -> None:
        self.hits: list[Hit] = []
        self.draws: list[Draw] = []
        self.steps = 0
        self._draft = draft
        self._world = _World(world, dict(used or {}))
        self._applies_quotas = used is not None
        self._held: dict[str, dict[str, float]] = {}  # by action_id, its share of the quotas
        if case.story:
            self._observed(case, case.story)
        else:
            self._governed(case)

    def _governed(self, case: Case) -> None:
        loop = evolve(None, case.intent, case.history[0].stamp)
        for recorded in case.history[1:]:
            event, stamp = recorded.event, recorded.stamp
            if type(event) is Ruling and loop.proposal:
                self._ruled(loop, loop.proposal, event, stamp)
            elif type(event) is Settlement:
                self._settled(loop, loop.actions[event.action_id], event, stamp.at_ns)
            loop = evolve(loop, cast(IntentEvent, event), stamp)

    def _ruled(self, loop: Loop, proposal: Proposal, ruling: Ruling, stamp: Stamp) -> None:
        approved, at_ns = ruling.ruling == "approved", stamp.at_ns
        if ruling.code == "ERR_DENIED":
            return
        self.steps += proposal.held_ns is None
        place = Place(loop.version + 1, ruling.step, approved, proposal.decision.actions)
        if ruling.code and ruling.code not in _BEYOND_POLICY:
            ground = ruling.rule or ruling.code
            self.hits.append(Hit(place, "allow", ground, ruling.clause, ruling.message or ""))
        replaced = self._held.get(proposal.replaces or "", {})
        self._move(replaced, -1, at_ns)
        self._world.seen = ruling.seen
        drawn = self._draw(self._judge(loop, proposal, place, stamp), place, at_ns)
        if not drawn and not replaced:
            return
        if approved:
            self._held.update(zip((it.action_id for it in ruling.contracts), drawn, strict=False))
            return
        for draws in drawn:  # it never ran
            self._move(draws, -1, at_ns)
        self._move(replaced, 1, at_ns)

    def _judge(self, loop: Loop, proposal: Proposal, place: Place, stamp: Stamp) -> Judgement:
        judged = Judgement(Hearing(loop, Context(stamp, self._world)), proposal, self._draft)
        for found, message in judged.findings:
            effect: Effect = "unevaluable" if found.code == "ERR_RULE_UNEVALUABLE" else found.effect
            self.hits.append(Hit(place, effect, found.rule or found.code, found.clause, message))
        return judged

    def _draw(self, judged: Judgement, place: Place, at_ns: int) -> list[dict[str, float]]:
        """Returns what each action takes from quotas, if the draft has any."""
        drawn = [terms.draws for terms in judged.terms] if self._draft.quotas else []
        for draws in drawn:
            self._move(draws, 1, at_ns, place)
        return drawn

    def _move(
        self, draws: dict[str, float], sign: int, at_ns: int, by: Place | None = None
    ) -> None:
        for key, amount in draws.items():
            self.draws.append(Draw(key, at_ns, sign * amount, by))
            if self._applies_quotas:
                self._world.used[key] = self._world.used.get(key, 0) + sign * amount

    def _settled(self, loop: Loop, action: OpenAction, settled: Settlement, at_ns: int) -> None:
        outcome, contract = settled.outcome, action.contract
        place = Place(loop.version, contract.action_id, outcome == "succeeded", (action.request,))
        if outcome in ("succeeded", "false_success") and settled.status:
            if outcome == "false_success" and settled.code in _TESTS:  # else the Harness found it
                ground = f"{contract.action_type}.{_TESTS[settled.code]}"
                self.hits.append(Hit(place, "allow", ground, None, settled.message or ""))
            ordered = replace(
                action.request, params=contract.params, constraints=contract.constraints
            )
            self._test_success(loop, place, ordered, settled.status, loop.reported)
        elif outcome in ("failed", "unknown") and settled.next == "person":
            self._reroute(place, action, action.after(outcome).effect_unknown)
        let_go = outcome in ("failed", "abandoned") and settled.next in (None, "brain")
        written_off = outcome == "abandoned" and settled.next is None
        if written_off or (let_go and not action.after(outcome).effect_unknown):
            self._move(self._held.pop(contract.action_id, {}), -1, at_ns)

    def _test_success(
        self, loop: Loop, place: Place, ordered: ActionRequest, status: str | None, output: Json
    ) -> None:
        """Puts the draft's level and check to a reported success."""
        name, params, constraints = ordered.action_type, ordered.params, ordered.constraints
        declared = self._draft.actions.get(name, UNDECLARED)
        level = declared.level if status else None
        if not (level or declared.check):
            return
        scope = Scope(loop, self._draft, params=params, constraints=constraints, output=output)
        for code, message, evaluated in failed_tests(level, declared.check, status, lambda: scope):
            effect: Effect = "contradict" if evaluated else "unevaluable"
            self.hits.append(Hit(place, effect, f"{name}.{_TESTS[code]}", None, message))

    def _reroute(self, place: Place, action: OpenAction, in_doubt: bool) -> None:
        contract, name = action.contract, action.contract.action_type
        declared = self._draft.actions.get(name, UNDECLARED)
        plan, then = declared.fallback_plan, contract.fallback_plan
        if not plan or action.request.fallback_plan is not None:
            return
        safe = not in_doubt or declared.effect == "read"
        if plan.alternative and not then.alternative and safe and action.proposal.origin == "brain":
            message = f"{plan.alternative.action_type} would have been tried before a person."
        elif plan.retry_times >= contract.attempt > then.retry_times and (
            safe or declared.idempotent
        ):
            message = "It would have been tried again before a person."
        else:
            return
        self.hits.append(Hit(place, "reroute", f"{name}.fallback_plan", None, message))

    def _observed(self, case: Case, told: Story) -> None:
        turn, stage = case.previous_turn, None
        opened_ns = min((at_ns for _, at_ns in case.span_starts.values()), default=0)
        for loop, span in tool_calls(told):
            version, at_ns = case.span_starts[span.id]
            loop = replace(loop, previous_turn=turn, opened_ns=opened_ns, stage=stage)
            stage = self._called(loop, version, span, Stamp(at_ns, ""))
        if self._draft.tests and case.state == "completed":
            ended = Loop(intent=told.intent, opened_ns=0, state_ns=0, results=results_of(told))
            place = Place(case.span_starts[told.spans[-1].id][0], "", True, ())
            for test in unmet_tests(ended, self._draft):
                message = test.message or f"Not done until {test.test}"
                ground = test.id or "ERR_NOT_DONE"
                self.hits.append(Hit(place, "contradict", ground, test.clause, message))

    def _called(self, loop: Loop, version: int, span: Span, stamp: Stamp) -> str | None:
        """Returns the stage that the call leads to."""
        self.steps += 1
        decision = decision_of(span)
        place = Place(version, span.id, True, decision.actions)
        judged = self._judge(loop, Proposal(decision=decision, proposers=()), place, stamp)
        drawn = self._draw(judged, place, stamp.at_ns)
        if span.failed:
            for draws in drawn:
                self._move(draws, -1, span.end_ns or stamp.at_ns)
        elif not span.unanswered:  # a span has no level
            ordered = replace(decision.actions[0], constraints=loop.intent.constraints)
            self._test_success(loop, place._replace(step=f"{span.id}/"), ordered, None, span.output)
        return judged.stage
