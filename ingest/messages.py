"""OpenAI (Chat Completions and Responses), Anthropic and τ²-bench messages in one shape."""

from collections.abc import Callable

from msgspec import Struct

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.payloads import cut_if_large, encode, parse_or_keep
from brainloop.domain.values import Json, Object
from brainloop.ingest.fields import amount

_ROLES = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "agent", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_CUT_SHORT = ("length", "max_tokens", "model_context_window_exceeded", "incomplete", "failed")
_CALL_ITEMS = ("_call", "_call_output")
_NOTE_ITEMS = ("reasoning", "item_reference", "compaction", "mcp_list_tools", "mcp_approval_")


class Call(Struct):
    id: str | None
    name: str
    params: Json


class Result(Struct):
    id: str | None
    name: str | None
    output: Json
    failed: bool


class Message(Struct, kw_only=True):
    role: str
    id: str | None = None
    text: str | None = None
    thinking: str | None = None
    calls: list[Call] = []
    results: list[Result] = []
    time_ns: int | None = None
    model: str | None = None
    usage: Object = {}
    truncated: bool = False


def is_message(value: Json) -> bool:
    if not isinstance(value, dict):
        return False
    inner = value.get("message")
    return "role" in value or (isinstance(inner, dict) and "role" in inner) or _is_item(value)


def read_message(raw: Json, time_of: Callable[[Object], int | None]) -> Message:
    raw = _object(raw, "it")
    if isinstance(raw.get("message"), dict):
        raw = raw | raw["message"]
    message = _from_item(raw) if _is_item(raw) else _from_chat(raw)
    message.time_ns = time_of(raw)
    return message


def label(value: Json) -> str | None:
    return None if value in (None, "") else str(value)


def is_cut_short(holder: Object) -> bool:
    return any(holder.get(key) in _CUT_SHORT for key in ("finish_reason", "stop_reason", "status"))


def usage_of(holder: Object) -> Object:
    """Tokens and cost. Anthropic counts cached input apart, and a cost of 0 means unpriced."""
    cost = amount(holder.get("cost_usd") or holder.get("agent_cost") or holder.get("cost"), "cost")
    spent: Object = {"cost_usd": cost} if cost else {}
    if isinstance(usage := holder.get("usage"), dict):
        cached = ("cache_read_input_tokens", "cache_creation_input_tokens")
        inputs = ("prompt_tokens",) if usage.get("prompt_tokens") else ("input_tokens", *cached)
        outputs = ("completion_tokens" if usage.get("completion_tokens") else "output_tokens",)
        for name, keys in (("input_tokens", inputs), ("output_tokens", outputs)):
            if counts := [it for key in keys if (it := amount(usage.get(key), key)) is not None]:
                spent[name] = round(sum(counts))
    return spent


def result_of(call_id: Json, holder: Object, field: str) -> Result:
    content = holder.get(field)
    if isinstance(content, list) and content and all(_is_text(it) for it in content):
        content = _text(content)
    output = parse_or_keep(content)
    failed = holder.get("is_error", holder.get("error"))
    if failed is None:
        failed = (
            holder.get("status") in ("error", "failed")
            or (isinstance(output, str) and output.startswith("Error"))
            or (isinstance(output, dict) and (output.get("error") or output.get("error_code")))
        )
    return Result(label(call_id), label(holder.get("name")), cut_if_large(output), bool(failed))


def call_of(call_id: Json, holder: Object) -> Call:
    if not isinstance(holder.get("name"), str):
        raise BrainLoopError("ERR_INVALID", "a tool call has no name.")
    keys = ("arguments", "input", "args", "parameters", "action", "queries", "code", "operation")
    params = next((holder[key] for key in keys if key in holder), None)
    return Call(label(call_id), holder["name"], cut_if_large(parse_or_keep(params) or {}))


def _is_item(raw: Object) -> bool:
    """The Responses API lists tool calls and their outputs beside the messages."""
    kind = str(raw.get("type"))
    return "role" not in raw and (kind.endswith(_CALL_ITEMS) or kind.startswith(_NOTE_ITEMS))


def _from_item(raw: Object) -> Message:
    kind, call_id = str(raw["type"]), raw.get("call_id") or raw.get("id")
    if kind.endswith("_call_output"):
        return Message(role="tool", results=[result_of(call_id, raw, "output")])
    if not kind.endswith("_call"):
        return Message(role="system", thinking=_text(raw.get("summary")))
    call = call_of(call_id, {"name": kind.removesuffix("_call")} | raw)
    hosted = kind != "function_call" and "call_id" not in raw  # so no output item follows
    return Message(
        role="assistant", calls=[call], results=[result_of(call_id, raw, "output")] * hosted
    )


def _from_chat(raw: Object) -> Message:
    role = _ROLES.get(str(raw.get("role")).strip().lower())
    if role is None:
        known = "user, assistant, tool or system"
        raise BrainLoopError("ERR_INVALID", f"its role is {raw.get('role')!r:.40}, not {known}.")
    if role == "tool":
        answers = _objects(raw, "tool_messages") or [raw]
        results = [
            result_of(it.get("tool_call_id") or it.get("id"), it, "content") for it in answers
        ]
        return Message(role=role, results=results)
    if role == "user" and raw.keys().isdisjoint(("content", "text", "tool_calls")):
        raise BrainLoopError("ERR_INVALID", "it has no `content`.")
    content = raw.get("content", raw.get("text"))
    message = Message(role=role, text=_text(content) or _text(raw.get("refusal")))
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, dict):
            _read_block(block, message)
    in_blocks = [call.id for call in message.calls]  # LangChain lists those calls a second time
    for call in _objects(raw, "tool_calls") + _objects(raw, "function_call"):
        if call.get("id") not in in_blocks:
            holder = call.get("function") or call.get("custom") or call
            message.calls.append(call_of(call.get("id"), _object(holder, "a tool call")))
    if role == "assistant":
        message.id, message.model = label(raw.get("id")), label(raw.get("model"))
        message.thinking = message.thinking or _text(raw.get("reasoning_content"))
        message.usage, message.truncated = usage_of(raw), is_cut_short(raw)
    return message


def _read_block(block: Object, message: Message) -> None:
    kind = str(block.get("type") or next(iter(block), ""))
    if kind.endswith("tool_use"):
        message.calls.append(call_of(block.get("id"), block))
    elif kind.endswith("tool_result"):
        message.results.append(result_of(block.get("tool_use_id"), block, "content"))
    elif kind == "thinking":
        message.thinking = _text(block.get("thinking"))
    elif kind.startswith(("tool", "function")):  # skipping it would hide an action
        raise BrainLoopError("ERR_INVALID", f"{kind[:40]!r} is not an OpenAI or Anthropic block.")


def _object(value: Json, what: str) -> Object:
    if not isinstance(value, dict):
        raise BrainLoopError("ERR_INVALID", f"{what} is {str(value)[:40]!r}, not an object.")
    return value


def _objects(holder: Object, key: str) -> list[Object]:
    value = parse_or_keep(holder.get(key)) or []
    return [_object(it, f"one of {key}") for it in (value if isinstance(value, list) else [value])]


def _is_text(block: Json) -> bool:
    return isinstance(block, dict) and isinstance(block.get("text"), str)


def _text(content: Json) -> str | None:
    if content is None or isinstance(content, str):
        return content
    if not isinstance(content, list):
        return encode(content).decode()
    parts = (
        it if isinstance(it, str) else it["text"] if _is_text(it) else _mention(it)
        for it in content
    )
    return "\n".join(filter(None, parts)) or None


def _mention(block: Json) -> str | None:
    kind = str(block.get("type")) if isinstance(block, dict) else ""
    if kind == "refusal":
        return _text(block.get("refusal"))
    return f"[{kind}]" if any(it in kind for it in ("image", "audio", "document", "file")) else None
