"""What an agent cannot gain by calling its steps a gate's, or its intent one in shadow."""

from tests.domain.world import World, given, policy, request


def test_a_vast_draw_in_shadow_cannot_reset_a_quota():
    cap = {"id": "cap", "action": "pay", "sum": "params.amount", "max_sum": 100}
    world = World(policy(quotas=[cap]))
    world.open().do("pay", amount=100)
    case = world.open(in_shadow=True)
    case.report(case.propose(request("pay", amount=1e20), inferred=True).contracts[0], "FAILED")
    assert world.open().act("pay", amount=100).code == "ERR_QUOTA_EXCEEDED"


def test_shadow_does_not_waive_the_completion_test_but_needs_no_policy():
    case = World(policy(done_when="size(results.pay) > 0")).open(in_shadow=True)
    assert case.propose(kind="finish", inferred=True).code == "ERR_NOT_DONE"
    assert World().open(in_shadow=True).propose(kind="finish", inferred=True).ruling == "approved"


def test_a_cost_budget_stops_a_gate_which_cannot_keep_it():
    case = given(budget={"cost_usd": 1})
    assert case.propose(request("look"), inferred=True, hand_over=False).code == "ERR_BUDGET_COST"
