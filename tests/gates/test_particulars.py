"""Where one framework has a way of its own to run a tool, or to run it again."""

import asyncio
import sys
import threading
from contextlib import suppress

import pytest
from pydantic import BaseModel

import brainloop
from brainloop import BrainLoopError
from tests.gates import shop as program
from tests.gates.scripted import LOOK, MODEL, LangChain, LangGraph, OpenAIAgents, PydanticAI, refund
from tests.support import Clock, eventually


def test_a_call_cut_off_by_a_crash_is_not_made_again(client, shop, monkeypatch):
    def crash(*_):
        raise SystemExit

    agent = LangChain(client, shop.tools, [LOOK, [refund(200)]])
    agent.start()
    client.approve("i1", client.intent("i1").waiting[0].step)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr("brainloop.harness.executor._report", crash)
        agent.resume()
    agent.resume()
    assert (shop.paid, "may have had its effect" in agent.told[-1]) == ([("W1", 200)], True)


def test_langgraph_s_own_resume_is_no_approval(client, shop):
    from langgraph.types import Command

    agent = LangChain(client, shop.tools, [LOOK, [refund(200)]])
    agent.start()
    assert (agent.run(Command(resume=True)), shop.paid) == (True, [])


def test_a_tool_can_pause_the_run_itself(client, shop):
    from langgraph.types import Command, interrupt

    def look_up_order(order: str):
        """Asks the customer."""
        return {"total": interrupt("How much was it?")}

    agent = LangChain(client, [look_up_order, shop.tools[1]], [LOOK, [refund(7)]])
    assert (agent.start(), agent.run(Command(resume=7)), shop.paid) == (True, False, [("W1", 7)])


@pytest.mark.parametrize("framework", [LangChain, PydanticAI])
def test_a_model_that_reuses_a_call_s_id_makes_a_new_call(client, shop, framework):
    agent = framework(client, shop.tools, [])
    agent.turns = [[("call_0", *LOOK[0])]] * 2
    agent.start()
    assert len(client.intent("i1").results["look_up_order"]) == 2


def test_a_thread_s_turns_are_a_conversation_whose_results_count_for_rules(client, shop):
    agent = LangChain(client, shop.tools, [LOOK, [], [refund(7)]], id=None)
    agent.start()
    agent.run({"messages": [("user", "Yes, please.")]})
    assert shop.paid == [("W1", 7)]


def test_a_tool_never_gets_a_value_that_the_rules_did_not_see(client):
    got = []

    def look_up_order(order: float | None):
        """Finds an order."""
        got.append(order)

    LangChain(client, [look_up_order], [[("look_up_order", {"order": float("nan")})]]).start()
    assert got == [None]


def test_a_blocking_run_refuses_an_async_client(nowhere, shop):
    with pytest.raises(TypeError, match="needs a Client"):
        LangChain(brainloop.AsyncClient(nowhere, "key"), shop.tools, [LOOK]).start()


@pytest.mark.parametrize("option", ["shadwo", "usd_per_million"])
def test_a_misspelt_or_misshapen_option_is_refused(client, shop, option):
    with pytest.raises(BrainLoopError, match=option):
        LangChain(client, shop.tools, [], **{option: (1, 2)}).start()


def test_an_enforcing_gate_takes_no_leave_from_an_intent_in_shadow(client, shop):
    client.open_intent("Watch", id="i1", agent="shop", gated=True, in_shadow=True)
    LangChain(client, shop.tools, [[refund(900)]]).start()
    assert shop.paid == []


class Refund(BaseModel):
    order: str
    amount: float


def test_pydantic_ai_rules_on_a_model_s_fields_and_runs_the_amended_model(client, folder, shop):
    def refund_tool(asked: Refund):
        return shop.tools[1](asked.order, asked.amount)

    refund_tool.__name__ = "refund"
    agent = PydanticAI(
        brainloop.open_async(folder), [shop.tools[0], refund_tool], [LOOK, [refund(200)]]
    )
    assert agent.start()
    client.approve("i1", client.intent("i1").waiting[0].step, params={"amount": 75})
    assert (agent.resume(), shop.paid) == (False, [("W1", 75)])
    asyncio.run(agent.client.close())


@pytest.mark.parametrize("how", ["handoff", "tool"])
def test_an_agent_behind_another_is_gated_within_the_same_intent(client, shop, how):
    class Front(OpenAIAgents):
        def agent(self):
            from agents import Agent, handoff

            behind = super().agent()
            ways = {"handoffs": [handoff(behind)], "tools": [behind.as_tool("ask_shop", "Asks.")]}
            return Agent("front", model=self.model(), **{f"{how}s": ways[f"{how}s"]})

    first = ("transfer_to_shop", {}) if how == "handoff" else ("ask_shop", {"input": "Refund."})
    agent = Front(client, shop.tools, [[first], LOOK, [refund(900)], [refund(200)]], id=None)
    assert (agent.start(), shop.paid) == (True, [])
    [intent_id] = client.core.connection.transport.service.committer.store.intent_ids("default")
    client.approve(intent_id, client.intent(intent_id).waiting[0].step)
    assert (agent.resume(), shop.paid) == (False, [("W1", 200)])
    assert client.intent(intent_id).state == "completed"
    calls = [it["facts"] for it in client.events(intent_id) if it["type"] == "model.called"]
    assert {it["model"] for it in calls} == {MODEL}


def test_a_clone_is_gated_and_a_tool_that_cannot_be_stops_the_run(client, shop):
    from agents import UserError, WebSearchTool

    agent = OpenAIAgents(client, shop.tools, [[refund(900)]])
    asyncio.run(agent.run(agent.build().clone(name="twin"), "Refund."))
    assert shop.paid == []
    with pytest.raises(UserError, match="web_search"):
        asyncio.run(agent.run(agent.build().clone(tools=[WebSearchTool()]), "Search."))


def test_the_tools_of_an_agent_s_mcp_server_are_gated(client, shop):
    from agents.mcp import MCPServerStdio

    script = [LOOK, [refund(900)], [("refund", '{"order": ')], [refund(5, "broken")]]
    agent = OpenAIAgents(client, [], script)

    async def main():
        command = {"command": sys.executable, "args": [program.__file__, str(shop.ledger)]}
        async with MCPServerStdio(command, client_session_timeout_seconds=120) as server:
            guarded = agent.build().clone(mcp_servers=[server])
            assert await agent.run(guarded, "Refund.")  # paused, for the garbled arguments
            assert not await agent.run(guarded, await agent.gate.resume(agent.result))

    asyncio.run(main())
    reports = [it["facts"] for it in client.events("i1") if it["type"] == "action.reported"]
    assert (shop.paid, [it["status"] for it in reports]) == (
        [("broken", 5)],
        ["SUCCESS", "UNKNOWN"],
    )


def test_other_middleware_can_retry_a_read_but_not_a_denied_call_or_a_write(client, shop):
    from langchain.agents import create_agent
    from langchain.agents.middleware import wrap_tool_call

    answers = iter([{}, {"total": 500}])

    def look_up_order(order: str):
        """Fails the first time."""
        return {"total": next(answers)["total"]}

    @wrap_tool_call
    def twice(request, handler):
        with suppress(Exception):
            handler(request)
        return handler(request)

    class Insistent(LangChain):
        def build(self):
            return create_agent(self.model(), self.tools, middleware=[twice, self.gate])

    script = [LOOK, [refund(900)], [refund(5)], [refund(6, "broken")]]
    Insistent(client, [look_up_order, shop.tools[1]], script).start()
    assert shop.paid == [("W1", 5), ("broken", 6)]


def test_a_streamed_pydantic_ai_run_is_ended_too(client, shop):
    from pydantic_ai.models.test import TestModel

    async def main():
        agent = PydanticAI(client, shop.tools[:1], []).build()
        async with agent.run_stream("Look.", model=TestModel()) as stream:
            await stream.get_output()

    asyncio.run(main())
    assert (client.intent("i1").steps, client.intent("i1").cause) == (2, "give_up")


def test_empty_or_garbled_arguments_do_not_leave_an_openai_run_paused(client):
    def look_up_order():
        """Finds the only order."""
        return {"total": 1}

    script = [[("look_up_order", "")], [("look_up_order", '{"order": ')]]
    agent = OpenAIAgents(client, [look_up_order], script)
    assert (agent.start(), agent.resume(), agent.resume()) == (True, True, False)
    assert (agent.told[0], agent.told[1][:8]) == ("{'total': 1}", "Not run:")


def test_a_wait_for_a_person_outlasts_an_outage(client, shop, monkeypatch):
    async def down_once(*_):
        monkeypatch.undo()
        raise BrainLoopError("ERR_UNAVAILABLE", "It is restarting.")

    agent = LangChain(client, shop.tools, [LOOK, [refund(200)]])
    agent.start()
    client.approve("i1", client.intent("i1").waiting[0].step)
    monkeypatch.setattr(client.core.connection.transport, "send", down_once)
    assert (agent.resume(), shop.paid) == (False, [("W1", 200)])


def test_an_agent_that_became_a_tool_after_the_guard_is_gated(client, shop):
    agent = OpenAIAgents(client, shop.tools, [[("ask_shop", {"input": "Go."})], [refund(900)]])
    front = agent.build().clone(tools=[agent.agent().as_tool("ask_shop", "Asks.")])
    asyncio.run(agent.run(front, "Refund."))
    assert shop.paid == []


def test_a_second_gate_does_not_silently_yield_to_the_first(client, shop):
    from agents import Agent, UserError

    watched = OpenAIAgents(client, shop.tools, [], shadow=True).build()
    with pytest.raises(UserError, match="Another gate guards shop"):
        brainloop.OpenAIAgentsGate(client).guard(watched)
    with pytest.raises(UserError, match="only one of them is in shadow"):
        brainloop.OpenAIAgentsGate(client).guard(Agent("front", handoffs=[watched]))


def test_a_denied_call_is_not_resumed_on_an_agent_that_nobody_guarded(client, shop):
    from agents import UserError

    agent = OpenAIAgents(client, shop.tools, [LOOK, [refund(200)]])
    agent.start()
    client.deny("i1", client.intent("i1").waiting[0].step)
    agent.build = agent.agent
    with pytest.raises(UserError, match="shop is not guarded"):
        agent.resume()
    assert shop.paid == []


def test_a_deferred_call_keeps_what_it_took_from_a_quota(client, shop):
    from pydantic_ai.exceptions import CallDeferred

    def in_the_background(order: str, amount: float):
        """Pays money back."""
        shop.tools[1](order, amount)
        raise CallDeferred

    in_the_background.__name__ = "refund"
    for run in ("i1", "i2"):
        PydanticAI(client, [shop.tools[0], in_the_background], [LOOK, [refund(5)]], id=run).start()
    assert shop.paid == [("W1", 5)]


@pytest.mark.parametrize("invoke", [LangChain.invoke, LangGraph.invoke], ids=["sync", "async"])
def test_middleware_after_the_gate_is_refused(client, shop, invoke):
    from langchain.agents import create_agent
    from langchain.agents.middleware import ToolRetryMiddleware

    class Misplaced(LangChain):
        def build(self):
            middleware = [self.gate, ToolRetryMiddleware(initial_delay=0)]
            return create_agent(self.model(), self.tools, middleware=middleware)

    Misplaced.invoke = invoke
    with pytest.raises(BrainLoopError, match="Put LangChainGate last"):
        Misplaced(client, shop.tools, [LOOK, [refund(5, "broken")]]).start()
    assert shop.paid == []


def test_a_thread_s_next_turn_ends_the_one_that_was_left_open(client, shop):
    agent = LangChain(client, shop.tools, [LOOK, [refund(200)]])
    agent.start()
    agent.options["id"] = "i2"
    agent.run({"messages": [("user", "Never mind.")]})
    assert (client.intent("i1").state, list(client.intent("i1").waiting)) == ("failed", [])


def test_a_run_that_falls_silent_is_abandoned(folder, policy, shop):
    clock = Clock()
    with brainloop.open(folder, clock=clock) as client:
        client.apply_policy(policy)
        agent = LangChain(client, shop.tools, [LOOK])
        agent.next_turn = lambda told: sys.exit() if told else agent.turns[0]
        with pytest.raises(SystemExit):
            agent.start()
        clock.advance(7 * 86_400)
        eventually(lambda: client.intent("i1").cause == "abandoned")


def test_a_langchain_tool_can_return_a_list(client):
    from langchain.tools import ToolRuntime
    from langchain_core.messages import ToolMessage

    def look_up_order(order: str, runtime: ToolRuntime):
        """Finds an order."""
        return [ToolMessage('{"total": 9}', tool_call_id=runtime.tool_call_id)]

    LangChain(client, [look_up_order], [LOOK]).start()
    assert client.intent("i1").results["look_up_order"] == [{"total": 9}]


def test_an_openai_tool_with_an_output_schema_can_be_refused(client, shop):
    from agents import function_tool

    agent = OpenAIAgents(client, [], [[refund(900)]])
    tool = function_tool(shop.tools[1], output_type=Refund)
    asyncio.run(agent.run(agent.build().clone(tools=[tool]), "Refund."))
    assert "Returns 4.1" in agent.told[0]


def test_an_openai_tool_s_own_test_is_not_passed_by_a_default(client):
    from agents import function_tool

    async def is_large(_, params, __):
        return params.get("limit", 0) > 10

    @function_tool(needs_approval=is_large, strict_mode=False)
    def look_up_order(order: str, limit: int = 1000):
        """Finds an order."""

    agent = OpenAIAgents(client, [], [LOOK])
    assert asyncio.run(agent.run(agent.build().clone(tools=[look_up_order]), "Look."))


def test_the_result_of_a_late_call_is_recorded_when_it_comes(client, policy):
    policy.write_text("{name: shop, actions: {pay: {effect: write, limits: {timeout_s: 0.05}}}}")
    client.apply_policy(policy)
    go_on = threading.Event()

    def pay():
        """Is slow."""
        return {"paid": go_on.wait(60)}

    LangChain(client, [pay], [[("pay", {})]]).start()
    go_on.set()
    assert eventually(lambda: client.intent("i1").results.get("pay")) == [{"paid": True}]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(("name", "cost_usd"), [("gpt-4o-mini", 0.0000027), (None, None)])
def test_the_model_of_an_openai_run_s_config_is_the_one_priced(
    client, shop, name, cost_usd, streamed
):
    from agents import RunConfig, Runner, Usage
    from agents.testing import ModelStep, ScriptedModel, assistant_message

    usage = Usage(requests=1, input_tokens=10, output_tokens=2)
    other = ScriptedModel([ModelStep(output=[assistant_message("Done.")], usage=usage)])
    other.model = name
    agent = OpenAIAgents(client, shop.tools, []).build()
    config = RunConfig(model=other, tracing_disabled=True)

    async def run():
        if not streamed:
            return await Runner.run(agent, "Hello", run_config=config)
        stream = Runner.run_streamed(agent, "Hello", run_config=config).stream_events()
        return [it async for it in stream]

    asyncio.run(run())
    [call] = [it["facts"] for it in client.events("i1") if it["type"] == "model.called"]
    assert (call.get("model"), call["input_tokens"], call.get("cost_usd")) == (name, 10, cost_usd)


def test_an_async_client_serves_one_event_loop_after_another(server, shop, policy):
    server.client("ana", "admin").apply_policy(policy)
    client = brainloop.AsyncClient(server.url, server.key("shop", "agent"))
    for n in range(2):
        PydanticAI(client, shop.tools, [LOOK, [refund(5, f"W{n}")]], id=f"i{n}").start()
    idle = asyncio.new_event_loop()  # as a framework's `run_sync` leaves one
    idle.run_until_complete(client.open_intent("Wait", id="i2"))
    asyncio.run(asyncio.wait_for(client.open_intent("Wait", id="i3"), 60))
    idle.run_until_complete(client.close())
    idle.close()
    assert shop.paid == [("W0", 5), ("W1", 5)]
