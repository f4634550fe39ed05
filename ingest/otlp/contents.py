"""A tool's parameters and result, and what was said, out of the wrappers that emitters put on."""

import ast
import re
from collections.abc import Iterator
from itertools import count

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.payloads import encode, parse, parse_or_keep
from brainloop.domain.values import Json, Object

_LONGEST_LITERAL = 100_000
_NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_FLATTENED_ROLE = re.compile(r"((?:llm\.input_messages\.\d+\.message|gen_ai\.prompt\.\d+))\.role")
_ASKED_UNDER = ("messages", "contents", "input", "inputs", "prompt", "question", "query", "task")
_TEXT_UNDER = ("content", "text", "parts", "kwargs", "data")


def params_of(given: Json) -> Json:
    value = _structured(given)
    if not isinstance(value, dict):
        return value
    if value.keys() == {"args", "kwargs"} and not value["args"]:  # OpenLLMetry's decorators
        return value["kwargs"]
    if "input_str" in value and "kwargs" in value:  # OpenLLMetry on LangChain
        return value.get("inputs") or _structured(value["input_str"])
    if "tool_string" in value and isinstance(value.get("calling"), str):  # CrewAI
        return _structured(value["calling"].partition(" arguments=")[2]) or value
    return value


def result_of(given: Json) -> tuple[Json, bool]:
    """The output, and whether it says that the call failed."""
    value = parse_or_keep(given)
    if not isinstance(value, dict):
        return value, False
    held = value["output"] if value.keys() == {"output", "kwargs"} else value
    for it in (held, *map(held.get, ("data", "kwargs"))) if isinstance(held, dict) else ():
        if isinstance(it, dict) and "tool_call_id" in it and "content" in it:  # LangChain's message
            return parse_or_keep(it["content"]), it.get("status") == "error"
    return parse_or_keep(held), value.get("isError") is True  # MCP's flag


def said_in(given: Json) -> str | None:
    wrapped = isinstance(given, str) and (given[:2] == "[{" or '"parts":' in given)
    return _text(parse_or_keep(given) if wrapped else given) or None


def asked_in(given: Json) -> str | None:
    """The last thing that a person said in a list of messages, or a plain input."""
    value = parse_or_keep(given)
    for _ in range(3):
        if isinstance(value, dict):
            value = next((value[key] for key in _ASKED_UNDER if value.get(key)), None)
        elif isinstance(value, list) and value and isinstance(value[-1], list):
            value = value[-1]  # LangChain's batch of prompts
    if not isinstance(value, list):
        return value if isinstance(value, str) else None
    theirs = (it for it in reversed(value) if isinstance(it, dict) and _is_a_persons(it))
    return next(filter(None, map(_text, theirs)), None)


def flattened_questions(attributes: Object) -> Iterator[str]:
    """OpenInference and OpenLLMetry give each part of a message an attribute. The last first."""
    for name in reversed(attributes):
        if attributes[name] == "user" and (match := _FLATTENED_ROLE.fullmatch(name)):
            for part in ("content", "contents.0.message_content.text"):
                if text := said_in(attributes.get(f"{match[1]}.{part}")):
                    yield text


def flattened_calls(attributes: Object) -> Iterator[Object]:
    """The tool calls that a model asked for, from OpenInference's attributes."""
    for number in count():
        call = f"llm.output_messages.0.message.tool_calls.{number}.tool_call.function"
        if (name := attributes.get(f"{call}.name")) is None:
            return
        yield {"name": name, "params": parse_or_keep(attributes.get(f"{call}.arguments"))}


def _is_a_persons(message: Object) -> bool:
    inner = message.get("kwargs")
    role = message.get("role") or (inner if isinstance(inner, dict) else message).get("type")
    return role in ("user", "human") or message.keys() == {"text"}


def _text(value: Json) -> str:
    texts, left = [], [value]
    while left:
        it = left.pop()
        if type(it) is str:
            texts.append(it)
        elif type(it) is list:
            left += it[::-1]
        elif type(it) is dict and it.get("type") not in ("reasoning", "thinking"):
            for key in _TEXT_UNDER:
                if key in it:
                    left.append(it[key])
                    break
    return "\n".join(texts)


def _structured(given: Json) -> Json:
    """JSON text, or a dictionary as Python prints it."""
    value = parse_or_keep(given)
    if isinstance(value, str) and value.startswith("{'") and len(value) < _LONGEST_LITERAL:
        try:
            return parse(encode(ast.literal_eval(value)))
        except (*_NOT_A_LITERAL, BrainLoopError):
            return value
    return value
