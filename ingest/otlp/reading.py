"""One span of a trace as a `Span`: bounded, masked, and with nothing that it held left out."""

from collections.abc import Container
from typing import Any

from brainloop.domain import limits, payloads
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.prices import list_price
from brainloop.domain.spans import Kind, SpanContent, SpanFacts
from brainloop.domain.values import Json, Object
from brainloop.ingest.labels import NAME_CHARS, name_from
from brainloop.ingest.otlp import contents
from brainloop.ingest.otlp.export import WireSpan
from brainloop.ingest.otlp.names import KINDS, WRAPPERS

NO_SPAN = "0" * 16
_MOST = 10**12
_AMOUNTS = (
    *("input_tokens", "output_tokens", "cache_read", "cache_write"),
    *("cost", "input_cost", "output_cost"),
)
_MERGED = "(merged tools)"  # Google's ADK adds one such span to calls that ran side by side

_Told = tuple[str, Json, Json, Json, bool]  # name, text, params, output, and whether it failed


def problem_with(span: WireSpan) -> str | None:
    if len(span.trace_id) != 32 or not span.trace_id.strip("0"):
        return f"Span {span.name[:60]!r} has no trace id of 16 bytes."
    if len(span.id) != 16 or span.id == NO_SPAN or len(span.parent) not in (0, 16):
        return f"A span of trace {span.trace_id} has no id of 8 bytes, or its parent has none."
    if not (0 <= span.start_ns <= limits.LAST_NS and 0 <= span.end_ns <= limits.LAST_NS):
        return f"The times of span {span.id} do not lie between 1970 and 2200."
    return None


def read_span(
    span: WireSpan, found: dict[str, str], hand_off_tools: Container[str]
) -> tuple[SpanFacts, SpanContent, int]:
    """With its size. `found` names the attributes that are known; some are taken out."""
    attributes, root = span.attributes, span.parent in ("", NO_SPAN)
    role = str(attributes[found["kind"]]).rpartition(".")[2].lower() if "kind" in found else None
    kind = _kind(role, attributes, found) or ("run" if root else "other")
    name, text, params, output, failed = (_call if kind == "tool" else _turn)(span, found)
    spend = _spend(span, found, kind) if kind != "tool" else {}
    if span.message:
        attributes["otel.status_description"] = span.message
        text = text or (span.message if failed else None)
    if span.links:
        attributes["otel.links"] = [
            {"trace_id": it.trace_id, "span_id": it.span_id, **it.attributes} for it in span.links
        ]
    error = attributes.get(found.get("error", "")) if failed else None
    parts, size = _stored([name, spend.pop("model", None), error, text, params, output, attributes])
    name, model, error, text, params, output, attributes = parts
    facts = SpanFacts(
        span.id,
        kind,
        name_from(name) or "(unnamed)",
        parent=None if root else span.parent,
        root=root and kind != "run",
        remote=span.remote and not root,
        wraps=role in WRAPPERS and not root,
        start_ns=span.start_ns or None,
        end_ns=max(span.end_ns, span.start_ns) if span.end_ns else None,  # a clock can be set back
        failed=failed,
        unanswered=kind == "tool" and "deferred" in found and not failed,
        hand_off=kind == "tool" and str(name) in hand_off_tools,
        error_code=name_from(error),
        model=name_from(model),
        **spend,
    )
    if isinstance(text, dict):  # it was cut
        text = payloads.encode(text).decode()
    return facts, SpanContent(text, params, output, attributes), size


def _call(span: WireSpan, found: dict[str, str]) -> _Told:
    attributes, params, output, flagged = span.attributes, None, None, False
    named = attributes.get(found.get("tool") or found.get("entity", ""))
    if "input" in found:
        params = contents.params_of(attributes.pop(found["input"]))
    if "output" in found:
        output, flagged = contents.result_of(attributes.pop(found["output"]))
    name = str(named or span.name.removeprefix("execute_tool "))
    return name, None, params, output, span.failed or flagged


def _turn(span: WireSpan, found: dict[str, str]) -> _Told:
    text = contents.said_in(span.attributes[found["said"]]) if "said" in found else None
    calls = list(contents.flattened_calls(span.attributes)) if "calls" in found else None
    return span.name, text, None, calls, span.failed


def stored_attributes(attributes: Object) -> Object:
    parts, _ = _stored([attributes])
    return dict(parts[0])


def _kind(role: str | None, attributes: Object, found: dict[str, str]) -> Kind | None:
    if "tool" in found and attributes[found["tool"]] == _MERGED:
        return None
    if role:
        return KINDS.get(role)
    if "tool" in found:
        return "tool"
    counts = "input_tokens" in found or "output_tokens" in found
    return "model" if counts and "model" in found else None


def _spend(span: WireSpan, found: dict[str, str], kind: Kind) -> dict[str, Any]:
    if kind != "model" and found.keys().isdisjoint(("input_tokens", "output_tokens", "cost")):
        return {}
    attributes = span.attributes
    tokens_in, tokens_out, read, written, cost, cost_in, cost_out = [
        _number(attributes[found[it]]) if it in found else None for it in _AMOUNTS
    ]
    model = attributes.get(found.get("model", ""))
    cached = int(read or 0), int(written or 0)
    if tokens_in is not None:
        tokens_in = int(tokens_in)
        if tokens_in < sum(cached):  # as Anthropic's own API counts them
            tokens_in = min(tokens_in + sum(cached), _MOST)
    tokens_out = None if tokens_out is None else int(tokens_out)
    cost = cost or min((cost_in or 0) + (cost_out or 0), _MOST) or None
    if cost is None and model and tokens_in:
        provider = str(attributes.get(found.get("provider", ""), ""))[:NAME_CHARS]
        usage = (tokens_in, tokens_out or 0, *cached)
        cost = list_price(provider, str(model)[:NAME_CHARS], span.start_ns, *usage)
    return {
        "model": model,
        "input_tokens": tokens_in,
        "output_tokens": tokens_out,
        "cost_usd": cost and float(cost),
    }


def _number(value: Json) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if 0 <= number <= _MOST else None


def _stored(parts: list[Json]) -> tuple[list[Json], int]:
    """Masked, and then cut. The last part is the attributes."""
    try:
        data = payloads.encode(parts)
    except BrainLoopError:  # too deep even to write down
        data = None
    if data is None or not payloads.is_shallow(data):
        parts = [*map(_shallow, parts[:-1]), {key: _shallow(it) for key, it in parts[-1].items()}]
        data = payloads.encode(parts)
    parts = payloads.masked_value(parts, data)
    if len(data) <= limits.OUTPUT_BYTES:
        return parts, len(data)
    attributes = {key: payloads.cut_if_large(it) for key, it in parts[-1].items()}
    if len(payloads.encode(attributes)) > limits.OUTPUT_BYTES:
        attributes = {
            key: payloads.cut_if_large(it, limits.MIB // 4) for key, it in attributes.items()
        }
    parts = [*map(payloads.cut_if_large, [*parts[:-1], attributes])]
    return parts, len(payloads.encode(parts))


def _shallow(value: Json) -> Json:
    """What nests too deep is kept as text."""
    try:
        data = payloads.encode(value)
    except BrainLoopError as error:
        return error.message
    return value if payloads.is_shallow(data, margin=2) else data.decode()
