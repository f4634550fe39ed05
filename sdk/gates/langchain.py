"""The gate for LangChain's agents and LangGraph's `ToolNode`."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from itertools import takewhile
from typing import Annotated, Any, NotRequired
from weakref import WeakValueDictionary

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.types import interrupt

from brainloop.domain.commands import Intent
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object, digest
from brainloop.harness.pace import finish
from brainloop.sdk.gates.calls import Call, Held, Refused, Repeated
from brainloop.sdk.gates.execution import Tool
from brainloop.sdk.gates.framework import FrameworkGate
from brainloop.sdk.gates.gate import Gate
from brainloop.sdk.usage import Usage

_KEY = "brainloop_intent"


class _State(AgentState[Any]):
    brainloop_intent: NotRequired[Annotated[str, PrivateStateAttr]]


class _Events(list[asyncio.Event]):
    """A plain list cannot be referred to weakly."""


_under_way: WeakValueDictionary[str | None, _Events] = WeakValueDictionary()  # by node


class LangChainGate(FrameworkGate, AgentMiddleware[_State, Any, Any]):
    """`create_agent(model, tools, middleware=[LangChainGate()])`. Put it last, so that it rules on
    a call as other middleware has left it. Functions among its fields are given the run's config.
    """

    state_schema = _State

    def tool_node(self, tools: list[Any], **options: Any) -> ToolNode:
        """For a graph of your own. Make `after_agent` its last node, to end the intent."""
        return ToolNode(
            tools,
            wrap_tool_call=self.wrap_tool_call,
            awrap_tool_call=self.awrap_tool_call,
            **options,
        )

    def wait(self, result: Mapping[str, Any], *, seconds: float = math.inf) -> bool:
        """Whether people answered all that a paused run holds. Then `invoke(None, config)`."""
        return finish(self._blocking.all_answered(_holds(result), seconds))

    async def wait_async(self, result: Mapping[str, Any], *, seconds: float = math.inf) -> bool:
        return await self._gate.all_answered(_holds(result), seconds)

    def before_agent(self, state: Any, runtime: Any = None) -> Object:
        return {_KEY: finish(self._open(self._blocking, state))}

    async def abefore_agent(self, state: Any, runtime: Any = None) -> Object:
        return {_KEY: await self._open(self._gate, state)}

    def after_agent(self, state: Any, runtime: Any = None) -> None:
        finish(self._finish(self._blocking, state))

    async def aafter_agent(self, state: Any, runtime: Any = None) -> None:
        await self._finish(self._gate, state)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[..., Any]) -> Any:
        response = handler(request)
        finish(self._responded(self._blocking, request.state, response.result))
        return response

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[..., Any]
    ) -> Any:
        response = await handler(request)
        await self._responded(self._gate, request.state, response.result)
        return response

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        self._check_last(handler)

        async def handle(request: ToolCallRequest) -> Any:
            return handler(request)

        return finish(self._call(self._blocking, request, handle))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Callable[..., Any]) -> Any:
        """A pause would leave the node's other calls to be cut off, so it waits for them."""
        self._check_last(handler)
        node = get_config().get("configurable", {}).get("checkpoint_ns")
        siblings, done = _under_way.setdefault(node, _Events()), asyncio.Event()
        siblings.append(done)
        try:
            return await self._call(self._gate, request, handler)
        except GraphInterrupt:
            done.set()
            for sibling in siblings:
                await sibling.wait()
            raise
        finally:
            done.set()

    def _check_last(self, handler: Callable[..., Any]) -> None:
        """The last middleware is handed the tool node's own function, and the others a link."""
        if handler.__module__ == create_agent.__module__ and not self._shadow:
            message = (
                "Put LangChainGate last among the middleware: one that follows it could change or "
                "repeat a call after its ruling."
            )
            raise BrainLoopError("ERR_INVALID", message)

    async def _open(self, gate: Gate, state: Any) -> str:
        intent = self._intent_of(state, named=False)
        if _field(state, _KEY) not in (None, "", intent.id):  # the last turn raised, or was left
            await gate.finish(_field(state, _KEY), failed=True)
        await gate.open(intent)
        return intent.id

    async def _current(self, gate: Gate, state: Any) -> str:
        if intent_id := _field(state, _KEY):
            await gate.link(intent_id)  # a resumed run has a new trace
            return str(intent_id)
        intent = self._intent_of(state, named=True)
        await gate.open(intent)
        await self._spend(gate, intent.id, _newest_answers(state))  # its model is out of our sight
        return intent.id

    async def _spend(self, gate: Gate, intent_id: str, messages: list[Any]) -> None:
        """A message that has an id is counted once, however often it is seen."""
        for it in messages:
            if isinstance(it, AIMessage):
                call = self._model_call(_usage(it), it.id and f"model-{digest(it.id)[:24]}")
                await gate.spend(intent_id, call, final=not it.tool_calls)

    def _intent_of(self, state: Any, *, named: bool) -> Intent:
        """A graph that keeps no id for us has one intent for each message from a person."""
        config = get_config()
        thread = config.get("configurable", {}).get("thread_id")
        asked = next((it for it in _messages(state)[::-1] if isinstance(it, HumanMessage)), None)
        name = digest((str(thread), asked.id))[:24] if asked and asked.id else None
        if named and not name and "id" not in self._fields:
            message = "The graph's state has no human message with an id: give the gate an `id`."
            raise BrainLoopError("ERR_INVALID", message)
        return self._intent(
            config, asked.text if asked else None, id=named and name, conversation=thread
        )

    async def _responded(self, gate: Gate, state: Any, messages: list[Any]) -> None:
        await self._spend(gate, _field(state, _KEY) or await self._current(gate, state), messages)

    async def _finish(self, gate: Gate, state: Any) -> None:
        await gate.finish(_field(state, _KEY) or await self._current(gate, state))

    async def _call(
        self, gate: Gate, request: ToolCallRequest, handler: Callable[..., Awaitable[Any]]
    ) -> Any:
        made, intent_id = request.tool_call, await self._current(gate, request.state)
        # Some models give every turn's call the same id.
        uses = [getattr(it, "tool_call_id", "") for it in _messages(request.state)].count(
            made["id"]
        )
        call = Call(f"{made['id']}/{uses}", made["name"], made["args"])

        async def invoke(params: Object) -> Any:
            return await handler(request.override(tool_call={**made, "args": params}))

        names = {"tool_call_id": made["id"], "name": made["name"]}
        while True:
            try:
                return await gate.call(intent_id, call, Tool(invoke, _read, (GraphInterrupt,)))
            except Held as held:
                interrupt({"brainloop": held.details})  # no value it is resumed with is an approval
            except Refused as refusal:
                return ToolMessage(str(refusal), status="error", **names)
            except Repeated as earlier:
                return ToolMessage(str(earlier), **names)


def _read(result: Any) -> tuple[Json, str | None]:
    """A tool gives a message, or a Command whose update holds one, or a list of these."""
    parts = result if isinstance(result, list) else [result]
    given = [it for part in parts for it in (part, *_messages(getattr(part, "update", None)))]
    message = next((it for it in given if isinstance(it, ToolMessage)), None)
    if message is None:
        return None, None
    text = str(message.text)
    return text or message.content, text if message.status == "error" else None


def _usage(message: AIMessage) -> Usage:
    about, counts = message.response_metadata, message.usage_metadata
    model = about.get("model_name") or about.get("model")
    if counts is None:
        return Usage(model)
    cache = counts.get("input_token_details", {})
    return Usage(
        model,
        counts["input_tokens"],
        counts["output_tokens"],
        cache.get("cache_read") or 0,
        cache.get("cache_creation") or 0,
        about.get("model_provider") or "",
    )


def _newest_answers(state: Any) -> list[AIMessage]:
    """Those since a tool or a person last spoke."""
    return list(takewhile(lambda it: isinstance(it, AIMessage), _messages(state)[::-1]))[::-1]


def _field(state: Any, name: str) -> Any:
    return state.get(name) if isinstance(state, Mapping) else getattr(state, name, None)


def _messages(state: Any) -> list[Any]:
    return state if isinstance(state, list) else list(_field(state, "messages") or ())


def _holds(result: Mapping[str, Any]) -> list[Object]:
    values = [it.value for it in result.get("__interrupt__", ())]
    return [it["brainloop"] for it in values if isinstance(it, dict) and "brainloop" in it]
