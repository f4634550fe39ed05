import sqlite3
from contextlib import closing

import pytest

import brainloop
from brainloop.domain.incidents import IntentCounts
from brainloop.replay import batches
from brainloop.replay.backtest_totals import Totals
from tests.domain.world import LARGE
from tests.incidents.support import call, do, draft, observe
from tests.support import act

DAY_S = 86_400
NO_MORE = {"id": "cap", "clause": "4.1", "action": "pay", "deny": "params.amount > 500"}
ONCE = {"id": "once", "action": "pay", "per": "params.order", "max_count": 1}
DAILY = {"id": "daily", "action": "pay", "period": "day", "sum": "params.amount", "max_sum": 100}
LOOKED = {"id": "looked", "action": "pay", "deny": "size(results.look) == 0"}


def flagged(found, rule):
    return sorted(it.intent_id for each in found.rules if each.id == rule for it in each.examples)


@pytest.mark.usefixtures("either_store")
def test_each_rule_is_counted_by_verdict_over_governed_and_observed_intents(client):
    do(client, "g1", "pay", {"amount": 900})
    do(client, "g1", "pay", {"amount": 800})
    client.verdict("g1", "right")
    client.verdict("g1", "wrong")
    do(client, "g2", "pay", {"amount": 200})
    observe(client, "o1", call("pay", {"amount": 600}), verdict="right")
    observe(client, "o2", call("pay", {"amount": 5}), verdict="right")
    never = {"id": "never", "action": "wire", "deny": True}

    found = client.backtest(draft(rules=[NO_MORE, LARGE, never]))

    assert (found.intents, found.right, found.wrong, found.steps) == (4, 2, 1, 5)
    assert found.denied == IntentCounts(2, 1, 1)
    assert found.asked == IntentCounts(1, 0, 0)  # deny outranks ask
    assert [(it.id, it.intents, it.actions) for it in found.rules] == [
        ("large", 3, 4),
        ("cap", 2, 3),
        ("never", 0, 0),
    ]
    assert found.never_fired == ["never"]
    example = next(it for it in found.rules[1].examples if it.verdict == "wrong")
    assert (example.intent_id, example.version) == ("g1", 3)
    assert example.actions[0].params == {"amount": 900}


def test_observed_calls_move_through_the_stages_as_under_a_gate(client):
    observe(client, "forth", call("look", {}, 10), call("pay", {}, 20))
    observe(client, "back", call("pay", {}, 10), call("look", {}, 20))
    stages = {"check": {"actions": ["look"], "next": ["settle"]}, "settle": {"actions": ["pay"]}}
    policy = draft(stages=stages, budget={"cost_usd": 1})
    assert flagged(client.backtest(policy), "ERR_ACTION_NOT_IN_STAGE") == ["back"]
    assert client.what_if("forth", policy=policy).intent.state == "completed"


def test_a_step_is_judged_against_what_really_happened_also_after_a_denial(client):
    do(client, "g", "look", {})
    do(client, "g", "pay", {})
    observe(client, "o", call("look", {}, 10), call("pay", {}, 20))
    no_look = {"id": "blind", "action": "look", "deny": True}
    assert client.backtest(draft(rules=[no_look, LOOKED])).never_fired == ["looked"]


def test_earlier_turns_count_by_when_they_began_and_not_by_when_they_arrived(client):
    observe(client, "late", call("pay", {}, 30), conversation="c")
    observe(client, "first", call("pay", {}, 10), conversation="c")
    observe(client, "second", call("look", {}, 20), conversation="c")
    assert flagged(client.backtest(draft(rules=[LOOKED])), "looked") == ["first"]


def test_quotas_are_drawn_in_the_order_in_which_things_happened(client):
    for name in ("a", "z"):
        client.open_intent("Pay", id=name, agent="bot")
    do(client, "z", "pay", {"order": "W1"})
    do(client, "a", "pay", {"order": "W1"})
    observe(client, "arrived-first", call("pay", {"order": "W2"}, 200))
    observe(client, "ran-first", call("pay", {"order": "W2"}, 100))
    found = client.backtest(draft(quotas=[ONCE]))
    assert flagged(found, "once") == ["a", "arrived-first"]
    assert found.rules[0].examples[0].message == "1 of 1 is used; this needs 1."


def test_a_period_is_that_of_the_call_and_not_of_its_import(client):
    for name, day, amount in (("a", 1, 60), ("b", 1, 60), ("c", 2, 60), ("d", 2, 40)):
        observe(client, name, call("pay", {"amount": amount}, day * DAY_S + ord(name)))
    assert flagged(client.backtest(draft(quotas=[DAILY])), "daily") == ["b"]


def test_only_what_may_have_had_its_effect_uses_a_quota(client):
    client.apply_policy(draft(rules=[{"id": "no", "action": "pay", "deny": "has(params.no)"}]))
    do(client, "rejected", "pay", {"order": "W1", "no": 1})
    do(client, "failed", "pay", {"order": "W1"}, status="FAILED")
    client.cancel("failed")
    observe(client, "errored", call("pay", {"order": "W1"}, 5, failed=True))
    do(client, "unsure", "pay", {"order": "W1"}, status="TIMEOUT")
    do(client, "second", "pay", {"order": "W1"})
    assert flagged(client.backtest(draft(quotas=[ONCE])), "once") == ["second"]


def test_intents_that_a_filter_leaves_out_still_use_up_quotas(client):
    observe(client, "a", call("pay", {"order": "W1"}, 100), agent="other")
    observe(client, "b", call("pay", {"order": "W1"}, 200))
    observe(client, "c", call("pay", {"order": "W1"}, 300), agent="other")
    found = client.backtest(draft(quotas=[ONCE]), agent="bot")
    assert (found.intents, flagged(found, "once")) == (1, ["b"])


def test_it_covers_only_the_agents_that_the_draft_governs(client):
    observe(client, "a", call("pay", {"amount": 900}), agent="other")
    observe(client, "b", call("pay", {"amount": 900}))
    assert client.backtest(draft(agents=["bot"], rules=[NO_MORE])).denied.intents == 1
    client.apply_policy(draft(name="theirs", agents=["other"]))
    found = client.backtest(draft(rules=[NO_MORE]))
    assert (flagged(found, "cap"), found.ungoverned) == (["b"], 1)
    client.apply_policy(draft(name="ours", agents=["bot"]))
    assert client.backtest(draft(rules=[NO_MORE])).intents == 2


def test_a_record_with_a_hole_is_refused_by_name(client, folder):
    do(client, "a", "pay", {})
    with closing(sqlite3.connect(folder / "events.sqlite")) as database, database:
        database.execute("DELETE FROM stored_events WHERE topic = 'step.proposed'")
    for ask in (lambda: client.backtest(draft()), lambda: client.explain("a")):
        with pytest.raises(brainloop.BrainLoopError, match="Events of 'a' are missing"):
            ask()


def test_it_names_the_rejections_and_holds_that_it_would_lift(client):
    client.apply_policy(draft(rules=[NO_MORE, LARGE], quotas=[ONCE]))
    do(client, "over", "pay", {"order": "W1", "amount": 900})
    do(client, "held", "pay", {"order": "W2", "amount": 200})
    for name in ("paid", "again"):
        do(client, name, "pay", {"order": "W3", "amount": 1})
    client.halt("bot")
    do(client, "halted", "look", {})

    assert client.backtest(draft(rules=[NO_MORE, LARGE], quotas=[ONCE])).loosened == []
    found = client.backtest(draft())
    assert [(it.id, it.examples[0].intent_id) for it in found.loosened] == [
        ("cap", "over"),
        ("large", "held"),
        ("once", "again"),
    ]
    assert found.newly_allowed.intents == 3


def test_a_rule_that_cannot_be_evaluated_denies_and_is_listed_apart(client):
    do(client, "a", "pay", {"amount": "ten"})
    found = client.backtest(draft(rules=[NO_MORE]))
    assert [(it.id, it.intents) for it in found.unevaluable] == [("cap", 1)]
    assert (found.denied.intents, found.never_fired) == (1, [])


def test_a_rule_in_shadow_counts_in_no_total_but_a_policy_in_shadow_does(client):
    do(client, "a", "pay", {"amount": 900})
    found = client.backtest(draft(rules=[NO_MORE | {"shadow": True}]))
    assert (found.caught.intents, found.rules[0].intents, found.rules[0].shadow) == (0, 1, True)
    assert client.backtest(draft(shadow=True, rules=[NO_MORE])).denied.intents == 1


def test_a_check_and_a_completion_test_contradict_an_observed_success(client):
    observe(client, "short", call("pay", {"amount": 5}, output={"paid": 4}))
    observe(client, "idle", call("look", {}))
    policy = draft(pay={"check": "output.paid == params.amount"}, done_when="size(results.pay) > 0")
    found = client.backtest(policy)
    assert (flagged(found, "pay.check"), flagged(found, "ERR_NOT_DONE")) == (["short"], ["idle"])
    assert (found.contradicted.intents, found.denied.intents) == (2, 0)


def test_dropping_a_check_is_a_loosening_but_the_harness_s_own_finding_is_not(client):
    client.apply_policy(draft(pay={"check": "output.ok"}))
    do(client, "checked", "pay", {}, {"ok": False})
    client.open_intent("Pay", id="probed", agent="bot")
    [contract] = client.propose("probed", act("wire", {})).contracts
    client.report("probed", contract.action_id, "SUCCESS", verified=False)
    assert [it.id for it in client.backtest(draft()).loosened] == ["pay.check"]


def test_a_held_step_counts_once_and_its_amendment_is_judged_too(client):
    client.apply_policy(draft(rules=[LARGE]))
    client.approve("a", do(client, "a", "pay", {"amount": 200}).step)
    client.approve("b", do(client, "b", "pay", {"amount": 200}).step, params={"amount": 900})
    found = client.backtest(draft(rules=[LARGE, NO_MORE]))
    assert [(it.id, it.actions) for it in found.rules] == [("large", 3), ("cap", 1)]


def test_erased_intents_are_counted_apart(client):
    client.open_intent("Pay", id="a", agent="bot", subject="li", conversation="c")
    client.propose("a", act("look", {}))
    client.open_intent("Pay", id="b", agent="bot", conversation="c")
    client.propose("b", act("pay", {}))
    do(client, "c", "pay", {})
    client.cancel("a")
    client.erase("li")

    found = client.backtest(draft(rules=[LOOKED]))
    assert (found.intents, found.erased) == (1, 2)  # b rests on the results of a
    report = client.replay()
    assert (report.replayed, report.erased, report.diverged) == (2, 1, 0)
    assert client.explain("a").summary == "Its content is erased, so it cannot be diagnosed."
    with pytest.raises(brainloop.BrainLoopError, match="ERR_ERASED"):
        client.what_if("a", policy=draft())


def test_worker_processes_give_the_same_answer_and_progress_is_told(client, monkeypatch):
    for n in range(12):
        do(client, f"i{n}", "pay", {"order": f"W{n % 5}", "amount": n * 100})
    policy = draft(rules=[NO_MORE], quotas=[ONCE])
    alone = client.backtest(policy), client.replay(policy=policy)
    monkeypatch.setattr(batches, "_INTENTS_A_BATCH", 5)
    monkeypatch.setattr(batches, "_EVENTS_WORTH_A_POOL", 0)
    watch, seen, add = "ab" * 8, [], Totals.add

    def watching(totals, found):
        seen.append(client.progress(watch).done)
        add(totals, found)

    with monkeypatch.context() as patch:
        patch.setattr(Totals, "add", watching)
        shared = client.backtest(policy, progress_id=watch)
    assert (shared, client.replay(policy=policy)) == alone
    assert (seen, client.progress(watch).total) == ([5, 10, 12], 0)
    assert alone[1].diverged == alone[0].denied.intents == 7


def test_the_exit_code_gates_a_change(client, cli, tmp_path):
    do(client, "a", "pay", {"amount": 900})
    client.verdict("a", "right")
    file = tmp_path / "draft.yaml"
    file.write_text(draft(rules=[NO_MORE]).text)
    assert "To accept that: --max-right 1" in cli("backtest", file, code=1).stdout
    assert cli("backtest", file, "--max-right", 1, "--json").json["denied"]["right"] == 1
    file.write_text(draft(agents=["bott"]).text)
    assert "bott" in cli("backtest", file, code=2).stderr
