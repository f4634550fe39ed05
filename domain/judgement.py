"""Everything that one policy has to say about one proposal."""

from msgspec.structs import replace

from brainloop.domain.commands import ActionRequest
from brainloop.domain.conditions import Unevaluable
from brainloop.domain.constraints import is_number
from brainloop.domain.events import Finding
from brainloop.domain.hearing import Hearing
from brainloop.domain.loop import Loop, Proposal, Results, fingerprint
from brainloop.domain.policy import Action, Policy, Quota, Rule, Test, listed
from brainloop.domain.scope import Scope
from brainloop.domain.stages import named_stage, needed_stage
from brainloop.domain.terms import Terms, terms_of
from brainloop.domain.values import SECOND, Json, digest, from_ns, zone_named

_PERIODS = {"hour": "%Y-%m-%dT%H%z", "day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}


def breaker_keys(action_type: str) -> tuple[str, str]:
    """The tallies of an action's failures in a row, and of the second of the last one."""
    return f"failures/{action_type}", f"failed_at/{action_type}"


def handed_back(loop: Loop, proposal: Proposal) -> dict[str, float]:
    """An action that is replaced had no effect, so its alternative can use its quota."""
    return loop.actions[proposal.replaces].refunds() if proposal.replaces else {}


def exceeds(used: float, wanted: float, most: float) -> bool:
    return round(used + wanted, 9) > most


def unmet_tests(loop: Loop, policy: Policy) -> list[Test]:
    """Earlier turns do not count here: an intent is done by its own results."""
    if not policy.tests:
        return []
    scope = Scope(loop, policy)
    return [test for test in policy.tests if not _passes(scope, test.test)]


def _passes(scope: Scope, source: str) -> bool:
    try:
        return scope.holds(source)
    except Unevaluable:
        return False


class Judgement:
    def __init__(self, hearing: Hearing, proposal: Proposal, policy: Policy) -> None:
        self.findings: list[tuple[Finding, str]] = []
        self.shadow: list[Finding] = []
        self.terms: list[Terms] = []
        self._hearing, self._loop, self._policy = hearing, hearing.loop, policy
        self._proposal, self._denials = proposal, 0
        self._drawn = handed_back(self._loop, proposal)  # and by this step's earlier actions
        self._asked: list[str] = []

        decision, here = proposal.decision, policy.stage_or_first(self._loop.stage)
        moves = proposal.origin == "brain" and decision.kind != "give_up"
        self.stage = self._move(here) if here and moves else here
        # Rules see where the step really starts and ends, whatever it left out.
        self._step = replace(decision, stage=here, next_stage=self.stage)
        self._judge()

    def apart(self, on_trial: Terms) -> dict[str, float]:
        """What a policy on trial may count without using up a quota that this one enforces."""
        name = on_trial.action_type
        ours = [f"quota/{it.id}/" for it in self._policy.quotas if name not in listed(it.action)]
        return {key: by for key, by in on_trial.draws.items() if not key.startswith(tuple(ours))}

    def _judge(self) -> None:
        kind = self._step.kind
        if self._proposal.origin == "brain":
            if kind != "give_up":
                self._check_evidence()
            if kind == "finish":
                self._check_done()
            elif kind != "give_up":
                self._check_budget()
        if kind == "act":
            self.terms = [self._action(request) for request in self._step.actions]
        else:
            self._apply([rule for rule in self._policy.rules if rule.kind == kind], self._scope())

    def _scope(self, **values: Json) -> Scope:
        return Scope(self._loop, self._policy, self._earlier, self._step, **values)

    def _earlier(self) -> list[Results]:
        turn = self._loop.previous_turn
        return self._hearing.context.world.results_until(turn) if turn else []

    def _deny(self, code: str, message: str) -> None:
        self._find(Finding(effect="deny", code=code), message)

    def _find(self, finding: Finding, message: str, *, shadow: bool = False) -> None:
        self._denials += finding.effect == "deny"
        if shadow or self._policy.shadow:
            self.shadow.append(finding)
        else:
            self.findings.append((finding, message))

    def _move(self, here: str) -> str:
        decision = self._proposal.decision
        if decision.stage not in (None, here) and self._proposal.held_ns is None:
            message = f"The intent is in stage {here!r}, not {decision.stage!r}."
            self._deny("ERR_STAGE_MISMATCH", message)
        find = needed_stage if decision.inferred else named_stage
        return find(self._policy, decision, here, self._may_enter, self._deny)

    def _may_enter(self, here: str, there: str) -> bool:
        requires = self._policy.stage(there).requires
        step = replace(self._proposal.decision, stage=here, next_stage=there)
        scope = Scope(self._loop, self._policy, self._earlier, step)
        return requires is None or _passes(scope, requires)

    def _check_evidence(self) -> None:
        for cited in self._step.evidence:
            if cited.startswith("step:") and self._loop.steps.get(cited[5:]) != 0:
                self._deny("ERR_EVIDENCE_INVALID", f"{cited} is not a step that has succeeded.")

    def _check_done(self) -> None:
        for test in unmet_tests(self._loop, self._policy):
            finding = Finding(effect="deny", code="ERR_NOT_DONE", rule=test.id, clause=test.clause)
            self._find(finding, test.message or f"Not done until {test.test}")

    def _check_budget(self) -> None:
        budget, loop = self._policy.budget, self._loop
        if budget.steps is not None and loop.step_count >= budget.steps:
            self._deny("ERR_BUDGET_STEPS", f"All {budget.steps} steps are spent.")
        if budget.cost_usd is not None:
            self._check_cost(budget.cost_usd)
        seconds = budget.seconds
        if seconds is not None and loop.working_ns(self._hearing.at_ns) > seconds * SECOND:
            self._deny("ERR_BUDGET_TIME", f"The {seconds:g} s allowed have passed.")

    def _check_cost(self, most: float) -> None:
        """What is not priced is not free."""
        loop, step = self._loop, self._step
        if round(loop.cost_usd, 9) > most:
            message = f"${loop.cost_usd:g} is over ${most:g}."
        elif loop.priced is False or (step.model and step.cost_usd is None):
            message = "There is a cost budget, and a model's call has no cost: give its prices."
        elif loop.intent.gated and loop.priced is None and step.cost_usd is None:
            message = "There is a cost budget, and this gate reports no costs: use `budget.steps`."
        else:
            return
        self._deny("ERR_BUDGET_COST", message)

    def _action(self, request: ActionRequest) -> Terms:
        origin = self._proposal.origin
        if origin != "brain":
            return self._terms(request, bare=True, alternative=origin == "alternative")
        self._check_in_stage(request.action_type)
        self._check_repeats(request)
        before = self._drawn.copy()
        terms = self._terms(request, bare=self._step.inferred)
        if self._loop.timed_out:
            self._check_not_timed_out(request, terms.action)
        alternative, declared = terms.plan.alternative, terms.action.fallback_plan
        if alternative is None:
            return terms
        if not (declared and declared.alternative == alternative):  # the Brain's own choice
            self._check_in_stage(alternative.action_type)
        if not self._tripped(terms):
            return terms
        return self._stand_in(alternative.instead_of(request), before) or terms

    def _stand_in(self, request: ActionRequest, drawn: dict[str, float]) -> Terms | None:
        """None if it needs a person, who would be shown the action that it stands in for."""
        found, drawn_by_original = len(self.findings), self._drawn
        self._drawn = drawn
        terms = self._terms(request, bare=True, alternative=True)
        if any(finding.effect == "ask" for finding, _ in self.findings[found:]):
            self.findings, self._drawn = self.findings[:found], drawn_by_original
            return None
        terms.stand_in = request
        return terms

    def _check_in_stage(self, name: str) -> None:
        if not self._policy.allows(self.stage, name):
            self._deny("ERR_ACTION_NOT_IN_STAGE", f"Stage {self.stage!r} does not allow {name}.")

    def _check_repeats(self, request: ActionRequest) -> None:
        most = self._policy.budget.repeats
        if most is not None:
            key = fingerprint(request.action_type, request.params)
            if self._loop.repeats.get(key, 0) + self._asked.count(key) >= most:
                message = f"{request.action_type} has had these params {most} times already."
                self._deny("ERR_BUDGET_REPEATS", message)
            self._asked.append(key)

    def _check_not_timed_out(self, request: ActionRequest, action: Action) -> None:
        """Under a gate no fallback plan stands between a late write and the model's retry."""
        harmless = action.effect == "read" or action.idempotent
        key = fingerprint(request.action_type, request.params)
        if not harmless and key in self._loop.timed_out.values():
            message = "The same call was late before, and may have had its effect."
            self._deny("ERR_ACTION_UNRESOLVED", message)

    def _tripped(self, terms: Terms) -> bool:
        breaker = terms.action.breaker
        if breaker is None or self._step.inferred:
            return False
        failures, last_s = map(self._hearing.tally, breaker_keys(terms.action_type))
        waited_s = self._hearing.at_ns / SECOND - last_s
        return failures >= breaker.failures and waited_s < breaker.retry_after_s

    def _terms(self, request: ActionRequest, *, bare: bool, alternative: bool = False) -> Terms:
        denials, name = self._denials, request.action_type
        of_intent = self._loop.intent.constraints
        terms = terms_of(
            request, self._policy, of_intent, self._deny, bare=bare, alternative=alternative
        )
        if self._denials > denials and not self._policy.shadow:
            return terms  # rules are written for well-formed actions
        scope = self._scope(params=terms.params, constraints=terms.constraints)
        self._apply(self._policy.rules_by_action.get(name, []), scope)
        for quota in self._policy.quotas_by_action.get(name, ()):
            self._draw(quota, scope, terms)
        action = terms.action
        if action.asks_a_person:
            ask = Finding(effect="ask", code="ASK_ACTION", rule=name, approvers=action.approvers)
            self._find(ask, f"A person approves each {name}.")
        return terms

    def _apply(self, rules: list[Rule], scope: Scope) -> None:
        for rule in rules:
            try:
                fired = scope.holds(rule.condition)
            except Unevaluable as error:
                self._cannot_evaluate(rule, error)
                continue
            if fired:
                finding = Finding(
                    effect="ask" if rule.deny is None else "deny",
                    code="ASK_RULE" if rule.deny is None else "ERR_RULE_DENIED",
                    rule=rule.id,
                    clause=rule.clause,
                    approvers=rule.approvers,
                )
                self._find(finding, rule.message or rule.condition.strip(), shadow=rule.shadow)

    def _draw(self, quota: Quota, scope: Scope, terms: Terms) -> None:
        try:
            key = self._quota_key(quota, scope)
            amount = scope.value(quota.sum) if quota.sum else 0
            if not (is_number(amount) and 0 <= amount < 1e300):
                raise Unevaluable("`sum` must give a number of at least 0")
        except Unevaluable as error:
            self._cannot_evaluate(quota, error)
            return
        for measure, wanted, most in (
            ("count", 1, quota.max_count),
            ("sum", amount, quota.max_sum),
        ):
            if most is None:
                continue
            tally = f"{key}/{measure}"
            used = self._hearing.tally(tally) + self._drawn.get(tally, 0)
            if exceeds(used, wanted, most):
                code = "ERR_QUOTA_EXCEEDED"
                finding = Finding(effect="deny", code=code, rule=quota.id, clause=quota.clause)
                message = quota.message or f"{used:g} of {most:g} is used; this needs {wanted:g}."
                self._find(finding, message, shadow=quota.shadow)
            if measure == "sum":  # shadow draws any amount, and a vast one would swallow the tally
                wanted = min(wanted, most)
            self._drawn[tally] = self._drawn.get(tally, 0) + wanted
            terms.draws[tally] = float(wanted)

    def _quota_key(self, quota: Quota, scope: Scope) -> str:
        key = f"quota/{quota.id}"
        if quota.per:  # the value may be personal, and tallies are facts
            key += "/" + digest(scope.value(quota.per))[:32]
        if quota.period:
            local = from_ns(self._hearing.at_ns).astimezone(zone_named(self._policy.timezone))
            key += "/" + local.strftime(_PERIODS[quota.period])
        return key

    def _cannot_evaluate(self, rule: Rule | Quota, error: Unevaluable) -> None:
        code = "ERR_RULE_UNEVALUABLE"
        finding = Finding(effect="deny", code=code, rule=rule.id, clause=rule.clause)
        self._find(finding, f"{rule.id} could not be evaluated: {error}.", shadow=rule.shadow)
