import gc

import pytest

from brainloop.domain import commands, limits
from brainloop.domain.events import TurnLinked
from tests.domain.world import LARGE, World, given, policy, refused, request

STAGES = {
    "triage": {"next": ["paying"], "actions": ["look"]},
    "paying": {"next": ["closing"], "requires": "size(results.look) > 0"},
    "closing": None,
}
PAID = {"id": "paid", "clause": "7", "test": "size(results.pay) > 0"}


def test_an_approved_step_runs_and_a_true_claim_completes_the_intent():
    case = given(done_when=[PAID])
    assert case.state == "running"
    contract = case.start("pay", amount=5)
    assert case.state == "waiting_external"
    case.report(contract)

    assert case.propose(kind="finish").ruling == "approved"
    assert case.state == "completed"


def test_finish_is_refused_when_no_tool_did_the_work():
    case = given(done_when=[PAID])
    ruling = case.propose(kind="finish", reason="I have paid.")
    assert (ruling.code, ruling.rule, ruling.clause) == ("ERR_NOT_DONE", "paid", "7")
    assert case.state == "running"


def test_a_completion_test_that_cannot_be_evaluated_does_not_hold():
    assert given(done_when="results.pay[0].ok").propose(kind="finish").code == "ERR_NOT_DONE"


def test_finish_is_refused_while_a_step_is_open():
    case = given()
    case.start("pay")
    assert case.propose(kind="finish").code == "ERR_STEPS_OPEN"


@pytest.mark.parametrize(("hand_off", "state"), [(False, "failed"), (True, "handed_off")])
def test_giving_up_ends_the_intent_in_the_stage_it_had_reached(hand_off, state):
    case = given(stages=STAGES)
    case.propose(kind="give_up", hand_off=hand_off, next_stage="closing")
    assert (case.state, case.loop.stage) == (state, "triage")
    with refused("ERR_INTENT_ENDED"):
        case.act("look")


def test_without_a_policy_nothing_runs():
    assert World().open().act("look").code == "ERR_POLICY_MISSING"


def test_an_undeclared_action_is_rejected_with_a_suggestion():
    ruling = given().act("refnud")
    assert (ruling.code, ruling.contracts) == ("ERR_ACTION_UNKNOWN", ())
    assert "'refund'" in ruling.message


@pytest.mark.parametrize(
    ("actions", "fields"),
    [((), {}), ((request("look"),), {"kind": "finish"}), ((request("look"),), {"reason": " "})],
)
def test_a_malformed_step_is_rejected(actions, fields):
    assert given().propose(*actions, **fields).code == "ERR_STEP_MALFORMED"


@pytest.mark.parametrize(
    ("action", "fields", "code"),
    [
        ("look", {"stage": "paying"}, "ERR_STAGE_MISMATCH"),
        ("look", {"next_stage": "closing"}, "ERR_STAGE_ILLEGAL"),
        ("pay", {"next_stage": "paying"}, "ERR_STAGE_PRECONDITION"),
        ("pay", {}, "ERR_ACTION_NOT_IN_STAGE"),
    ],
)
def test_a_step_keeps_to_the_stages(action, fields, code):
    case = given(stages=STAGES)
    assert case.propose(request(action), **fields).code == code


def test_a_stage_opens_once_its_precondition_holds():
    case = given(stages=STAGES)
    case.do("look")
    assert case.propose(request("pay"), next_stage="paying").ruling == "approved"
    assert case.loop.stage == "paying"


def test_only_a_step_that_succeeded_is_evidence():
    case = given()
    contract = case.start("look")
    cited = (f"step:{contract.step}", "the customer said so")
    assert case.propose(kind="reason", evidence=cited).code == "ERR_EVIDENCE_INVALID"
    assert case.propose(kind="reason", evidence=("step:x",)).code == "ERR_EVIDENCE_INVALID"
    case.report(contract)
    assert case.propose(kind="reason", evidence=cited).ruling == "approved"


def test_a_spent_step_budget_still_lets_the_intent_finish():
    case = given(budget={"steps": 1})
    case.do("look")
    assert case.act("look").code == "ERR_BUDGET_STEPS"
    assert case.propose(kind="finish").ruling == "approved"


def test_the_cost_budget_may_be_reached_but_not_passed():
    case = given(budget={"cost_usd": 0.3})
    codes = [case.propose(kind="reason", cost_usd=0.1).code for _ in range(4)]
    assert codes == [None, None, None, "ERR_BUDGET_COST"]


def test_a_repeat_is_a_repeat_however_its_numbers_are_written():
    case = given(budget={"repeats": 1})
    case.do("look", n=5)
    assert case.act("look", n=5.0).code == "ERR_BUDGET_REPEATS"
    assert case.propose(request("look", n=6), request("look", n=6)).code == "ERR_BUDGET_REPEATS"


def test_deny_outranks_ask_and_names_rule_clause_and_version():
    huge = {"id": "huge", "clause": "4.1", "deny": "params.amount > 999"}
    it = given(rules=[LARGE, huge]).act("pay", amount=1000)
    assert (it.code, it.rule, it.clause, it.policy) == ("ERR_RULE_DENIED", "huge", "4.1", "p@1")


@pytest.mark.parametrize("params", [{}, {"amount": None}, {"amount": "500"}, {"amount": [500]}])
def test_a_rule_that_cannot_be_evaluated_denies(params):
    assert given(rules=[LARGE]).act("pay", **params).code == "ERR_RULE_UNEVALUABLE"


def test_a_halt_stops_one_action_or_the_whole_agent_until_lifted():
    case = given()
    case.world.halt("pay")
    assert (case.act("pay").code, case.act("look").code) == ("ERR_HALTED", None)
    case.world.halt()
    assert case.world.open().act("look").code == "ERR_HALTED"
    case.world.halt(lift=True)
    assert case.act("look").ruling == "approved"
    assert case.divergence() is None


def test_a_new_policy_version_governs_the_next_step():
    case = given()
    case.do("pay", amount=500)
    case.world.apply(policy(rules=[LARGE]))
    ruling = case.act("pay", amount=500)
    assert (ruling.ruling, ruling.policy) == ("held", "p@2")


def test_of_two_processes_that_resume_one_intent_only_one_proceeds():
    case = given()
    case.propose(request("pay"), based_on=1)
    with refused("ERR_STALE"):
        case.propose(request("pay"), based_on=1)


def test_an_earlier_turn_counts_for_rules_but_not_for_being_done():
    rules = [{"id": "known", "action": "pay", "deny": "size(results.look) == 0"}]
    first = given(rules=rules, done_when="size(results.look) > 0")
    first.do("look")
    second = first.world.open(after=TurnLinked(intent_id=first.id, version=first.loop.version))
    second.do("pay")
    assert second.propose(kind="finish").code == "ERR_NOT_DONE"
    assert second.divergence() is None


def test_an_intent_is_opened_once_and_before_anything_else():
    case = given()
    with refused("ERR_ID_REUSED"):
        case.send(commands.Intent(id=case.id, goal="Another"))
    case.loop = None
    with refused("ERR_NOT_FOUND"):
        case.act("look")


def test_a_full_intent_takes_no_more_steps_but_still_takes_reports(monkeypatch):
    monkeypatch.setattr(limits, "EVENTS_PER_INTENT", 3)
    case = given()
    contract = case.start("pay")
    with refused("ERR_TOO_LARGE"):
        case.act("look")
    assert case.report(contract).outcome == "succeeded"


def test_under_a_cost_budget_an_unpriced_model_is_not_free():
    case = given(budget={"cost_usd": 1})
    assert case.propose(kind="reason", model="m").code == "ERR_BUDGET_COST"
    assert case.propose(kind="reason", model="m", cost_usd=0).ruling == "approved"


def test_a_step_leaves_nothing_for_the_cyclic_collector():
    case = given(done_when=[PAID])
    case.do("pay", amount=1)
    gc.collect()
    gc.disable()
    try:
        for amount in range(2, 102):
            case.do("pay", amount=amount)
        assert gc.collect() < 100  # another test's thread may leave a few
    finally:
        gc.enable()
