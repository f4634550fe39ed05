import pytest

from tests.domain.world import LARGE, ONE_PAYMENT, given, request

DAILY = {"id": "daily", "action": "pay", "period": "day", "sum": "params.amount", "max_sum": 100}


def another_payment(case):
    return case.world.open().act("pay", amount=1).code


def test_splitting_a_request_does_not_get_past_a_quota():
    case = given(quotas=[DAILY])
    halves = [request("pay", amount=60)] * 2
    assert case.propose(*halves).code == "ERR_QUOTA_EXCEEDED"
    case.start("pay", amount=60)
    ruling = case.world.open().act("pay", amount=60)
    assert (ruling.code, list(ruling.seen.values())) == ("ERR_QUOTA_EXCEEDED", [60])


def test_a_step_that_draws_twice_records_the_usage_before_it():
    case = given(quotas=[DAILY])
    ruling = case.propose(request("pay", amount=60), request("pay", amount=40))
    assert (list(ruling.seen.values()), list(ruling.tallies.values())) == ([0], [100])
    assert case.divergence() is None


def test_of_two_held_payments_only_the_first_approved_runs():
    first = given(quotas=[ONE_PAYMENT], rules=[LARGE])
    holds = [(it, it.act("pay", amount=500).step) for it in (first, first.world.open())]
    assert [case.answer(step).code for case, step in holds] == [None, "ERR_QUOTA_EXCEEDED"]


def test_a_quota_counts_each_value_apart_however_it_is_written():
    case = given(quotas=[ONE_PAYMENT | {"per": "params.order"}])
    codes = [case.act("pay", order=order).code for order in (1, 2, 1.0)]
    assert codes == [None, None, "ERR_QUOTA_EXCEEDED"]


@pytest.mark.parametrize("amount", [-50, None, "5", True])
def test_only_an_amount_of_at_least_zero_is_summed(amount):
    assert given(quotas=[DAILY]).act("pay", amount=amount).code == "ERR_RULE_UNEVALUABLE"


def test_a_day_ends_at_midnight_in_the_zone_of_the_policy():
    case = given(quotas=[DAILY], timezone="Asia/Shanghai")
    case.do("pay", amount=100)
    case.wait(4 * 3600 - 1)
    assert another_payment(case) == "ERR_QUOTA_EXCEEDED"
    case.wait(1)
    assert another_payment(case) is None


@pytest.mark.parametrize(("status", "code"), [("FAILED", None), ("TIMEOUT", "ERR_QUOTA_EXCEEDED")])
@pytest.mark.parametrize("how", ["deny", "cancel", "take_over"])
def test_only_an_action_known_to_have_failed_gives_its_quota_back(status, code, how):
    case = given(quotas=[ONE_PAYMENT])
    contract = case.start("pay")
    case.report(contract, status)
    case.answer(contract.action_id, approve=False) if how == "deny" else case.control(how)
    assert another_payment(case) == code


@pytest.mark.parametrize("then", ["cancel", "time out"])
def test_a_failed_retry_does_not_free_the_quota_of_an_attempt_in_doubt(then):
    case = given(
        quotas=[ONE_PAYMENT], pay={"idempotent": True, "fallback_plan": {"retry_times": 1}}
    )
    contract = case.start("pay")
    case.report(contract, "TIMEOUT")
    case.control("cancel") if then == "cancel" else case.wait(700)
    case.report(contract, "FAILED", attempt=2)
    assert another_payment(case) == "ERR_QUOTA_EXCEEDED"
    case.reconcile(contract, happened=False)
    assert another_payment(case) is None


def test_an_alternative_takes_over_the_quota_of_the_action_it_replaces():
    plan = {"alternative": {"action_type": "wire"}}
    case = given(quotas=[ONE_PAYMENT], pay={"fallback_plan": plan})
    case.report(case.start("pay"), "FAILED")
    assert (case.last_ruling.ruling, another_payment(case)) == ("approved", "ERR_QUOTA_EXCEEDED")
