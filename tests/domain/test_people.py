import pytest

from brainloop.domain.commands import Input, Verdict
from tests.domain.world import AGENT, LARGE, given, policy, refused, request

BY_CFO = LARGE | {"approvers": ["cfo"]}


def held(rule=LARGE, **sections):
    case = given(rules=[rule], **sections)
    return case, case.act("pay", amount=500).step


def test_a_rule_an_irreversible_action_or_the_brain_can_ask_a_person():
    case = given(rules=[LARGE])
    rulings = [
        case.act("pay", amount=101),
        case.propose(request("shred"), needs_confirmation=False),
        case.propose(request("look"), needs_confirmation=True),
        case.propose(kind="ask_human"),
    ]
    assert [it.code for it in rulings] == ["ASK_RULE", "ASK_ACTION", "ASK_BRAIN", "ASK_BRAIN"]
    assert (case.state, case.running) == ("waiting_human", [])


def test_a_policy_can_let_an_irreversible_action_run_unasked():
    assert given(shred={"needs_approval": False}).act("shred").ruling == "approved"


def test_each_of_two_parallel_holds_gets_its_own_answer():
    case, first = held()
    second = case.act("pay", amount=700).step
    assert case.answer(second).contracts[0].params == {"amount": 700}
    denial = case.answer(first, approve=False, reason="No photo.")
    assert (denial.step, denial.code, denial.message) == (first, "ERR_DENIED", "No photo.")
    assert len(case.running) == 1


def test_the_proposer_cannot_approve():
    case, step = held()
    with refused("ERR_SELF_APPROVAL"):
        case.answer(step, by=AGENT)


def test_an_approval_is_used_once_and_its_contract_claimed_once():
    case, step = held()
    [contract] = case.answer(step).contracts
    with refused("ERR_NOT_WAITING"):
        case.answer(step, by="bob")
    case.claim(contract)
    with refused("ERR_ACTION_CLAIMED"):
        case.claim(contract)
    assert case.act("pay", amount=500).ruling == "held"


def test_a_late_answer_to_a_hold_does_not_repeat_the_payment():
    case, step = held()
    case.report(case.answer(step).contracts[0], "TIMEOUT")
    with refused("ERR_NOT_WAITING"):
        case.answer(step, by="bob")


def test_only_those_named_approve_and_each_rule_needs_its_own():
    case = given(rules=[BY_CFO, {"id": "legal", "ask": True, "approvers": ["lea"]}])
    step = case.act("pay", amount=500).step
    with refused("ERR_APPROVER_NOT_NAMED"):
        case.answer(step)
    assert [case.answer(step, by).ruling for by in ("cfo", "lea")] == ["held", "approved"]


def test_approvers_named_by_a_new_version_bind_a_step_that_already_waits():
    case, step = held()
    case.world.apply(policy(rules=[BY_CFO]))
    assert [case.answer(step, by).ruling for by in ("ana", "cfo")] == ["held", "approved"]


def test_only_those_named_repeat_a_payment_that_may_have_happened():
    case, step = held(BY_CFO)
    [contract] = case.answer(step, "cfo").contracts
    case.report(contract, "TIMEOUT")
    with refused("ERR_APPROVER_NOT_NAMED"):
        case.answer(contract.action_id)
    assert case.answer(contract.action_id, "cfo").retry.attempt == 2


def test_amended_params_are_judged_again():
    case, step = held()
    assert case.answer(step, params={"amount": 90}).contracts[0].params == {"amount": 90}


def test_an_amendment_voids_the_old_step_and_needs_someone_else():
    case, step = held()
    amended = case.answer(step, params={"amount": 900})
    assert amended.ruling == "held"
    with refused("ERR_NOT_WAITING"):
        case.answer(step, "bob")
    with refused("ERR_SELF_APPROVAL"):
        case.answer(amended.step)
    assert case.answer(amended.step, "bob").contracts[0].params == {"amount": 900}


def test_an_amendment_that_nobody_could_approve_is_refused_and_the_step_still_waits():
    case = given(rules=[LARGE | {"approvers": ["ana"]}])
    step = case.act("pay", amount=500).step
    with refused("ERR_SELF_APPROVAL"):
        case.answer(step, params={"amount": 400})
    assert case.answer(step, params={"amount": 90}).ruling == "approved"


def test_an_amendment_gives_params_for_each_action():
    case, step = held()
    with refused("ERR_INVALID"):
        case.answer(step, params=({"amount": 1}, {"amount": 2}))


def test_a_halt_stops_what_was_approved_but_not_yet_claimed():
    case, step = held()
    [contract] = case.answer(step).contracts
    case.world.halt("pay")
    with refused("ERR_HALTED"):
        case.claim(contract)


@pytest.mark.parametrize(("happened", "done"), [(True, None), (False, "ERR_NOT_DONE")])
def test_a_person_says_whether_an_action_in_doubt_happened(happened, done):
    case = given(done_when="size(results.pay) > 0")
    contract = case.start("pay")
    case.report(contract, "UNKNOWN")
    with refused("ERR_SELF_APPROVAL"):
        case.reconcile(contract, happened, by=AGENT)
    case.reconcile(contract, happened)
    assert case.propose(kind="finish").code == done


def test_a_question_waits_for_its_input():
    case = given()
    step = case.propose(kind="ask_input", reason="Which order?").step
    assert case.state == "needs_input"
    with refused("ERR_NOT_WAITING"):
        case.say(Input, "ana", value="W1", step="another")
    case.say(Input, "ana", value="W1", step=step)
    assert (case.state, case.loop.inputs) == ("running", ("W1",))


def test_nothing_starts_while_paused():
    case, step = held()
    case.control("pause")
    assert (case.state, case.act("look").code) == ("paused", "ERR_PAUSED")
    with refused("ERR_WRONG_STATE"):
        case.answer(step)
    case.control("resume")
    assert case.answer(step).ruling == "approved"
    with refused("ERR_WRONG_STATE"):
        case.control("resume")


@pytest.mark.parametrize(("do", "state"), [("cancel", "cancelled"), ("take_over", "handed_off")])
def test_ending_an_intent_voids_its_holds(do, state):
    case, step = held()
    case.control(do)
    assert case.state == state
    with refused("ERR_INTENT_ENDED"):
        case.answer(step)


def test_the_latest_verdict_counts_also_after_the_end():
    case = given()
    case.propose(kind="finish")
    for verdict in ("right", "wrong"):
        case.say(Verdict, "ana", verdict=verdict)
    assert case.loop.verdict.verdict == "wrong"
    with refused("ERR_NOT_FOUND"):
        case.say(Verdict, "ana", verdict="wrong", action_id="unheard-of")
