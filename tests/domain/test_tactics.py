from brainloop.domain.commands import TacticalAnswer, TacticalRequest
from tests.domain.world import given, refused


def ask(case, contract):
    fields = {"question": "Too large", "options": ("crop", "reject"), "default": "reject"}
    return case.say(TacticalRequest, action_id=contract.action_id, timeout_ms=800, **fields).id


def test_only_a_listed_option_is_accepted():
    case = given()
    asked = ask(case, case.start("look"))
    assert case.say(TacticalAnswer, request=asked, choice="blur").code == "ERR_OPTION_UNLISTED"
    assert case.say(TacticalAnswer, request=asked, choice="crop").choice == "crop"


def test_silence_falls_back_and_a_late_answer_is_refused():
    case = given()
    asked = ask(case, case.start("look"))
    settled = case.wait(0.8)
    assert (settled.code, settled.choice) == ("ERR_TACTIC_TIMEOUT", "reject")
    with refused("ERR_NOT_WAITING"):
        case.say(TacticalAnswer, request=asked, choice="crop")


def test_only_a_running_action_can_ask():
    case = given()
    contract = case.start("pay")
    case.report(contract, "FAILED")
    with refused("ERR_ACTION_CLOSED"):
        ask(case, contract)


def test_a_brain_that_passes_leaves_the_default_at_once():
    case = given()
    settled = case.say(TacticalAnswer, request=ask(case, case.start("look")), choice=None)
    assert (settled.code, settled.choice) == ("ERR_TACTIC_UNANSWERED", "reject")
