from msgspec.structs import replace

from brainloop.domain.envelope import unseal
from tests.domain.world import LARGE, ONE_PAYMENT, given, policy, refused


def paid_twice():
    case = given()
    case.do("pay", amount=5)
    case.do("pay", amount=500)
    return case


def test_a_history_replays_under_the_versions_that_ruled_it():
    case = paid_twice()
    case.world.apply(policy(rules=[LARGE]))
    assert (case.divergence(), case.folded()) == (None, case.loop)


def test_an_edited_amount_is_found_at_the_ruling_that_it_no_longer_fits():
    case = paid_twice()
    case.history[1] = unseal(case.history[1].data.replace(b'"amount":5', b'"amount":6'))
    found = case.divergence()
    assert (found.version, found.field) == (3, "contracts.0.params.amount")


def test_a_command_that_the_loop_would_refuse_is_a_divergence():
    case = paid_twice()
    report = case.history[3]
    case.history[3] = replace(report, event=replace(report.event, action_id="other"))
    assert (case.divergence().version, case.divergence().field) == (4, "accepted")


def test_a_what_if_shows_the_first_ruling_that_changes_and_moves_no_tally():
    case = paid_twice()
    assert case.divergence(policy()) is None
    assert case.divergence(policy(rules=[LARGE])).recomputed == "held"
    found = case.divergence(policy(quotas=[ONE_PAYMENT]))
    assert (found.version, found.recomputed, case.world.tallies) == (7, "rejected", {})


def test_an_event_of_another_format_is_unreadable():
    with refused("ERR_RECORD_UNREADABLE"):
        unseal(given().history[0].data.replace(b'"format":1', b'"format":99'))
