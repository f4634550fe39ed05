"""OpenAI (Chat Completions and Responses), Anthropic and τ²-bench messages in one shape."""

from collections.abc import Iterator

from msgspec import Struct

from brainloop.domain import payloads
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object
from brainloop.ingest.fields import first

_ROLES = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "agent", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}
_TOKEN_LIMIT = ("length", "max_tokens")


class Call(Struct):
    id: Json
    name: str
    params: Json


class Result(Struct):
    id: Json
    name: Json
    output: Json
    failed: bool


class Message(Struct, kw_only=True):
    role: str
    text: str | None = None
    thinking: str | None = None
    calls: list[Call] = []
    results: list[Result] = []
    time: Json = None
    model: str | None = None
    usage: Object = {}
    truncated: bool = False


def read_message(raw: Json) -> Message:
    if not isinstance(raw, dict):
        raise BrainLoopError("ERR_INVALID", f"it is {str(raw)[:40]!r}, not an object")
    if isinstance(raw.get("message"), dict):
        raw = raw | raw["message"]
    message = _from_item(raw) or _from_chat(raw)
    message.time = raw.get("timestamp") or raw.get("created_at") or raw.get("time")
    return message


def usage_of(holder: Object) -> Object:
    """Tokens and cost. Anthropic counts cached input apart, and a cost of 0 means unpriced."""
    usage = holder.get("usage")
    spent: Object = {"cost_usd": first(holder, ("cost_usd", "agent_cost", "cost")) or None}
    if isinstance(usage, dict):
        fresh = usage.get("input_tokens")
        cached = (usage.get(f"cache_{it}_input_tokens") or 0 for it in ("read", "creation"))
        given = usage.get("prompt_tokens")
        spent["input_tokens"] = (
            fresh + sum(cached) if given is None and fresh is not None else given
        )
        spent["output_tokens"] = first(usage, ("completion_tokens", "output_tokens"))
    return {name: value for name, value in spent.items() if value is not None}


def _from_item(raw: Object) -> Message | None:
    match raw.get("type"):
        case "function_call" if "role" not in raw:
            return Message(role="assistant", calls=[_call(raw.get("call_id"), raw, "arguments")])
        case "function_call_output":
            return Message(role="tool", results=[_result(raw.get("call_id"), raw, "output")])
        case "reasoning" if "role" not in raw:
            return Message(role="system", thinking=_text(raw.get("summary")))
    return None


def _from_chat(raw: Object) -> Message:
    role = _ROLES.get(str(raw.get("role")).strip().lower())
    if role is None:
        raise BrainLoopError("ERR_INVALID", f"its role is {raw.get('role')!r}")
    if role == "tool":
        return Message(role=role, results=list(_tool_results(raw)))
    content = raw.get("content")
    blocks = [it for it in content if isinstance(it, dict)] if isinstance(content, list) else []
    message = Message(role=role, text=_text(content) or raw.get("refusal"))
    for block in blocks:
        kind = str(block.get("type"))
        if kind.endswith("tool_use"):
            message.calls.append(_call(block.get("id"), block, "input"))
        elif kind.endswith("tool_result"):
            message.results.append(_result(block.get("tool_use_id"), block, "content"))
        elif kind == "thinking":
            message.thinking = block.get("thinking")
    for call in [*(raw.get("tool_calls") or ()), *filter(None, [raw.get("function_call")])]:
        message.calls.append(_call(call.get("id"), call.get("function") or call, "arguments"))
    if role == "assistant":
        message.model, message.usage = raw.get("model"), usage_of(raw)
        message.truncated = (raw.get("finish_reason") or raw.get("stop_reason")) in _TOKEN_LIMIT
    return message


def _tool_results(raw: Object) -> Iterator[Result]:
    for it in raw.get("tool_messages") or [raw]:
        yield _result(it.get("tool_call_id") or it.get("id"), it, "content")


def _call(call_id: Json, holder: Object, params: str) -> Call:
    if not isinstance(holder.get("name"), str):
        raise BrainLoopError("ERR_INVALID", "a tool call has no name")
    return Call(
        call_id,
        holder["name"],
        payloads.parse_or_keep(holder.get(params, holder.get("args"))) or {},
    )


def _result(call_id: Json, holder: Object, field: str) -> Result:
    content = holder.get(field)
    if isinstance(content, list) and content and all(_is_text(it) for it in content):
        content = _text(content)
    flag = holder.get("is_error", holder.get("error"))
    says_so = isinstance(content, str) and content.startswith("Error")
    failed = bool(flag) if flag is not None else says_so or holder.get("status") == "error"
    return Result(call_id, holder.get("name"), payloads.parse_or_keep(content), failed)


def _is_text(block: Json) -> bool:
    return isinstance(block, dict) and str(block.get("type")).endswith("text") and "text" in block


def _text(content: Json) -> str | None:
    if not isinstance(content, list):
        return (
            content
            if content is None or isinstance(content, str)
            else payloads.encode(content).decode()
        )
    parts = (
        it if isinstance(it, str) else it["text"] if _is_text(it) else _mention(it)
        for it in content
    )
    return "\n".join(filter(None, parts)) or None


def _mention(block: Json) -> str | None:
    kind = str(block.get("type")) if isinstance(block, dict) else ""
    return f"[{kind}]" if any(it in kind for it in ("image", "audio", "document", "file")) else None
