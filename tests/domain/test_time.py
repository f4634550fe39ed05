from brainloop.domain.values import SECOND, from_ns
from tests.domain.world import LARGE, NOON_NS, World, given, policy, refused


def test_a_deadline_fires_on_time_and_rolls_back():
    world = World(policy(pay={"undo": {"action": "refund"}}))
    case = world.open(deadline=from_ns(NOON_NS + 60 * SECOND))
    case.do("pay")
    assert case.wait(59) is None
    case.wait(1)
    case.report(case.running[0])
    assert (case.state, case.loop.cause, case.loop.due_ns) == ("failed", "deadline", None)


def test_a_hold_expires():
    case = given(rules=[LARGE], approval_expires_s=60)
    step = case.act("pay", amount=500).step
    assert case.wait(60).code == "ERR_APPROVAL_EXPIRED"
    with refused("ERR_NOT_WAITING"):
        case.answer(step)


def test_a_retry_does_not_revive_an_approval_that_nobody_used():
    pay = {"idempotent": True, "fallback_plan": {"retry_times": 2}}
    case = given(rules=[LARGE], approval_expires_s=60, pay=pay)
    case.answer(case.act("pay", amount=500).step)
    assert case.wait(86_400).next == "person"


def test_an_overdue_write_goes_to_a_person_and_its_late_report_settles_it():
    case = given(pay={"limits": {"timeout_s": 3}})
    contract = case.start("pay")
    assert case.wait(7) is None
    settled = case.wait(1)
    assert (settled.code, settled.next) == ("ERR_ACTION_OVERDUE", "person")
    assert (case.report(contract).outcome, case.state) == ("succeeded", "running")


def test_a_launch_that_never_gets_healthy_is_a_false_success():
    case = given(pay={"level": "HEALTHY"})
    case.report(case.start("pay"), "LAUNCHED")
    settled = case.wait(700)
    assert (settled.outcome, settled.code) == ("false_success", "ERR_LEVEL_NOT_REACHED")


def test_the_time_budget_is_net_of_waiting_for_people():
    case = given(rules=[LARGE], budget={"seconds": 10})
    step = case.act("pay", amount=500).step
    case.wait(3600)
    assert case.answer(step).ruling == "approved"
    case.wait(11)
    assert case.act("look").code == "ERR_BUDGET_TIME"
