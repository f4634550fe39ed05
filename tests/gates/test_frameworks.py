"""What every gate must do, in each real framework."""

import asyncio
import json
import threading
from contextlib import suppress

import pytest

import brainloop
from brainloop import ActionFailed, BrainLoopError, Harness
from brainloop.sdk.gates.framework import FrameworkGate
from tests.gates.scripted import (
    GOAL,
    LOOK,
    MODEL,
    LangChain,
    LangGraph,
    OpenAIAgents,
    PydanticAI,
    refund,
)
from tests.support import eventually


@pytest.fixture(params=[LangChain, LangGraph, OpenAIAgents, PydanticAI])
def scripted(request, client, shop):
    def build(*script, through=client, tools=shop.tools, **options):
        return request.param(through, tools, script, **options)

    return build


def facts(client, kind):
    return [it["facts"] for it in client.events("i1") if it["type"] == kind]


@pytest.fixture
def govern(client, policy):
    """Applies a policy whose `refund` has these fields."""

    def apply(budget=None, **fields):
        actions = {name: {"effect": "write"} for name in ("look_up_order", "charge")}
        actions["refund"] = {"effect": "write", **fields}
        policy.write_text(json.dumps({"name": "shop", "budget": budget or {}, "actions": actions}))
        client.apply_policy(policy)

    return apply


def named(name):
    def rename(function):
        function.__name__, function.__doc__ = name, "A tool."
        return function

    return rename


def waits(client):
    return {it.actions[0].params["order"]: it.step for it in client.intent("i1").waiting}


def test_an_allowed_call_runs_and_is_recorded(scripted, client, shop):
    agent = scripted(LOOK, [refund(50)], subject=lambda _: "cust-7", tags={"line": "a"})
    assert (agent.start(), shop.paid) == (False, [("W1", 50)])

    intent = client.intent("i1")
    assert (intent.state, intent.goal, intent.tags) == ("completed", GOAL, {"line": "a"})
    assert intent.results["refund"] == [{"refunded": 50}]
    assert all(it["inferred"] for it in facts(client, "step.proposed"))
    assert client.events("i1")[0]["content"]["subject"] == "cust-7"


def test_a_denied_call_never_runs_and_the_model_is_told_why(scripted, client, shop):
    agent = scripted(LOOK, [refund(900)])
    assert (agent.start(), shop.paid) == (False, [])
    assert "cannot exceed what was paid" in agent.told[-1]
    assert "Returns 4.1" in agent.told[-1]
    # The model then said "Done.", which the completion test does not believe.
    assert (client.intent("i1").state, facts(client, "step.ruled")[-2]["code"]) == (
        "failed",
        "ERR_NOT_DONE",
    )


def test_a_held_call_pauses_the_run_until_a_person_approves(scripted, client, shop):
    agent = scripted(LOOK, [refund(200)])
    assert (agent.start(), client.intent("i1").state) == (True, "waiting_human")
    assert (agent.resume(0), shop.paid) == (True, [])

    threading.Timer(0.1, client.approve, ("i1", waits(client)["W1"])).start()
    assert (agent.resume(), shop.paid) == (False, [("W1", 200)])
    assert client.intent("i1").state == "completed"
    assert [it["kind"] for it in facts(client, "step.proposed")] == ["act", "act", "finish"]


def test_two_held_calls_each_get_their_own_answer(scripted, client, shop):
    agent = scripted(LOOK, [refund(200), refund(300, "W2"), refund(5, "W3")])
    assert (agent.start(), shop.paid) == (True, [("W3", 5)])

    held = waits(client)
    client.deny("i1", held["W1"], reason="No receipt.")
    client.approve("i1", held["W2"], params={"amount": 75})
    assert (agent.resume(), shop.paid) == (False, [("W2", 75), ("W3", 5)])
    assert sum("No receipt." in it for it in agent.told) == 1
    assert len(facts(client, "action.reported")) == 3


def test_a_run_needs_no_id_to_be_resumed(scripted, client, shop):
    agent = scripted(LOOK, [refund(200)], id=None)
    agent.start()
    [intent_id] = client.core.connection.transport.service.committer.store.intent_ids("default")
    client.approve(intent_id, client.intent(intent_id).waiting[0].step)
    assert (agent.resume(), client.intent(intent_id).state) == (False, "completed")


def test_a_held_call_can_wait_in_place_and_says_so(scripted, client, shop, caplog):
    def approve():
        eventually(lambda: "Intent i1 waits for a person" in caplog.text)
        client.approve("i1", eventually(lambda: waits(client))["W1"])

    threading.Thread(target=approve).start()
    assert not scripted(LOOK, [refund(1, "W0")], [refund(200)], wait=True).start()
    assert shop.paid == [("W0", 1), ("W1", 200)]


def test_a_cancelled_intent_runs_nothing_more(scripted, client, shop):
    agent = scripted(LOOK, [refund(200)], [refund(5)])
    agent.start()
    client.cancel("i1")
    assert (agent.resume(), shop.paid) == (False, [])
    assert all("cancelled" in it for it in agent.told[-2:])


def test_with_the_backend_down_nothing_runs(scripted, nowhere, shop):
    with pytest.raises(BrainLoopError, match="ERR_UNAVAILABLE"):
        scripted([refund(5)], through=brainloop.Client(nowhere, "key")).start()
    assert shop.paid == []


def test_when_the_backend_goes_in_mid_run_the_report_is_kept_and_no_more_runs(
    scripted, client, shop, monkeypatch
):
    async def down(*_):
        raise BrainLoopError("ERR_UNAVAILABLE", "It is down.")

    def look_up_order(order: str):
        """Finds an order."""
        monkeypatch.setattr(client.core.connection.transport, "send", down)
        return {"total": 500}

    with pytest.raises(Exception, match="It is down"):
        scripted(LOOK, [refund(5)], tools=[look_up_order, shop.tools[1]]).start()
    monkeypatch.undo()
    client.ship()
    assert (shop.paid, client.intent("i1").results) == ([], {"look_up_order": [{"total": 500}]})


def test_in_shadow_everything_runs_and_the_record_says_what_would_not_have(scripted, client, shop):
    assert not scripted(LOOK, [refund(900)], shadow=True).start()
    found = [it["rule"] for it in facts(client, "step.ruled")[1]["shadow"]]
    assert (shop.paid, found) == ([("W1", 900)], ["no-more-than-paid", "large-refund"])


def test_in_shadow_an_outage_stops_nothing(scripted, nowhere, shop):
    scripted([refund(5)], through=brainloop.Client(nowhere, "key"), shadow=True).start()
    assert shop.paid == [("W1", 5)]


def test_a_tool_that_raises_is_no_success(scripted, client):
    with suppress(RuntimeError):
        scripted(LOOK, [refund(5, "broken")]).start()
    report = facts(client, "action.reported")[-1]
    assert (report["status"], report["error_code"]) == ("UNKNOWN", "RuntimeError")


def test_a_failure_without_effect_gives_its_quota_back(scripted, client, shop):
    @named("refund")
    def refund_tool(order: str, amount: float):
        if amount == 5:
            raise ActionFailed("The bank is closed.")
        return {"refunded": amount}

    scripted(LOOK, [refund(5)], [refund(6)], tools=[shop.tools[0], refund_tool]).start()
    assert client.intent("i1").results["refund"] == [{"refunded": 6}]


def test_the_model_hears_of_a_result_that_fails_its_check(scripted):
    agent = scripted(LOOK, [refund(5, "short")])
    agent.start()
    assert "ERR_CHECK_FAILED" in agent.told[-1]


@pytest.mark.parametrize("in_async", [False, True])
def test_a_run_that_raises_in_the_gate_s_block_fails_its_intent(scripted, client, in_async):
    agent, gate = scripted(LOOK), FrameworkGate(client)
    agent.next_turn = lambda told: 1 / 0 if told else agent.turns[0]

    def blocking():
        with gate:
            agent.start()

    async def concurrent():
        async with gate:
            await asyncio.to_thread(agent.start)

    with pytest.raises(ZeroDivisionError):
        asyncio.run(concurrent()) if in_async else blocking()
    assert (client.intent("i1").state, client.intent("i1").cause) == ("failed", "give_up")


def test_each_model_call_is_recorded_once_at_its_list_price(scripted, client):
    agent = scripted(LOOK, [refund(200), refund(5, "W2")])
    agent.start()
    client.approve("i1", waits(client)["W1"])
    agent.resume()
    calls = [
        (it["model"], it["input_tokens"], it["cost_usd"]) for it in facts(client, "model.called")
    ]
    assert calls == [(MODEL, 10, 0.000045)] * 3


def test_a_cost_budget_stops_the_calls_of_the_turn_that_passes_it(scripted, govern, shop):
    govern(budget={"cost_usd": 20})
    agent = scripted([refund(1)], [refund(2)], usd_per_million={MODEL: (1e6, 1e6)})
    agent.start()
    assert (shop.paid, "ERR_BUDGET_COST" in agent.told[-1]) == ([("W1", 1)], True)


def test_a_call_that_passes_its_timeout_is_cut_short(scripted, govern, client):
    go_on, released = threading.Event(), []

    @named("refund")
    def hang(order: str, amount: float):
        released.append(go_on.wait(60))

    def hear(told):
        if told:
            go_on.set()
        return type(agent).next_turn(agent, told)

    govern(limits={"timeout_s": 0.05})
    agent = scripted([refund(1)], tools=[hang])
    agent.next_turn = hear
    agent.start()
    assert "did not end within 0.05 s" in agent.told[0]
    assert facts(client, "action.reported")[0]["status"] == "TIMEOUT"
    assert eventually(lambda: released) == [True]


def test_a_write_that_passed_its_timeout_is_not_repeated_and_keeps_its_quota(
    scripted, client, policy
):
    policy.write_text("""
name: shop
actions: {refund: {effect: write, limits: {timeout_s: 0.05}}}
quotas: [{id: twice, action: refund, max_count: 2}]""")
    client.apply_policy(policy)
    go_on = threading.Event()

    @named("refund")
    def hang(order: str, amount: float):
        go_on.wait(60)

    def hear(told):
        if len(told) == 4:
            go_on.set()
        return type(agent).next_turn(agent, told)

    agent = scripted([refund(1)], [refund(1)], [refund(2)], [refund(3)], tools=[hang])
    agent.next_turn = hear
    agent.start()
    codes = [it.get("code") for it in facts(client, "step.ruled")[:4]]
    assert codes == [None, "ERR_ACTION_UNRESOLVED", None, "ERR_QUOTA_EXCEEDED"]


def test_parallel_calls_keep_to_max_concurrency(scripted, govern, client):
    govern(limits={"max_concurrency": 1})
    alone, meeting = [], threading.Barrier(2)

    @named("refund")
    def meet(order: str, amount: float):
        try:
            meeting.wait(0.1)
        except threading.BrokenBarrierError:
            alone.append(amount)

    scripted([refund(1), refund(2)], tools=[meet]).start()
    assert sorted(alone) == [1, 2]


@pytest.mark.parametrize("shadow", [False, True])
def test_a_tool_does_not_run_without_the_isolation_that_it_needs(scripted, govern, shop, shadow):
    govern(isolation="jail")
    agent = scripted([refund(1)], shadow=shadow)
    agent.start()
    assert (bool(shop.paid), "ERR_ISOLATION_UNAVAILABLE" in agent.told[0]) == (shadow, not shadow)


@pytest.mark.parametrize("able", [True, False])
def test_a_cancelled_run_is_undone_or_else_goes_to_a_person(scripted, govern, client, shop, able):
    harness, charged = Harness(), []
    harness.add("charge", lambda amount, **_: charged.append(amount))

    @named("look_up_order")
    def meanwhile(order: str):
        client.cancel("i1")

    govern(undo={"action": "charge"})
    tools = [meanwhile, shop.tools[1]]
    scripted([refund(1)], [refund(2)], LOOK, tools=tools, harness=harness if able else None).start()
    expected = ("cancelled", [2, 1]) if able else ("waiting_human", [])
    assert (client.intent("i1").state, charged) == expected
