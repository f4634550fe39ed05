import random
from contextlib import suppress
from datetime import UTC, datetime
from unittest.mock import Mock

import pytest

from brainloop import BrainLoopError, StepDecision
from brainloop.ingest.timers import fire_due
from brainloop.replay import what_if
from tests.domain.world import LARGE
from tests.incidents.support import call, do, draft, observe
from tests.support import act

NO_MORE = {"id": "cap", "action": "pay", "deny": "params.amount > 100"}
ONCE = {"id": "once", "action": "pay", "per": "params.order", "max_count": 1}
PAYMENT = {"order": "W1", "amount": 200}


def finish(client, intent_id):
    client.propose(intent_id, StepDecision(kind="finish", reason="Done."))


@pytest.fixture(params=["governed", "observed"])
def paid(client, request):
    if request.param == "governed":
        do(client, "a", "look", {"order": "W1"}, {"total": 200})
        do(client, "a", "pay", PAYMENT, {"paid": 200})
        finish(client, "a")
    else:
        looked = call("look", {"order": "W1"}, 10, output={"total": 200})
        observe(client, "a", looked, call("pay", PAYMENT, 20, output={"paid": 200}))
    return client


@pytest.mark.parametrize(
    ("sections", "stopped", "state", "parts_in"),
    [
        ({}, None, "completed", None),
        ({"rules": [NO_MORE]}, "brain", "running", "ruling"),
        ({"rules": [LARGE]}, "person", "waiting_human", "ruling"),
    ],
)
def test_it_goes_as_far_as_the_record_answers(paid, sections, stopped, state, parts_in):
    before = paid.events("a")
    found = paid.what_if("a", policy=draft(**sections))
    assert (found.stopped, found.intent.state, found.diff.parts_in) == (stopped, state, parts_in)
    assert paid.events("a") == before


def test_a_refused_finish_is_told(paid):
    found = paid.what_if("a", policy=draft(done_when="size(results.wire) > 0"))
    assert found.summary.startswith("Step 3 (finish) would have been rejected by ERR_NOT_DONE.")


def brain_that_pays(share):
    def brain(briefing):
        if not briefing.results["look"]:
            return briefing.act("look", {"order": "W1"}, reason="Find it.")
        if not briefing.results["pay"]:
            amount = briefing.done[0].output["total"] * share
            return briefing.act("pay", {"order": "W1", "amount": amount}, reason="It is owed.")
        return briefing.finish(reason="Paid.")

    return brain


def test_another_brain_gets_the_recorded_reports_and_nobody_is_paid_again(paid):
    before = paid.events("a")
    found = paid.what_if("a", brain=brain_that_pays(1.0))
    assert (found.intent.state, found.intent.results["pay"]) == ("completed", [{"paid": 200}])
    found = paid.what_if("a", brain=brain_that_pays(0.5))
    assert (found.stopped, found.diff.differences[0].field) == ("report", "params.amount")
    assert found.summary.endswith("the record has no report of pay with these params.")
    assert paid.events("a") == before


def test_a_brain_sees_its_rejections_and_is_stopped_in_the_end(paid):
    seen = []

    def stubborn(briefing):
        seen.append(briefing.rejection and briefing.rejection.rule)
        return briefing.act("pay", PAYMENT, reason="Again.")

    found = paid.what_if("a", policy=draft(rules=[NO_MORE]), brain=stubborn, max_steps=3)
    assert (seen, found.stopped) == ([None, "cap", "cap"], "brain")
    assert "after 3 proposals" in found.summary


def test_a_hold_that_is_lifted_goes_on_and_a_rejection_that_is_lifted_has_no_report(client):
    client.apply_policy(draft(rules=[LARGE, {"id": "no", "action": "wire", "deny": True}]))
    [contract] = client.approve("a", do(client, "a", "pay", PAYMENT).step).contracts
    client.report("a", contract.action_id, "SUCCESS")
    do(client, "a", "wire", {"amount": 1})
    found = client.what_if("a", policy=draft())
    assert (found.stopped, found.steps[0].attempts[0].outcome) == ("report", "succeeded")


def test_a_new_quota_knows_what_other_intents_had_used(client):
    for name in ("z", "a"):
        do(client, name, "pay", PAYMENT)
    policy = draft(quotas=[ONCE])
    rulings = [client.what_if(it, policy=policy).steps[0].ruling for it in ("z", "a")]
    assert rulings == ["approved", "rejected"]
    assert [it.intent_id for it in client.replay(policy=policy).divergences] == ["a"]


def test_history_is_read_once_however_many_steps_a_brain_proposes(client, monkeypatch):
    for name in ("z", "a"):
        do(client, name, "pay", PAYMENT)
    readings = Mock(wraps=what_if.use_of_quotas)
    monkeypatch.setattr(what_if, "use_of_quotas", readings)
    steps = iter([act("pay", PAYMENT), StepDecision(kind="give_up", reason="It is paid.")])

    found = client.what_if("a", policy=draft(quotas=[ONCE]), brain=lambda _: next(steps))

    assert (found.steps[0].rule, found.intent.state, readings.call_count) == ("once", "failed", 1)


def test_a_quota_is_not_judged_without_the_intents_that_cannot_be_read(client, folder):
    do(client, "z", "pay", PAYMENT)
    client.cancel("z")
    [file] = client.archive(datetime(2200, 1, 1, tzinfo=UTC)).files
    (folder / "archive" / file).unlink()
    do(client, "a", "pay", PAYMENT)
    policy = draft(quotas=[ONCE])

    with pytest.raises(BrainLoopError, match="archive file of 1 of them is missing"):
        client.what_if("a", policy=policy)
    assert client.backtest(policy, since=client.intents()[0].started_at).unreadable == 1


EVERYTHING = draft(
    look={"fallback_plan": {"retry_times": 1}},
    pay={
        "fallback_plan": {"retry_times": 1, "alternative": {"action_type": "wire"}},
        "check": "output.ok",
        "undo": {"action": "refund"},
    },
    rules=[LARGE, {"id": "odd", "action": "pay", "deny": "params.amount == 7"}],
    quotas=[{"id": "few", "action": ["pay", "wire"], "per": "params.order", "max_count": 3}],
)


def random_move(client, clock, dice, name):
    view, params = (
        client.intent(name),
        {"order": dice.randrange(6), "amount": dice.choice([5, 7, 200])},
    )
    moves = [
        lambda: client.propose(name, act(dice.choice(["look", "pay", "pay"]), params)),
        lambda: client.supply(name, {"note": 1}),
    ]
    for it in view.running:
        status = dice.choice(["SUCCESS", "SUCCESS", "FAILED", "FAILED", "TIMEOUT"])
        said = (name, it.contract.action_id, status)
        moves += [lambda said=said: client.report(*said, output={"ok": dice.random() < 0.8})] * 3
    for step in (it.step for it in view.waiting):
        moves += [
            lambda step=step: client.approve(name, step),
            lambda step=step: client.approve(name, step, params={"amount": 6}),
            lambda step=step: client.deny(name, step),
            lambda step=step: client.reconcile(name, step, happened=dice.random() < 0.5),
        ]
    rare = [lambda: clock.advance(700), lambda: client.cancel(name), lambda: finish(client, name)]
    dice.choice(rare if dice.random() < 0.06 else moves)()


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_policy_in_force_changes_nothing_in_any_history(client, clock, seed):
    dice, names = random.Random(seed), "abcdefgh"
    committer = client.core.connection.transport.service.committer
    client.apply_policy(EVERYTHING)
    for name in names:
        client.open_intent("Pay", id=name, agent="bot")
    for _ in range(300):
        with suppress(BrainLoopError):
            random_move(client, clock, dice, dice.choice(names))
        fire_due(committer, clock)  # now, and not when the timers' thread gets to it

    found = client.backtest(EVERYTHING)
    assert (found.newly_denied.intents, found.loosened, found.rerouted.intents) == (0, [], 0)
    fired = any(it["facts"].get("rule") == "few" for name in names for it in client.events(name))
    assert not (fired and "few" in found.never_fired)
    for name in names:
        again = client.what_if(name, policy=EVERYTHING)
        assert (again.diff.parts_in, again.intent.state) == (None, again.recorded_state)
