"""The gate for Pydantic AI."""

import math
from copy import copy
from dataclasses import dataclass
from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ApprovalRequired, ToolFailed
from pydantic_ai.messages import ModelMessage, ModelResponse, ToolCallPart
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset
from pydantic_core import to_jsonable_python

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Object
from brainloop.sdk.gates.calls import Call, Held, Refused, Repeated
from brainloop.sdk.gates.execution import Tool
from brainloop.sdk.gates.framework import FrameworkGate
from brainloop.sdk.usage import Usage

_KEY = "brainloop_intent"


class PydanticAIGate(FrameworkGate, AbstractCapability[Any]):
    """`Agent(model, capabilities=[PydanticAIGate()], output_type=[str, DeferredToolRequests])`.

    Functions among its fields are given the `RunContext`.
    """

    _intent_id = ""  # each run has its own copy of the gate

    async def resume(self, result: Any, *, seconds: float = math.inf) -> DeferredToolResults:
        """Waits for people to answer what a paused run holds. Pass it as `deferred_tool_results`.

        It only lets the calls come to the gate again, where the Loop's ruling decides.
        """
        requests: DeferredToolRequests = getattr(result, "output", result)
        ours = {key: it["brainloop"] for key, it in requests.metadata.items() if "brainloop" in it}
        await self._gate.all_answered(list(ours.values()), seconds)
        return requests.build_results(approvals=dict.fromkeys(ours, True))

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # it rules on what the tool will be given

    async def for_run(self, ctx: RunContext[Any]) -> "PydanticAIGate":
        return copy(self)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        paused = _paused_at(ctx.messages)
        if paused and paused.metadata and _KEY in paused.metadata:
            self._intent_id = paused.metadata[_KEY]
            await self._gate.link(self._intent_id)
            return
        parts = [ctx.prompt] if isinstance(ctx.prompt, str) else ctx.prompt or ()
        goal = " ".join(it for it in parts if isinstance(it, str))
        run_id = paused.run_id if paused else ctx.run_id
        intent = self._intent(ctx, goal, id=run_id, conversation=ctx.conversation_id)
        self._intent_id = intent.id
        await self._gate.open(intent)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: Any, response: ModelResponse
    ) -> ModelResponse:
        response.metadata = {**(response.metadata or {}), _KEY: self._intent_id}
        call = self._model_call(_usage(response))
        await self._gate.spend(self._intent_id, call, final=not response.tool_calls)
        return response

    async def after_run(self, ctx: RunContext[Any], *, result: Any) -> Any:
        if not isinstance(result.output, DeferredToolRequests):
            await self._gate.finish(self._intent_id)
        return result

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> Any:
        if self._intent_id and not isinstance(error, BrainLoopError):
            await self._gate.finish(self._intent_id, failed=True)
        raise error

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _Gated(toolset, self)


@dataclass
class _Gated(WrapperToolset[Any]):
    owner: PydanticAIGate

    async def call_tool(
        self, name: str, tool_args: Object, ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        # Some models give every turn's call the same id.
        uses = sum(it.tool_call_id == ctx.tool_call_id for it in _calls(ctx.messages))
        call = Call(f"{ctx.tool_call_id}/{uses}", name, _params(tool_args, tool))

        async def invoke(params: Object) -> Any:
            amended = params != call.params
            args = tool.args_validator.validate_python(params) if amended else tool_args
            return await self.wrapped.call_tool(name, args, ctx, tool)

        # CallDeferred is no pause: the work goes on elsewhere, and the call does not come back.
        run = Tool(invoke, pauses=(ApprovalRequired,))
        try:
            return await self.owner._gate.call(self.owner._intent_id, call, run)
        except Held as held:
            raise ApprovalRequired({"brainloop": held.details}) from None
        except Refused as refusal:
            raise ToolFailed(str(refusal)) from None
        except Repeated as earlier:
            return earlier.output


def _params(args: Object, tool: ToolsetTool[Any]) -> Object:
    """As validated, and shaped as the model sees them: a sole Pydantic model is its fields."""
    params: Object = to_jsonable_python(args)
    shown = tool.tool_def.parameters_json_schema.get("properties")
    match list(params.values()):
        case [dict() as fields] if shown and shown.keys() != params.keys():
            return fields
    return params


def _usage(response: ModelResponse) -> Usage:
    counts = response.usage
    if counts.unmeasured_requests or not counts.total_tokens:
        return Usage(response.model_name)
    return Usage(
        response.model_name,
        counts.input_tokens,
        counts.output_tokens,
        counts.cache_read_tokens,
        counts.cache_write_tokens,
        response.provider_name or "",
        None if counts.cost is None else float(counts.cost),
    )


def _calls(messages: list[ModelMessage]) -> list[ToolCallPart]:
    return [call for it in messages if isinstance(it, ModelResponse) for call in it.tool_calls]


def _paused_at(messages: list[ModelMessage]) -> ModelResponse | None:
    """The last response, if a call in it has no result yet."""
    answered: set[str | None] = set()
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            waiting = {call.tool_call_id for call in message.tool_calls} - answered
            return message if waiting else None
        answered |= {getattr(part, "tool_call_id", None) for part in message.parts}
    return None
