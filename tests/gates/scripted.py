"""The same scripted agent in each real framework. A script is a list of turns of tool calls.

`start` and `resume` say whether the run is paused. Each resume goes through a new gate and a new
agent, from saved state, as another process would. `told` is what the model heard from its tools.
"""

import asyncio
import json

GOAL = "Refund my order"
MODEL = "gpt-4o"  # at list price, each turn costs $0.000045
USAGE = {"input_tokens": 10, "output_tokens": 2}
LOOK = [("look_up_order", {"order": "W1"})]


def refund(amount, order="W1"):
    return ("refund", {"order": order, "amount": amount})


class Scripted:
    def __init__(self, client, tools, script, **options):
        self.client, self.tools, self.told = client, tools, []
        self.options = {"agent": "shop", "id": "i1"} | options
        self.options = {name: it for name, it in self.options.items() if it is not None}
        self.turns = [
            [(f"call_{n}_{m}", *call) for m, call in enumerate(turn)]
            for n, turn in enumerate(script)
        ]

    def next_turn(self, told):
        self.told = told
        return self.turns.pop(0) if self.turns else []


class LangChain(Scripted):
    def model(self):
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult

        script = self

        class Model(BaseChatModel):
            _llm_type = property(lambda _: "scripted")

            def bind_tools(self, tools, **_):
                return self

            def _generate(self, messages, *_, **__):
                turn = script.next_turn([it.text for it in messages if it.type == "tool"])
                calls = [{"id": id, "name": name, "args": args} for id, name, args in turn]
                usage = USAGE | {"total_tokens": 12}
                said = AIMessage("" if turn else "Done.", tool_calls=calls, usage_metadata=usage)
                said.response_metadata["model_name"] = MODEL
                return ChatResult(generations=[ChatGeneration(message=said)])

        return Model()

    def build(self):
        from langchain.agents import create_agent

        middleware = [self.gate] if self.gate else []
        return create_agent(
            self.model(), self.tools, middleware=middleware, checkpointer=self.saver
        )

    def start(self):
        from langgraph.checkpoint.memory import InMemorySaver

        self.saver = InMemorySaver()
        return self.run({"messages": [("user", GOAL)]})

    def resume(self, seconds=60):
        self.gate.wait(self.result, seconds=seconds)
        return self.run(None)

    def run(self, given):
        from brainloop.sdk.gates.langchain import LangChainGate

        self.gate = self.client and LangChainGate(self.client, **self.options)
        self.result = self.invoke(self.build(), given, {"configurable": {"thread_id": "t1"}})
        return "__interrupt__" in self.result

    def invoke(self, graph, given, config):
        return graph.invoke(given, config)


class LangGraph(LangChain):
    """A graph of one's own, run async, whose one node makes all the calls of a turn."""

    def build(self):
        from langgraph.graph import START, MessagesState, StateGraph

        model, graph = self.model(), StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", self.gate.tool_node(self.tools))
        graph.add_node("done", self.gate.after_agent)
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges(
            "model", lambda state: "tools" if state["messages"][-1].tool_calls else "done"
        )
        return graph.compile(self.saver)

    def invoke(self, graph, given, config):
        return asyncio.run(graph.ainvoke(given, config))


class OpenAIAgents(Scripted):
    traced = False

    def model(self):
        from agents import Usage
        from agents.testing import ScriptedModel, assistant_message, function_call
        from agents.tracing import generation_span

        script = self

        class Model(ScriptedModel):
            model = MODEL

            async def get_response(self, system_instructions, input, *args, **kwargs):
                outputs = [it for it in input if it.get("type") == "function_call_output"]
                turn = script.next_turn([str(it["output"]) for it in outputs])
                calls = [function_call(name, args, call_id=id) for id, name, args in turn]
                self.enqueue(calls or [assistant_message("Done.")])
                with generation_span(model="scripted", usage=USAGE):
                    said = await super().get_response(system_instructions, input, *args, **kwargs)
                said.usage = Usage(requests=1, **USAGE)
                return said

        return Model()

    def agent(self):
        from agents import Agent, function_tool

        return Agent("shop", model=self.model(), tools=[function_tool(it) for it in self.tools])

    def build(self):
        from brainloop.sdk.gates.openai_agents import OpenAIAgentsGate

        self.gate = self.client and OpenAIAgentsGate(self.client, **self.options)
        return self.gate.guard(self.agent()) if self.gate else self.agent()

    def start(self):
        return asyncio.run(self.run(self.build(), GOAL))

    def resume(self, seconds=60):
        from agents import RunState

        async def again():
            agent = self.build()
            state = await RunState.from_string(agent, self.result.to_state().to_string())
            return await self.run(agent, await self.gate.resume(state, seconds=seconds))

        return asyncio.run(again())

    async def run(self, agent, given):
        from agents import RunConfig, Runner

        config = RunConfig(tracing_disabled=not self.traced)
        self.result = await Runner.run(agent, given, run_config=config)
        return bool(self.result.interruptions)


class PydanticAI(Scripted):
    def build(self):
        from pydantic_ai import Agent, DeferredToolRequests
        from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
        from pydantic_ai.models.function import FunctionModel
        from pydantic_ai.usage import RequestUsage

        from brainloop.sdk.gates.pydantic_ai import PydanticAIGate

        def model(messages, _):
            parts = [part for it in messages for part in it.parts]
            results = [it.model_response_str() for it in parts if isinstance(it, ToolReturnPart)]
            calls = [ToolCallPart(name, args, id) for id, name, args in self.next_turn(results)]
            usage = RequestUsage(**USAGE)
            return ModelResponse(calls or [TextPart("Done.")], usage=usage)

        self.gate = self.client and PydanticAIGate(self.client, **self.options)
        return Agent(
            FunctionModel(model, model_name=MODEL),
            tools=self.tools,
            output_type=[str, DeferredToolRequests],
            capabilities=[self.gate] if self.gate else [],
        )

    def start(self):
        return asyncio.run(self.run(self.build(), GOAL))

    def resume(self, seconds=60):
        from pydantic_ai.messages import ModelMessagesTypeAdapter

        async def again():
            saved = json.loads(self.result.all_messages_json())
            agent, history = self.build(), ModelMessagesTypeAdapter.validate_python(saved)
            answers = await self.gate.resume(self.result, seconds=seconds)
            return await self.run(agent, message_history=history, deferred_tool_results=answers)

        return asyncio.run(again())

    async def run(self, agent, *prompt, **options):
        self.result = await agent.run(*prompt, **options)
        return not isinstance(self.result.output, str)
