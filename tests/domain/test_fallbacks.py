import pytest

from brainloop.domain.values import MILLISECOND
from tests.domain.world import LARGE, given, refused

TO_WIRE = {"alternative": {"action_type": "wire"}}
RETRIED = {"fallback_plan": {"retry_times": 1}}


def tripped(plan=TO_WIRE, **sections):
    first = given(pay={"fallback_plan": plan, "breaker": {"failures": 1}}, **sections)
    first.report(first.start("pay", amount=1), "FAILED")
    return first.world.open()


def test_a_fallback_plan_is_mandatory():
    assert given(pay={"fallback_plan": None}).act("pay").code == "ERR_FALLBACK_MISSING"


@pytest.mark.parametrize(
    "plan",
    [
        {},
        "",
        "contact the administrator",
        {"retry_times": 1},
        {"alternative": {"action_type": "x"}},
    ],
)
def test_a_plan_must_be_executable_and_within_the_default(plan):
    assert given().act("pay", plan=plan).code == "ERR_FALLBACK_INVALID"


def test_the_tiers_are_retry_then_the_alternative_then_a_person():
    plan = {"retry_times": 2, "retry_delay_ms": 100, "backoff": "exponential", **TO_WIRE}
    case = given(pay={"fallback_plan": plan})
    contract = case.start("pay", amount=5)
    for delay_ms in (100, 200):
        retry = case.report(contract, "FAILED").retry
        assert retry.not_before_ns == case.world.at_ns + delay_ms * MILLISECOND
        assert (retry.action_id, case.state) == (contract.action_id, "retrying")

    assert case.report(contract, "FAILED").next == "alternative"
    [wire] = case.running
    assert (wire.action_type, wire.params) == ("wire", {"amount": 5})
    assert case.report(wire, "FAILED").next == "person"
    assert case.state == "waiting_human"


def test_a_recovery_names_its_tier():
    case = given(pay=RETRIED)
    contract = case.start("pay")
    case.report(contract, "FAILED")
    assert case.report(contract).recovered_by == "retry"


@pytest.mark.parametrize("status", ["TIMEOUT", "UNKNOWN"])
def test_a_write_with_an_unknown_outcome_is_not_repeated_or_replaced(status):
    case = given(pay={"fallback_plan": {"retry_times": 2, **TO_WIRE}})
    assert case.report(case.start("pay"), status).next == "person"
    assert case.act("pay").code == "ERR_ACTION_UNRESOLVED"


def test_reads_and_idempotent_writes_are_retried_after_a_timeout():
    case = given(look=RETRIED, pay=RETRIED | {"idempotent": True})
    assert [case.report(case.start(it), "TIMEOUT").next for it in ("look", "pay")] == ["retry"] * 2


def test_a_failure_that_is_not_retryable_skips_the_retries():
    case = given(pay=RETRIED)
    assert case.report(case.start("pay"), "FAILED", retryable=False).next == "person"


def test_a_repeated_failure_report_does_not_use_up_the_next_attempt():
    case = given(pay=RETRIED)
    contract = case.start("pay")
    case.report(contract, "FAILED", attempt=1)
    case.report(contract, "FAILED", attempt=1)
    assert [it.attempt for it in case.running] == [2]


def test_a_failed_retry_leaves_an_earlier_timeout_open_to_its_late_report():
    case = given(pay={"idempotent": True, "fallback_plan": {"retry_times": 1, **TO_WIRE}})
    contract = case.start("pay")
    case.report(contract, "TIMEOUT")
    assert case.report(contract, "FAILED").next == "person"
    assert case.report(contract, attempt=1).outcome == "succeeded"


def test_a_false_success_cannot_be_reported_away_after_the_end():
    case = given(pay={"check": "output.ok"})
    contract = case.start("pay")
    case.report(contract, output={"ok": False})
    case.control("cancel")
    with refused("ERR_ACTION_CLOSED"):
        case.report(contract, "FAILED")


def test_an_alternative_needs_an_approval_of_its_own():
    case = given(pay={"fallback_plan": TO_WIRE}, rules=[LARGE])
    [contract] = case.answer(case.act("pay", amount=500).step).contracts
    case.report(contract, "FAILED")
    assert (case.last_ruling.ruling, case.running) == ("held", [])


def test_an_alternative_must_meet_its_own_constraint_schema():
    schema = {"properties": {"max_memory_mb": {"maximum": 15}}}
    case = given(pay={"fallback_plan": TO_WIRE}, wire={"constraints": schema})
    case.report(case.start("pay", constraints={"max_memory_mb": 500}), "FAILED")
    assert case.last_ruling.code == "ERR_CONSTRAINT_INVALID_max_memory_mb"
    assert case.state == "waiting_human"


def test_the_brain_cannot_leave_its_stage_through_an_alternative():
    case = given(stages={"triage": {"actions": ["look"]}})
    assert case.act("look", plan=TO_WIRE).code == "ERR_ACTION_NOT_IN_STAGE"


def test_a_tripped_breaker_goes_straight_to_the_alternative_until_it_recovers():
    case = tripped()
    assert case.do("pay").action_type == "wire"
    case.wait(30)
    assert [case.do("pay").action_type for _ in range(2)] == ["pay", "pay"]
    assert case.divergence() is None


def test_a_breaker_does_not_move_an_approval_to_another_action():
    case = tripped(rules=[LARGE])
    plan = {"alternative": {"action_type": "wire", "params": {"amount": 9000}}}
    [contract] = case.answer(case.act("pay", plan=plan, amount=150).step).contracts
    assert (contract.action_type, contract.params) == ("pay", {"amount": 150})


def test_a_stand_in_is_undone_with_the_params_that_it_ran_with():
    plan = {"alternative": {"action_type": "wire", "params": {"amount": 7}}}
    case = tripped(plan, wire={"undo": {"action": "refund"}})
    case.do("pay", amount=50)
    case.control("cancel")
    assert [it.params for it in case.running] == [{"amount": 7}]
    assert (case.folded(), case.divergence()) == (case.loop, None)


def test_an_alternative_cannot_repeat_an_action_that_waits_for_a_person():
    case = given()
    case.report(case.start("wire"), "TIMEOUT")
    case.report(case.start("look", plan=TO_WIRE), "FAILED")
    assert (case.last_ruling.code, case.running) == ("ERR_ACTION_UNRESOLVED", [])


def test_a_success_whose_effect_the_harness_did_not_find_is_false():
    case = given()
    settled = case.report(case.start("pay"), verified=False)
    assert (settled.outcome, settled.checked) == ("false_success", True)
    assert settled.code == "ERR_EFFECT_MISSING"
