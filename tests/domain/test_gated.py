"""Intents that a gate drives: their inferred steps, their costs, and their silence."""

import pytest

from brainloop.domain.commands import Input, ModelCall
from tests.domain.world import LARGE, World, given, policy, request

STAGES = {
    "triage": {"actions": ["look"], "next": ["checked"]},
    "checked": {"actions": [], "requires": "size(results.look) > 0", "next": ["paying"]},
    "paying": {"actions": ["pay"], "requires": "size(intent.inputs) > 0"},
}


def gated(idle_s=None, **sections):
    return World(policy(**sections)).open(gated=True, idle_s=idle_s)


def call(case, action, **params):
    return case.propose(request(action, **params), inferred=True, reason="")


@pytest.mark.parametrize("kind", ["act", "finish", "give_up"])
def test_a_brain_cannot_pass_a_step_off_as_a_gate_s(kind):
    actions = [request("pay")] if kind == "act" else []
    assert given().propose(*actions, kind=kind, inferred=True).code == "ERR_STEP_MALFORMED"


def test_only_a_gate_can_be_in_shadow():
    with pytest.raises(ValueError, match="gated"):
        World().open(in_shadow=True)


def test_a_call_goes_through_the_stages_that_a_brain_would_have_to():
    case = gated(stages=STAGES)
    assert call(case, "pay").code == "ERR_ACTION_NOT_IN_STAGE"
    case.report(call(case, "look").contracts[0])
    assert (call(case, "pay").code, case.loop.stage) == ("ERR_STAGE_PRECONDITION", "triage")
    case.say(Input, value="Go on.")
    assert (call(case, "pay").ruling, case.loop.stage) == ("approved", "paying")
    assert call(case, "look").code == "ERR_ACTION_NOT_IN_STAGE"
    assert case.divergence() is None


def test_a_call_stays_in_a_stage_that_allows_it():
    case = gated(stages={"triage": {"next": ["paying"]}, "paying": {"requires": "false"}})
    assert (call(case, "pay").ruling, case.loop.stage) == ("approved", "triage")


def test_a_call_need_not_bring_constraints_but_those_it_brings_are_checked():
    schema = {"required": ["max_rows"], "properties": {"max_rows": {"maximum": 10}}}
    case = gated(look={"constraints": schema})
    assert call(case, "look").ruling == "approved"
    ruling = call(case, "look", constraints={"max_rows": 999})
    assert ruling.code == "ERR_CONSTRAINT_INVALID_max_rows"


def test_a_call_needs_no_fallback_plan_and_its_error_goes_back_to_the_model():
    case = gated(pay={"fallback_plan": None})
    [contract] = call(case, "pay").contracts
    assert (case.report(contract, "FAILED").next, case.state) == ("brain", "running")


@pytest.mark.parametrize(
    ("pay", "late", "again"),
    [
        ({}, None, "rejected"),
        ({}, "SUCCESS", "rejected"),
        ({}, "FAILED", "approved"),
        ({"idempotent": True}, None, "approved"),
        ({"effect": "read"}, None, "approved"),
    ],
)
def test_a_call_that_timed_out_is_repeated_only_if_that_is_harmless(pay, late, again):
    case = gated(pay=pay)
    [contract] = call(case, "pay", amount=1).contracts
    case.report(contract, "TIMEOUT")
    if late:
        case.report(contract, late)
    assert call(case, "pay", amount=2).ruling == "approved"
    assert (call(case, "pay", amount=1).ruling, case.divergence()) == (again, None)


def test_a_cost_budget_counts_a_gate_s_model_calls():
    case = gated(budget={"cost_usd": 1})
    case.say(ModelCall, model="m", cost_usd=0.6)
    assert call(case, "look").ruling == "approved"
    case.say(ModelCall, model="m", cost_usd=0.6)
    assert (call(case, "look").code, case.divergence()) == ("ERR_BUDGET_COST", None)


@pytest.mark.parametrize("costs", [[], [None], [None, 0.1]])
def test_a_cost_that_is_not_known_is_not_free(costs):
    case = gated(budget={"cost_usd": 1})
    for cost in costs:
        case.say(ModelCall, model="m", cost_usd=cost)
    assert call(case, "look").code == "ERR_BUDGET_COST"


def test_silence_ends_an_intent_and_names_what_was_not_undone():
    case = gated(idle_s=60, pay={"undo": {"action": "refund"}})
    case.report(call(case, "pay").contracts[0])
    assert case.wait(59) is None
    case.say(ModelCall)
    assert case.wait(59) is None
    case.wait(1)
    assert (case.state, case.loop.cause) == ("failed", "abandoned")
    assert (case.loop.not_undone, case.loop.due_ns, case.divergence()) == (("refund",), None, None)


def test_a_wait_for_a_person_is_no_silence():
    case = gated(idle_s=60, rules=[LARGE], approval_expires_s=3600)
    call(case, "pay", amount=500)
    assert case.wait(3599) is None
    assert (case.wait(1).code, case.state) == ("ERR_APPROVAL_EXPIRED", "running")
    case.control("pause")
    assert case.wait(10**6) is None
    case.control("resume")
    assert case.wait(59) is None


def test_a_run_that_is_killed_inside_a_tool_ends_with_its_effect_in_doubt():
    case = gated(idle_s=60)
    [contract] = call(case, "pay").contracts
    assert (case.wait(605).code, case.state) == ("ERR_ACTION_OVERDUE", "running")
    case.wait(60)
    assert case.loop.cause == "abandoned"
    assert case.reconcile(contract, happened=True).outcome == "reconciled"


def test_a_brain_that_falls_silent_is_rolled_back():
    case = World(policy(pay={"undo": {"action": "refund"}})).open(idle_s=60)
    case.do("pay")
    case.wait(60)
    assert [it.action_type for it in case.running] == ["refund"]


def test_an_intent_is_never_abandoned_unless_it_says_when():
    assert given().loop.due_ns is None
