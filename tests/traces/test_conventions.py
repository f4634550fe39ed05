"""The attribute names of each emitter, and prices."""

import json
from datetime import UTC, datetime

import pytest
from genai_prices import Usage
from genai_prices.data import providers

from brainloop.domain.prices import list_price
from brainloop.domain.values import to_ns
from brainloop.ingest.otlp import from_json
from brainloop.ingest.otlp.batching import Reader
from tests.traces.otlp import chat, pairs, span, traces

PARAMS, RESULT, ASKED = '{"order": "W1"}', '{"total": 5}', "Refund W1"
MESSAGES = json.dumps([{"role": "system", "content": "Help."}, {"role": "user", "content": ASKED}])
# For each, the attributes of a root, a model's span and a tool's.
EMITTERS = {
    "OTel GenAI": (
        {"gen_ai.operation.name": "invoke_agent", "gen_ai.conversation.id": "s1"},
        {
            "gen_ai.operation.name": "chat",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.usage.input_tokens": 1000,
            "gen_ai.usage.output_tokens": 100,
            "gen_ai.input.messages": [
                {"role": "user", "parts": [{"type": "text", "content": ASKED}]}
            ],
        },
        {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": "look",
            "gen_ai.tool.call.arguments": {"order": "W1"},
            "gen_ai.tool.call.result": RESULT,
        },
    ),
    "OpenInference": (
        {"openinference.span.kind": "AGENT", "session.id": "s1"},
        {
            "openinference.span.kind": "LLM",
            "llm.model_name": "gpt-4o",
            "llm.token_count.prompt": 1000,
            "llm.token_count.completion": 100,
            "llm.input_messages.0.message.role": "user",
            "llm.input_messages.0.message.content": ASKED,
        },
        {
            "openinference.span.kind": "TOOL",
            "tool.name": "look",
            "tool.parameters": '{"type": "object"}',
            "input.value": "{'order': 'W1'}",
            "output.value": RESULT,
        },
    ),
    "OpenLLMetry": (
        {"traceloop.span.kind": "workflow", "traceloop.association.properties.session_id": "s1"},
        {
            "llm.request.type": "chat",
            "gen_ai.system": "Langchain",
            "gen_ai.response.model": "gpt-4o",
            "gen_ai.usage.prompt_tokens": 1000,
            "gen_ai.usage.completion_tokens": 100,
            "gen_ai.prompt.0.role": "user",
            "gen_ai.prompt.0.content": ASKED,
        },
        {
            "traceloop.span.kind": "tool",
            "traceloop.entity.name": "look",
            "traceloop.entity.input": f'{{"args": [], "kwargs": {PARAMS}}}',
            "traceloop.entity.output": RESULT,
        },
    ),
    "Vercel AI SDK": (
        {"ai.operationId": "ai.generateText", "ai.telemetry.metadata.sessionId": "s1"},
        {
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.model.provider": "openai.chat",
            "ai.model.id": "gpt-4o",
            "ai.usage.promptTokens": 1000,
            "ai.usage.completionTokens": "100",
            "ai.prompt.messages": MESSAGES,
        },
        {
            "ai.operationId": "ai.toolCall",
            "ai.toolCall.name": "look",
            "ai.toolCall.args": PARAMS,
            "ai.toolCall.result": RESULT,
        },
    ),
}


def read(*spans):
    [piece] = Reader({}, {}).read(from_json.traces(json.loads(json.dumps(traces(*spans))))).pieces
    return piece.spans.whole(), {name: claim[-1] for name, claim in piece.spans.labels.items()}


@pytest.mark.parametrize("emitter", EMITTERS)
def test_each_emitter_tells_the_same_run(emitter):
    root, *children = EMITTERS[emitter]
    (run, model, call), labels = read(
        span(1, None, root), *(span(n, 1, it) for n, it in enumerate(children, 2))
    )

    assert labels == {"conversation": "s1", "goal": ASKED}
    assert (run.kind, model.kind, call.kind) == ("run", "model", "tool")
    assert (model.model, model.input_tokens, model.output_tokens) == ("gpt-4o", 1000, 100)
    assert model.cost_usd == pytest.approx(1000 * 2.5e-6 + 100 * 10e-6)
    assert (call.name, call.params, call.output) == ("look", {"order": "W1"}, {"total": 5})


def test_a_failed_call_has_its_exception_and_a_deferred_one_has_not_run():
    named = {"gen_ai.tool.name": "pay"}
    raised = {"name": "exception", "attributes": pairs({"exception.type": "TimeoutError"})}
    failed = span(
        2, 1, named, events=[raised], status={"code": "STATUS_CODE_ERROR", "message": "Slow."}
    )
    (first, second), _ = read(
        failed, span(3, 1, named | {"pydantic_ai.tool.deferral.name": "ApprovalRequired"})
    )

    assert (first.failed, first.error_code, first.text) == (True, "TimeoutError", "Slow.")
    assert (second.failed, second.unanswered) == (False, True)


@pytest.mark.parametrize(
    ("attributes", "cost"),
    [
        ({"gen_ai.request.model": "gpt-4o", "llm.cost.total": 0.25}, 0.25),
        ({"gen_ai.request.model": "gpt-4o", "gen_ai.usage.cache_read.input_tokens": 400}, 0.002),
        ({"gen_ai.request.model": "openai/gpt-4o", "operation.cost": 0.0}, 0.0025),
        ({"gen_ai.request.model": "our-own-model"}, None),
        ({"gen_ai.request.model": "deepseek-chat", "gen_ai.provider.name": "ollama"}, None),
    ],
)
def test_cost_is_the_spans_own_else_the_list_price_else_unknown(attributes, cost):
    [call], _ = read(chat(2, 1000, attributes))

    assert call.cost_usd == pytest.approx(cost)


@pytest.mark.parametrize("tokens_in", [1000, 900_000])
def test_prices_are_those_of_the_library_for_every_model(tokens_in):
    at, compared = datetime(2026, 11, 3, 17, tzinfo=UTC), 0
    usage = Usage(
        input_tokens=tokens_in, output_tokens=50, cache_read_tokens=300, cache_write_tokens=200
    )
    for provider in providers:
        for model in provider.models:
            ours = list_price(provider.id, model.id, to_ns(at), tokens_in, 50, 300, 200)
            if ours is not None and provider.find_model(model.id.lower()) is model:
                theirs = model.calc_price(usage, provider, genai_request_timestamp=at).total_price
                assert ours == pytest.approx(float(theirs), abs=1e-11), (provider.id, model.id)
                compared += 1
    assert compared > 500
