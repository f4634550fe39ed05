import pytest

from tests.domain.world import given, refused

UNDONE = {"undo": {"action": "refund"}}


def cancelled_after_paying(pay=UNDONE, **sections):
    case = given(pay=pay, **sections)
    case.do("pay", n=1, output={"id": "P1"})
    case.control("cancel")
    return case


def test_finished_steps_are_undone_one_at_a_time_in_reverse():
    case = given(pay=UNDONE)
    for n in (1, 2):
        case.do("pay", n=n)
    case.propose(kind="give_up")
    for n in (2, 1):
        [undo] = case.running
        assert (case.state, undo.action_type, undo.params) == ("rolling_back", "refund", {"n": n})
        case.report(undo)
    assert (case.state, case.loop.not_undone) == ("failed", ())


def test_an_undo_can_take_its_params_from_the_output():
    case = cancelled_after_paying({"undo": {"action": "refund", "params": {"of": "output.id"}}})
    assert case.running[0].params == {"of": "P1"}


def test_an_undo_whose_params_are_unknown_goes_to_a_person():
    case = cancelled_after_paying({"undo": {"action": "refund", "params": {"of": "output.ref"}}})
    assert (case.state, case.running) == ("waiting_human", [])


def test_the_brain_has_no_say_in_a_rollback():
    case = cancelled_after_paying()
    assert case.act("look").code == "ERR_ROLLING_BACK"
    assert case.propose(kind="finish").code == "ERR_ROLLING_BACK"


def test_an_action_under_way_is_awaited_and_then_undone():
    case = given(pay=UNDONE)
    contract = case.start("pay")
    case.control("cancel")
    case.report(contract)
    assert [it.action_type for it in case.running] == ["refund"]


@pytest.mark.parametrize(
    ("status", "owed"), [("FAILED", ()), ("TIMEOUT", ("refund",)), ("SUCCESS", ("refund",))]
)
def test_a_rollback_owns_up_to_what_may_have_happened(status, owed):
    case = given(pay=UNDONE | {"check": "output.ok"})
    contract = case.start("pay")
    case.control("cancel")
    case.report(contract, status, output={"ok": False})
    assert (case.state, case.loop.not_undone) == ("cancelled", owed)


def test_a_timeout_that_a_person_let_go_is_still_owed_an_undo():
    case = given(pay=UNDONE)
    contract = case.start("pay")
    case.report(contract, "TIMEOUT")
    case.answer(contract.action_id, approve=False)
    case.propose(kind="give_up")
    assert (case.state, case.loop.not_undone) == ("failed", ("refund",))


@pytest.mark.parametrize("status", ["FAILED", "TIMEOUT"])
def test_an_undo_that_a_person_gives_up_is_owed_once(status):
    case = cancelled_after_paying()
    [undo] = case.running
    case.report(undo, status)
    case.answer(undo.action_id, approve=False)
    assert (case.state, case.loop.not_undone) == ("cancelled", ("refund",))


def test_a_blocked_undo_waits_for_a_person_but_not_for_ever():
    case = cancelled_after_paying(rules=[{"id": "no", "action": "refund", "deny": True}])
    assert case.answer(case.last_ruling.step).ruling == "held"
    case.wait(86_400)
    assert (case.state, case.loop.not_undone) == ("cancelled", ("refund",))


def test_a_rollback_is_stopped_only_by_cancelling_without_undo():
    case = cancelled_after_paying()
    with refused("ERR_WRONG_STATE"):
        case.control("cancel")
    case.control("cancel", undo=False)
    assert (case.state, case.loop.not_undone) == ("cancelled", ("refund",))
