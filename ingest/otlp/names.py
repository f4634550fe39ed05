"""The one table of attribute names: OTel GenAI, OpenInference, OpenLLMetry, the Vercel AI SDK.

In each row the first name that a span has is taken. `EVENT/NAME` is an attribute of a span's event.
"""

from functools import lru_cache

from brainloop.domain.observed import LABELS, TAG
from brainloop.domain.spans import Kind
from brainloop.domain.values import Object

_TABLE = {
    "kind": """openinference.span.kind gen_ai.operation.name traceloop.span.kind llm.request.type
        ai.operationId langsmith.span.kind langfuse.observation.type""",
    "tool": "gen_ai.tool.name tool.name ai.toolCall.name tool_call.function.name",
    "entity": "traceloop.entity.name",
    "input": """gen_ai.tool.call.arguments ai.toolCall.args ai.toolCall.input tool_arguments
        gcp.vertex.agent.tool_call_args tool_call.function.arguments traceloop.entity.input
        input.value langfuse.observation.input ai.prompt gen_ai.tool.message/content
        tool.parameters""",
    "output": """gen_ai.tool.call.result ai.toolCall.result ai.toolCall.output tool_response
        gcp.vertex.agent.tool_response traceloop.entity.output output.value
        langfuse.observation.output gen_ai.choice/message""",
    "asked": """gen_ai.input.messages ai.prompt.messages gcp.vertex.agent.llm_request
        gen_ai.user.message/content""",
    "said": """gen_ai.output.messages llm.output_messages.0.message.content
        llm.output_messages.0.message.contents.0.message_content.text gen_ai.completion.0.content
        ai.response.text gcp.vertex.agent.llm_response""",
    "calls": "llm.output_messages.0.message.tool_calls.0.tool_call.function.name",
    "model": """gen_ai.response.model llm.model_name ai.response.model gen_ai.request.model
        ai.model.id embedding.model_name langfuse.observation.model.name""",
    "provider": "gen_ai.provider.name llm.provider gen_ai.system llm.system ai.model.provider",
    "input_tokens": """gen_ai.usage.input_tokens gen_ai.usage.prompt_tokens llm.token_count.prompt
        llm.usage.prompt_tokens ai.usage.inputTokens ai.usage.promptTokens ai.usage.tokens
        gen_ai.aggregated_usage.input_tokens""",
    "output_tokens": """gen_ai.usage.output_tokens gen_ai.usage.completion_tokens
        llm.token_count.completion llm.usage.completion_tokens ai.usage.outputTokens
        ai.usage.completionTokens gen_ai.aggregated_usage.output_tokens""",
    "cache_read": """gen_ai.usage.cache_read.input_tokens gen_ai.usage.cache_read_input_tokens
        llm.token_count.prompt_details.cache_read ai.usage.cachedInputTokens
        gen_ai.usage.details.cache_read_tokens""",
    "cache_write": """gen_ai.usage.cache_write.input_tokens gen_ai.usage.cache_creation.input_tokens
        gen_ai.usage.cache_creation_input_tokens gen_ai.usage.cache_write_input_tokens
        llm.token_count.prompt_details.cache_write gen_ai.usage.details.cache_write_tokens""",
    "cost": "llm.cost.total operation.cost gen_ai.usage.cost gen_ai.usage.total_cost",
    "input_cost": "llm.cost.prompt gen_ai.usage.input_cost",
    "output_cost": "llm.cost.completion gen_ai.usage.output_cost",
    "error": "error.type exception/exception.type",
    "deferred": "pydantic_ai.tool.deferral.name",
    "stand_in": "logfire.span_type",
    "agent": "brainloop.agent gen_ai.agent.name agent.name agent_name ai.telemetry.functionId",
    "conversation": """brainloop.conversation gen_ai.conversation.id session.id langfuse.session.id
        gcp.vertex.agent.session_id traceloop.association.properties.session_id
        traceloop.association.properties.thread_id ai.telemetry.metadata.sessionId
        langsmith.metadata.thread_id""",
    "goal": "brainloop.goal",
    "subject": "brainloop.subject",
}
NAMES = {field: tuple(names.split()) for field, names in _TABLE.items()}
_OWN_TAG = f"brainloop.{TAG}"

# By the last part of the value of `kind`, in lower case. Any other is a step around such calls.
KINDS: dict[str, Kind] = {
    **dict.fromkeys(("tool", "execute_tool", "toolcall"), "tool"),
    **dict.fromkeys(("llm", "chat", "completion", "text_completion", "generation"), "model"),
    **dict.fromkeys(("generate_content", "dogenerate", "dostream", "response"), "model"),
    **dict.fromkeys(("embedding", "embeddings", "doembed"), "model"),
}
WRAPPERS = {"agent", "workflow", "invoke_agent", "invoke_workflow", "generatetext", "streamtext"}

Plan = tuple[tuple[str, str], ...]  # pairs of a field and an attribute, the best for a field last


def is_label(field: str) -> bool:
    tag = field.removeprefix(TAG)
    return field in LABELS or (tag != field and 0 < len(tag) <= 256 and tag.isprintable())


class Names:
    """The table, with a user's own names for labels in place of other products'."""

    def __init__(self, mapped: dict[str, str]) -> None:
        own = {field: (it, f"brainloop.{field}") for field, it in mapped.items() if is_label(field)}
        self._table = NAMES | own
        self._plan = lru_cache(1024)(self._plan_for)  # the spans of one emitter look alike

    def find(self, attributes: Object) -> dict[str, str]:
        """For each field, the attribute that holds it."""
        plan = self._plan(tuple(attributes))
        return {field: name for field, name in plan if attributes[name] not in (None, "")}

    def _plan_for(self, names: tuple[str, ...]) -> Plan:
        given = set(names)
        tags = [(it.removeprefix("brainloop."), it) for it in names if it.startswith(_OWN_TAG)]
        known = [(field, it) for field, row in self._table.items() for it in reversed(row)]
        return (*tags, *(pair for pair in known if pair[1] in given))
