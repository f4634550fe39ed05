"""OTLP requests of agent traces. A span has about 1 KB, most of it text that is never repeated."""

import json
import random
import time
from itertools import accumulate
from string import ascii_lowercase

from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData

PER_REQUEST = 500
TOOLS = [f"tool_{number}" for number in range(20)]

_random = random.Random(1)
# Words as frequent as those of a language, so that the text compresses about as prose does.
_WORDS = ["".join(_random.choices(ascii_lowercase, k=_random.randint(2, 9))) for _ in range(20_000)]
_WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))


def requests(spans: int, per_trace: int = 10) -> list[bytes]:
    """As an exporter sends them: each trace's root comes after its children."""
    bodies = []
    for start in range(0, spans, PER_REQUEST):
        data = TracesData()
        batch = data.resource_spans.add()
        batch.resource.attributes.add(key="service.name").value.string_value = "support"
        listed = batch.scope_spans.add().spans
        for number in range(start, min(start + PER_REQUEST, spans)):
            if (place := number % per_trace) == 0:
                trace_id, root_id, start_ns = (
                    _random.randbytes(16),
                    _random.randbytes(8),
                    time.time_ns(),
                )
            span = listed.add(trace_id=trace_id, start_time_unix_nano=start_ns + place * 10**6)
            span.end_time_unix_nano = span.start_time_unix_nano + _random.randrange(10**6)
            if place == per_trace - 1:
                span.span_id, span.start_time_unix_nano = root_id, start_ns
                _fill(span, "invoke_agent", "support", _of_agent())
            else:
                span.span_id, span.parent_span_id = _random.randbytes(8), root_id
                tool = _random.choice(TOOLS)
                parts = (
                    ("execute_tool", tool, _of_tool(tool))
                    if place % 2
                    else ("chat", "gpt-4o", _of_model())
                )
                _fill(span, *parts)
        bodies.append(data.SerializeToString())
    return bodies


def actions_in(spans: int, per_trace: int) -> int:
    return spans // per_trace * ((per_trace - 1) // 2)


def _fill(span: Span, operation: str, name: str, attributes: dict[str, str | int]) -> None:
    span.name = f"{operation} {name}"
    for key, value in {"gen_ai.operation.name": operation, **attributes}.items():
        field = "int_value" if isinstance(value, int) else "string_value"
        setattr(span.attributes.add(key=key).value, field, value)


def _text(characters: int) -> str:
    return " ".join(_random.choices(_WORDS, cum_weights=_WEIGHTS, k=characters // 4))[:characters]


def _messages(asked: int, answered: int) -> dict[str, str | int]:
    def message(role: str, characters: int) -> str:
        return json.dumps(
            [{"role": role, "parts": [{"type": "text", "content": _text(characters)}]}]
        )

    return {
        "gen_ai.input.messages": message("user", asked),
        "gen_ai.output.messages": message("assistant", answered),
    }


def _of_agent() -> dict[str, str | int]:
    return {"gen_ai.agent.name": "support", **_messages(400, 260)}


def _of_model() -> dict[str, str | int]:
    return {
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "gpt-4o",
        "gen_ai.usage.input_tokens": _random.randint(200, 9000),
        "gen_ai.usage.output_tokens": _random.randint(10, 500),
        **_messages(370, 200),
    }


def _of_tool(name: str) -> dict[str, str | int]:
    order = f"W{_random.randrange(10**6)}"
    return {
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": f"call_{_random.randbytes(10).hex()}",
        "gen_ai.tool.call.arguments": json.dumps({"order": order, "note": _text(150)}),
        "gen_ai.tool.call.result": json.dumps(
            {"order": order, "status": "open", "log": _text(500)}
        ),
    }
