"""Random commands against several Loops, watched by oracles that read only the stored events."""

import os
from collections import Counter
from contextlib import suppress

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from brainloop.domain import commands
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.lifecycle import STATES
from brainloop.domain.values import SECOND, from_ns
from tests.domain.world import AGENT, LARGE, World, policy, request

EXAMPLES = int(os.environ.get("BRAINLOOP_TEST_EXAMPLES", "150"))
MOST_PAID, MOST_PAYMENTS = 600, 2
ENDED = {"completed", "failed", "cancelled", "handed_off"}
STATUSES = ["SUCCESS"] * 4 + ["FAILED"] * 3 + ["TIMEOUT", "UNKNOWN", "LAUNCHED", "HEALTHY"]
ACTORS = ["ana", "cfo", "cfo", AGENT]


def rich(**changes):
    paying = {"action": ["pay", "wire"]}
    sections = {
        "approval_expires_s": 1000,
        "done_when": "size(results.pay) + size(results.wire) > 0",
        "look": {"level": "HEALTHY", "fallback_plan": {"retry_times": 1}},
        "pay": {
            "check": "output.ok",
            "undo": {"action": "refund", "params": {"amount": "output.amount"}},
            "breaker": {"failures": 2},
            "fallback_plan": {"retry_times": 1, "alternative": {"action_type": "wire"}},
        },
        "wire": {
            "idempotent": True,
            "undo": {"action": "refund"},
            "fallback_plan": {"retry_times": 1},
        },
        "shred": {"approvers": ["cfo"]},
        "rules": [LARGE],
        "quotas": [
            {"id": "total", **paying, "sum": "params.amount", "max_sum": MOST_PAID},
            {"id": "each", **paying, "per": "params.order", "max_count": MOST_PAYMENTS},
        ],
    }
    return policy(**sections | changes)


POLICIES = [
    rich(),
    rich(rules=[LARGE | {"approvers": ["cfo"]}, {"id": "end", "kind": "finish", "ask": True}]),
    rich(rules=[LARGE, {"id": "keep", "action": "refund", "deny": "params.amount > 50"}]),
]
TRIAL = rich(shadow=True, rules=[{"id": "never", "deny": True}])


def may_follow(before, after, rolling_back):
    if before in ENDED:
        return after == before
    if rolling_back:
        return after in {"rolling_back", "waiting_human", "paused"} | ENDED - {"completed"}
    if after == "completed":
        return before in ("running", "waiting_human")
    return after != "rolling_back" and (before, after) != ("running", "retrying")


class Ledger:
    """What one intent's events say, worked out without the Loop's state."""

    def __init__(self):
        self.read, self.state, self.rolling_back = 0, "running", False
        self.command = self.actor = None
        self.contracts, self.approvers, self.authors = {}, {}, {}
        self.maybe = {}  # by action, the attempts that may have had an effect
        self.succeeded = Counter()

    def take(self, recorded):
        event, state = recorded.event, recorded.head.state
        if isinstance(event, commands.Command):
            self.command, self.actor = event, recorded.head.actor
        self.rolling_back |= event.type == "rollback.started"
        assert may_follow(self.state, state, self.rolling_back), (self.state, state)
        if handle := getattr(self, event.type.replace(".", "_"), None):
            handle(event)
        self.state = state

    def approval_given(self, approval):
        if approval.approve:
            assert self.actor not in (AGENT, *self.authors.get(approval.step, ()))
            self.approvers.setdefault(approval.step, set()).add(self.actor)

    def step_derived(self, derived):
        self.approvers.pop(derived.step, None)
        if derived.origin == "amendment":
            self.authors[derived.step] = {self.actor, *self.authors.get(self.command.step, ())}

    def step_ruled(self, ruling):
        assert ruling.ruling == "approved" or not ruling.contracts
        approvers = self.approvers.get(ruling.step, set())
        for contract in ruling.contracts:
            assert self.state not in {*ENDED, "paused"} or self.command.do == "resume"
            assert contract.action_id not in self.contracts
            assert not self.rolling_back or contract.action_type == "refund"
            if contract.action_type == "shred":
                assert "cfo" in approvers
            if contract.action_type in ("pay", "wire") and contract.params["amount"] > 100:
                assert approvers
            self.contracts[contract.action_id] = contract
            self.maybe[contract.action_id] = {1}

    def action_settled(self, settled):
        maybe, command = self.maybe[settled.action_id], self.command
        if isinstance(command, commands.StatusReport) and command.action_id == settled.action_id:
            if command.status == "FAILED":
                maybe.discard(settled.attempt)
            elif settled.outcome in ("succeeded", "false_success"):
                maybe.add("reported")
        elif isinstance(command, commands.Reconciliation):
            maybe.add("found") if command.happened else maybe.clear()
        if settled.outcome in ("succeeded", "reconciled"):
            self.succeeded[settled.action_type] += 1
        if settled.retry:
            by_person = isinstance(command, commands.Approval)
            blind = settled.outcome != "failed" and settled.action_type not in ("look", "wire")
            assert by_person or not blind
            assert settled.retry.params == self.contracts[settled.action_id].params
            maybe.add(settled.retry.attempt)

    def intent_ended(self, ended):
        if ended.ending == "completed":
            assert self.succeeded["pay"] + self.succeeded["wire"] > 0
        elif ended.ending == "failed" or self.rolling_back:
            owed = len(self.payments()) - self.succeeded["refund"]
            assert len(ended.not_undone) == owed

    def payments(self):
        possible = [self.contracts[key] for key, attempts in self.maybe.items() if attempts]
        return [it.params for it in possible if it.action_type in ("pay", "wire")]

    def failed_payments(self, among):
        failed = [self.contracts[key] for key in among if not self.maybe[key]]
        return [it.params for it in failed if it.action_type in ("pay", "wire")]


class Simulation(RuleBasedStateMachine):
    reached = Counter()

    def __init__(self):
        super().__init__()
        self.world, self.ledgers = World(POLICIES[0]), {}
        self.cases = [self.open(None), self.open(5000)]

    def open(self, seconds, gated=False):
        deadline = seconds and from_ns(self.world.at_ns + seconds * SECOND)
        case = self.world.open(deadline=deadline, gated=gated, idle_s=9000 if gated else None)
        self.ledgers[case] = Ledger()
        return case

    # Hypothesis picks the seed, as its own leaning to simple values seldom gets an intent far.
    @rule(random=st.randoms(use_true_random=True))
    def someone_does_something(self, random):
        self.random, self.pick = random, random.choice
        slot = self.pick([0, 1])
        if self.cases[slot].loop.ending and random.random() < 0.4:
            self.cases[slot] = self.open(self.pick([None, 5000]), random.random() < 0.2)
        moves = {self.act: 6, self.report: 10, self.answer: 6, self.claim: 1, self.think: 2}
        moves |= {self.control: 2, self.reconcile: 1, self.wait: 1, self.govern: 1, self.ask: 1}
        for move in random.choices(list(moves), list(moves.values()), k=4):
            with suppress(BrainLoopError):
                move(self.cases[slot])
            self.the_record_breaks_no_rule()

    def contract(self, case):
        known = list(self.ledgers[case].contracts.values())
        still_open = [it for it in known if it.action_id in case.loop.actions]
        pool = still_open if still_open and self.random.random() < 0.9 else known
        if not pool:
            raise BrainLoopError("ERR_NOT_FOUND", "Nothing has been approved yet.")
        return self.pick(pool)

    def act(self, case):
        names = ["pay", "pay", "pay", "wire", "look", "shred"]
        actions = [
            request(self.pick(names), amount=self.pick([10, 60, 150]), order=self.pick("ABCD"))
            for _ in range(self.pick([1, 1, 1, 2]))
        ]
        case.propose(*actions, inferred=case.loop.intent.gated)

    def think(self, case):
        kind = self.pick(["finish"] * 5 + ["give_up", "ask_input", "ask_human", "reason"])
        case.propose(kind=kind, hand_off=self.random.random() < 0.3)

    def report(self, case):
        output = self.pick([{"ok": True, "amount": 60}] * 3 + [{"ok": True}, {"ok": False}])
        attempt, retryable = self.pick([None, None, 1, 2]), self.pick([None, None, None, False])
        fields = {"output": output, "attempt": attempt, "retryable": retryable}
        case.report(self.contract(case), self.pick(STATUSES), **fields)

    def claim(self, case):
        case.claim(self.contract(case))

    def answer(self, case):
        contract = None if case.loop.holds else self.contract(case)
        steps = [contract.action_id, contract.step] if contract else list(case.loop.holds)
        approve = self.random.random() < 0.75
        params = self.pick([None] * 4 + [{"amount": 20}, {"amount": 200}]) if approve else None
        case.answer(self.pick(steps), self.pick(ACTORS), approve, params=params)

    def reconcile(self, case):
        case.reconcile(self.contract(case), self.pick([True, False]), self.pick(ACTORS))

    def control(self, case):
        if case.loop.questions:
            case.say(commands.Input, "ana", value="W1")
        elif case.state == "paused":
            case.control(self.pick(["resume", "resume", "resume", "cancel"]))
        else:
            do = self.pick(["pause", "pause", "cancel", "cancel", "take_over"])
            case.control(do, undo=self.random.random() < 0.8)

    def ask(self, case):
        if case.loop.tactics:
            asked = self.pick(list(case.loop.tactics))
            case.say(commands.TacticalAnswer, request=asked, choice=self.pick("ab"))
        else:
            action_id = self.contract(case).action_id
            case.say(commands.TacticalRequest, action_id=action_id, question="?", options=("a",))

    def wait(self, _):
        self.world.at_ns += self.pick([1, 40, 700, 2000]) * SECOND
        for case in self.cases:
            case.wait(0)
            assert case.loop.due_ns is None or case.loop.due_ns > self.world.at_ns

    def govern(self, _):
        self.world.apply(self.pick(POLICIES))
        self.world.apply(TRIAL, trial=True)
        halted = self.pick([None, "pay", "refund", "", "", "", ""])
        for action in (None, "pay", "refund"):
            self.world.halt(action, lift=action != halted)

    def the_record_breaks_no_rule(self):
        for case in self.cases:
            ledger = self.ledgers[case]
            for recorded in case.history[ledger.read :]:
                ledger.take(recorded)
            ledger.read = len(case.history)
            self.reached[case.state] += 1

    @invariant()
    def quotas_count_exactly_what_may_have_happened(self):
        payments = [it for ledger in self.ledgers.values() for it in ledger.payments()]
        for case in self.cases:  # a failure keeps its place while a person may still retry it
            waiting = () if case.loop.ending else case.loop.actions
            payments += self.ledgers[case].failed_payments(waiting)
        paid = sum(it["amount"] for it in payments)
        assert paid == self.world.tally("quota/total/sum") <= MOST_PAID
        assert all(n <= MOST_PAYMENTS for n in Counter(it["order"] for it in payments).values())

    @invariant()
    def no_intent_is_stuck(self):
        for loop in (case.loop for case in self.cases):
            assert loop.proposal is None
            if loop.state == "waiting_human":
                assert loop.holds or any(it.phase == "escalated" for it in loop.actions.values())
            elif loop.state in ("waiting_external", "retrying", "rolling_back"):
                assert any(it.due_ns for it in loop.actions.values())
                assert loop.due_ns

    def teardown(self):
        for case in self.ledgers:
            assert case.folded() == case.loop
            assert case.divergence() is None


def test_no_run_of_commands_breaks_an_invariant():
    options = settings(
        max_examples=EXAMPLES,
        stateful_step_count=40,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(Simulation, settings=options)

    assert set(Simulation.reached) == set(STATES)
