"""The gate for the OpenAI Agents SDK."""

import inspect
import json
import math
import traceback
from collections.abc import Collection
from contextvars import ContextVar
from copy import copy
from functools import cache
from typing import Any, TypeVar, cast

from agents import (
    Agent,
    AgentHooks,
    FunctionTool,
    Handoff,
    ModelResponse,
    RunConfig,
    RunContextWrapper,
    RunState,
    Tool,
    ToolApprovalItem,
    ToolGuardrailFunctionOutput,
    ToolOutputGuardrailData,
    UserError,
    tool_output_guardrail,
)
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from agents.tracing import get_current_trace
from agents.util._approvals import evaluate_function_tool_approval

from brainloop.domain import payloads
from brainloop.domain.values import Json, Object
from brainloop.sdk.gates import execution
from brainloop.sdk.gates.calls import Call, Held, Refused, Repeated
from brainloop.sdk.gates.framework import FrameworkGate
from brainloop.sdk.usage import Usage

A = TypeVar("A", bound=Agent[Any])

_KEY = "brainloop_intent"
_outer: ContextVar[str | None] = ContextVar("intent", default=None)  # of a run inside a tool
_failures: ContextVar[list[Exception]] = ContextVar("failures")  # of the tool that is running

_turn: ContextVar[tuple[object, str | None]] = ContextVar("turn")  # its agent, and its model


class OpenAIAgentsGate(FrameworkGate):
    """`OpenAIAgentsGate().guard(agent)`. Functions among its fields are given the run's context."""

    def guard(self, agent: A, *, ungated: Collection[str] = ()) -> A:
        """Gates the agent in place, and every agent that it hands off to or uses as a tool.

        Only function tools can be ruled on. Any other stops the run unless `ungated` names it.
        """
        if isinstance(agent.hooks, _Hooks) and agent.hooks.owner is not self:
            raise UserError(
                f"Another gate guards {agent.name}, and its options would apply. Keep one gate, "
                "and give it functions for what differs between runs, such as the subject."
            )
        self._cover(agent, ungated, set())
        return agent

    def _cover(self, agent: Agent[Any], ungated: Collection[str], seen: set[int]) -> None:
        """An agent that several lead to keeps its first gate, and works in the caller's intent."""
        if not isinstance(agent.hooks, _Hooks):
            agent.__class__ = _guarded(cast(Any, type(agent)))
            agent.hooks = _Hooks(self, agent.hooks or AgentHooks(), ungated)
        elif agent.hooks.owner._shadow != self._shadow:
            raise UserError(f"Two gates lead to {agent.name}, and only one of them is in shadow.")
        seen.add(id(agent))
        for target in map(_target_of, (*agent.handoffs, *agent.tools)):
            if target and id(target) not in seen:
                self._cover(target, ungated, seen)

    async def resume(self, paused: Any, *, seconds: float = math.inf) -> RunState[Any]:
        """Waits for people to answer what a paused result or state holds. Run what it returns.

        It only lets the calls come to the gate again, where the Loop's ruling decides.
        """
        state = cast(RunState[Any], paused if isinstance(paused, RunState) else paused.to_state())
        context: Any = state._context
        intent_id = _intent_id(context)
        for item in state.get_interruptions():
            if not isinstance(item.agent.hooks, _Hooks):  # a denied call would simply run
                raise UserError(
                    f"{item.agent.name} is not guarded: call `guard` once all handoffs are set, "
                    "and before the state is loaded."
                )
            call = _call(item.call_id or "", item.qualified_name or "", item.arguments or "")
            hold = {"intent_id": intent_id, "step": call.decision().id}
            if await self._gate.is_step(**hold):
                if await self._gate.all_answered([hold], seconds):
                    state.approve(item)
            elif await _paused_unasked(item, context):
                state.approve(item)
        return state

    def _gated(self, tool: FunctionTool) -> FunctionTool:
        gate = self._gate

        async def needs_approval(context: Any, params: Object, call_id: str) -> bool:
            # The SDK also pauses a tool whose own test would not see the arguments as validated.
            own = await evaluate_function_tool_approval(tool, context, json.dumps(params), call_id)
            if own.outcome == "require_approval":
                return True
            return await gate.holds(_intent_id(context), Call(call_id, tool.qualified_name, params))

        async def invoke(context: ToolContext[Any], arguments: str) -> Any:
            intent_id, failures = _intent_id(context), list[Exception]()
            call = _call(context.tool_call_id, tool.qualified_name, arguments)

            async def run(params: Object) -> Any:
                ruled = arguments if params is call.params else payloads.encode(params).decode()
                _failures.set(failures)  # each call has a task of its own
                return await _inside(intent_id, _noting(tool), context, ruled)

            try:
                await gate.link(intent_id)  # a resumed run may have a new trace
                return await gate.call(
                    intent_id, call, execution.Tool(run, lambda it: _read(it, failures))
                )
            except (Held, Refused) as instead:
                return _Refusal(instead)
            except Repeated as earlier:
                return str(earlier)

        async def delegate(context: ToolContext[Any], arguments: str) -> Any:
            return await _inside(_intent_id(context), tool, context, arguments)

        gated = copy(tool)
        if _target_of(tool):  # like a handoff, it is no action: its agent's tools are
            gated.on_invoke_tool = delegate
        else:
            gated.on_invoke_tool = invoke
            gated.needs_approval = tool.needs_approval if self._shadow else needs_approval
            if tool.output_json_schema:
                gated.tool_output_guardrails = [_past_schema, *(tool.tool_output_guardrails or ())]
        return gated


class _Refusal(str):
    """What the model is told in place of a tool's output."""


@tool_output_guardrail
def _past_schema(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    """Text that does not fit a tool's output schema fails the run, unless a guardrail gives it."""
    if isinstance(data.output, _Refusal):
        return ToolGuardrailFunctionOutput.reject_content(str(data.output))
    return ToolGuardrailFunctionOutput.allow()


class _Hooks(AgentHooks[Any]):
    """Opens and ends the intent, and passes everything on to the agent's own hooks."""

    def __init__(self, owner: OpenAIAgentsGate, own: Any, ungated: Collection[str]) -> None:
        self.owner, self.own, self.ungated = owner, own, ungated
        for name in ("on_tool_start", "on_tool_end", "on_llm_start"):
            setattr(self, name, getattr(own, name))

    async def on_start(self, context: Any, agent: Any) -> None:
        if not _intent_id(context):
            asked = [it["content"] for it in context.turn_input if it.get("role") == "user"]
            group = getattr(get_current_trace(), "group_id", None)
            intent = self.owner._intent(
                context, _text(asked[-1]) if asked else None, conversation=group
            )
            setattr(context.usage, _KEY, intent.id)
            await self.owner._gate.open(intent)
        await self.own.on_start(context, agent)

    async def on_llm_end(self, context: Any, agent: Any, response: ModelResponse) -> None:
        call = self.owner._model_call(_usage(agent, response))
        final = all(it.type != "function_call" for it in response.output)
        await self.owner._gate.spend(_intent_id(context), call, final=final)
        await self.own.on_llm_end(context, agent, response)

    async def on_handoff(self, context: Any, agent: Any, source: Any) -> None:
        self.owner._cover(agent, self.ungated, set())
        await self.own.on_handoff(context, agent=agent, source=source)

    async def on_end(self, context: Any, agent: Any, output: Any) -> None:
        await self.own.on_end(context, agent, output)
        if not _outer.get():
            await self.owner._gate.finish(_intent_id(context))
            setattr(context.usage, _KEY, None)  # a context can be used for another run

    def tool(self, tool: Tool) -> Tool:
        if isinstance(tool, FunctionTool) and tool.name not in self.ungated:
            if target := _target_of(tool):  # it may have been added since `guard`
                self.owner._cover(target, self.ungated, set())
            return self.owner._gated(tool)
        if tool.name in self.ungated or self.owner._shadow:
            return tool
        raise UserError(
            f"BrainLoop cannot rule on {tool.name}: remove it, or list it in `ungated`."
        )


@cache
def _guarded(kind: Any) -> Any:
    """A class, so that an agent's clones are gated too."""

    async def get_all_tools(self: Any, run_context: RunContextWrapper[Any]) -> list[Tool]:
        if not isinstance(self.hooks, _Hooks):
            raise UserError(f"The hooks of {self.name} were replaced: guard it again after that.")
        if not _outer.get() and (intent_id := _intent_id(run_context)):
            run_context.tool_input = {**(run_context.tool_input or {}), _KEY: intent_id}
        _turn.set((self, _model_of(self)))
        for server in self.mcp_servers:
            if not isinstance(server.custom_data_extractor, _NotingMcpErrors):
                server.custom_data_extractor = _NotingMcpErrors(server.custom_data_extractor)
        return [self.hooks.tool(it) for it in await kind.get_all_tools(self, run_context)]

    already = getattr(kind, "_brainloop", False)
    members = {"get_all_tools": get_all_tools, "_brainloop": True}
    return kind if already else type(kind.__name__, (kind,), members)


def _intent_id(context: Any) -> str:
    """Of a run's context, all hooks share `usage`, and only `tool_input` survives being saved."""
    saved = context.tool_input.get(_KEY) if isinstance(context.tool_input, dict) else None
    return _outer.get() or str(getattr(context.usage, _KEY, saved) or "")


def _target_of(part: Agent[Any] | Handoff[Any, Any] | Tool) -> Agent[Any] | None:
    """The agent behind a handoff or a tool. The SDK has no public way to it."""
    target: object = part
    if isinstance(part, Handoff):
        target = part._agent_ref and part._agent_ref()
    elif isinstance(part, FunctionTool):
        target = part._agent_instance
    return target if isinstance(target, Agent) else None


async def _paused_unasked(item: ToolApprovalItem, context: Any) -> bool:
    """The SDK pauses for empty or garbled arguments without asking the gate, or the tool."""
    offered = [*item.agent.tools, *await item.agent.get_mcp_tools(context)]
    tools = [it for it in offered if isinstance(it, FunctionTool)]
    return any(it.qualified_name == item.qualified_name and not it.needs_approval for it in tools)


def _call(call_id: str, tool: str, arguments: str) -> Call:
    return Call(call_id, tool, payloads.parse_or_keep(arguments.strip() or "{}"))


async def _inside(intent_id: str, tool: FunctionTool, context: Any, arguments: str) -> Any:
    token = _outer.set(intent_id)
    try:
        return await tool.on_invoke_tool(context, arguments)
    finally:
        _outer.reset(token)


def _noting(tool: FunctionTool) -> FunctionTool:
    """The SDK turns a tool's exception into text for the model, which is not a success."""

    async def note(context: Any, error: Exception) -> Any:
        _failures.get().append(error)
        return await maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=error
        )

    return set_function_tool_failure_error_function(copy(tool), note)


class _NotingMcpErrors:
    """A server's `custom_data_extractor`, which is the only hook that is told of `isError`."""

    def __init__(self, own: Any) -> None:
        self._own = own

    def __call__(self, result: Any) -> Any:
        if result.is_error:
            _failures.get([]).append(RuntimeError(str(result.tool_output)))
        return self._own and self._own(result)


def _read(result: Any, failures: list[Exception]) -> tuple[Json, Exception | None]:
    is_text = isinstance(result, dict) and result.keys() == {"type", "text"}  # as from MCP
    return result["text"] if is_text else result, next(iter(failures), None)


def _model_of(agent: Agent[Any]) -> str | None:
    """A run's config can override it. No hook is shown that, so it is read from the SDK's stack."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        in_sdk = frame.f_globals.get("__name__", "").startswith("agents.")
        if in_sdk and isinstance(config := frame.f_locals.get("run_config"), RunConfig):
            model = config.model or agent.model
            name = getattr(model, "model", model)
            return name if isinstance(name, str) else None
    return None


def _usage(agent: Agent[Any], response: ModelResponse) -> Usage:
    """A response does not name its model, and one that is not counted says zero."""
    asking, asked = _turn.get((None, None))
    model, counts = asked if asking is agent else None, response.usage
    if not counts.input_tokens:
        return Usage(model)
    cached = counts.input_tokens_details.cached_tokens
    return Usage(model, counts.input_tokens, counts.output_tokens, cached)


def _text(content: Any) -> str:
    return content if isinstance(content, str) else " ".join(it.get("text", "") for it in content)
