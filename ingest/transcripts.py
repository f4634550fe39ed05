"""What one record of a message log, or of a τ-bench or τ²-bench result, says of its run.

A benchmark's answer key (`info`, `tasks`, `reward_info`) is never kept, only its verdict.
"""

import re
from datetime import UTC, tzinfo
from itertools import pairwise
from typing import Literal

import msgspec
from msgspec import Struct

from brainloop.domain.commands import Source
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.payloads import cut_if_large, parse_or_keep
from brainloop.domain.times import DateOrder, parse_time
from brainloop.domain.values import Json, Object, digest, to_ns
from brainloop.ingest.fields import Fields, Found, at, first
from brainloop.ingest.labels import HAND_OFF_TOOLS
from brainloop.ingest.messages import (
    Message,
    call_of,
    is_cut_short,
    is_message,
    label,
    read_message,
    result_of,
    usage_of,
)
from brainloop.ingest.records import Record

_NORMAL_ENDS = {"user_stop", "agent_stop", "stop", "end_turn", "completed", "done", "success"}
_ANSWERS = ("response.body", "response", "result.message")
_CALL_KEYS = {"request", "response", "choices", "output"}
_RESPONSE_KEYS = {"choices", "output", "role", "error"}
_MESSAGE_TIMES = ("timestamp", "created_at", "time", "ts")
_API_OUTPUT = "API output: "


class Options(Struct, kw_only=True):
    fields: Fields = msgspec.field(default_factory=lambda: Fields({}))
    agent: str | None = None
    tags: dict[str, str] = {}
    id_prefix: str = ""
    zone: tzinfo = UTC
    date_order: DateOrder = None
    hand_off_tools: tuple[str, ...] = HAND_OFF_TOOLS
    verdict_source: Source = "program"

    def ns(self, time: Json) -> int | None:
        return None if time in (None, "") else to_ns(parse_time(time, self.zone, self.date_order))

    def time_of(self, message: Object) -> int | None:
        if not self.fields.paths["time"]:  # `--map time=`
            return None
        mapped = self.fields.mapped.get("time")
        usual = next(filter(None, map(message.get, _MESSAGE_TIMES)), None)
        return self.ns((mapped and at(message, mapped)) or usual)


class Transcript(Struct, kw_only=True):
    """A whole run, or a part of one: a single message, or one call of a model's API."""

    position: str
    problem: str | None = None
    part: Literal["message", "call"] | None = None
    key: str | None = None  # parts with different keys are of different runs
    id: str = ""
    labels: dict[str, str] = {}  # agent, conversation, goal, model, subject
    tags: dict[str, str] = {}
    verdict: Literal["right", "wrong"] | None = None
    start_ns: int | None = None
    end_ns: int | None = None
    cut_off: bool | None = None  # None leaves it to the messages
    spent: Object = {}  # beyond what the messages account for
    metadata: Object = {}
    messages: list[Message] = []
    response_id: str | None = None
    previous_response_id: str | None = None


def is_run(value: Json, fields: Fields) -> bool:
    """Tells a run from a list of runs, which can stand under the same name."""
    messages = fields.of(value).values.get("messages") if isinstance(value, dict) else value
    return isinstance(messages, list) and any(map(is_message, messages[:2]))


def transcript_of(record: Record, file_name: str, options: Options) -> Transcript:
    """Never raises: what cannot be used has a `problem`."""
    transcript = Transcript(position=record.position, problem=record.problem)
    try:
        if not record.problem:
            _read(transcript, record, file_name, options)
    except BrainLoopError as error:
        transcript.problem = error.message
    except RecursionError:
        transcript.problem = "Its JSON nests too deep."
    return transcript


def _read(it: Transcript, record: Record, file_name: str, options: Options) -> None:
    value = {"messages": record.value} if isinstance(record.value, list) else record.value
    if not isinstance(value, dict):
        raise BrainLoopError("ERR_INVALID", f"It is {str(value)[:40]!r}, not an object.")
    found, mapped = options.fields.of(value), options.fields.mapped
    if is_message(value) and found.paths.get("messages", "input") == "input":
        _read_loose_message(it, value, found, options)
    else:
        _read_run(it, value, found, options)
    if "id" in mapped and not found.text("id"):
        raise BrainLoopError("ERR_INVALID", f"It has no id at {mapped['id']}.")
    labels = {name: found.text(name) for name in ("agent", "conversation", "goal", "subject")}
    labels["model"] = found.text("model") or at(record.header, "info.agent_info.llm")
    if "tasks" in record.header or "traj" in value:  # a benchmark's file is of one agent
        labels["agent"] = labels["agent"] or re.sub(r"(?i)\.(nd)?jsonl?(\.gz)?$", "", file_name)
    it.labels = {name: text for name, text in labels.items() if isinstance(text, str)}
    it.tags, it.verdict = found.tags(), found.verdict()
    if isinstance(metadata := value.get("metadata"), dict):
        it.metadata = cut_if_large(metadata)


def _read_loose_message(it: Transcript, value: Object, found: Found, options: Options) -> None:
    if "id" not in options.fields.mapped and found.paths.get("id") == "id":  # the message's own
        found = options.fields.of(value | {"id": None})
    it.part, it.id = "message", found.text("id") or ""
    it.key = it.id or found.text("conversation")
    it.messages = [_message(value, "The message", options)]
    it.start_ns = options.ns(found.values.get("time"))


def _read_run(it: Transcript, value: Object, found: Found, options: Options) -> None:
    raw = _raw_messages(value, found, options.fields)
    paths = ("system", "request.system", "params.system", "instructions", "request.instructions")
    if isinstance(system := first(value, paths), str | list):
        it.messages.append(_message({"role": "system", "content": system}, "`system`", options))
    it.messages += [_message(one, f"Message {n}", options) for n, one in enumerate(raw, start=1)]
    if "traj" in value:
        _read_written_actions(it.messages)
    it.id, it.cut_off = found.text("id") or digest(value)[:24], _cut_off(value)
    counted = {name for message in it.messages for name in message.usage}
    it.spent = {name: spent for name, spent in usage_of(value).items() if name not in counted}
    it.start_ns = options.ns(found.values.get("time"))
    it.end_ns, duration_ns = options.ns(found.values.get("end")), found.duration_ns()
    if it.start_ns and duration_ns is not None and not it.end_ns:
        it.end_ns = it.start_ns + duration_ns
    if not _CALL_KEYS.isdisjoint(value) or at(value, "result.message"):
        it.part = "call"
        it.key = found.text("id" if "id" in options.fields.mapped else "conversation")
        _read_response(it, value, found, options)


def _raw_messages(value: Object, found: Found, fields: Fields) -> list[Json]:
    raw: list[Json] | None = found.values.get("messages")
    asks_only = ("body" in value or "params" in value) and not {"response", "result"} & set(value)
    if "custom_id" in value and (raw is None or asks_only):
        message = "It is half of a batch call. Merge each request and its result by custom_id."
        raise BrainLoopError("ERR_INVALID", message)
    if raw is None:
        where = f" at {fields.mapped['messages']}" if "messages" in fields.mapped else ""
        keys = ", ".join(value)[:200]
        message = f"It has no list of messages{where}: name one with --map messages=PATH."
        raise BrainLoopError("ERR_INVALID", f"{message} Its keys: {keys}.")
    if not raw and "traj" not in value and "termination_reason" not in value:
        raise BrainLoopError("ERR_INVALID", "Its list of messages is empty.")
    return raw


def _message(raw: Json, name: str, options: Options) -> Message:
    try:
        return read_message(raw, options.time_of)
    except BrainLoopError as error:
        raise BrainLoopError("ERR_INVALID", f"{name} is not usable: {error.message}") from None


def _read_response(it: Transcript, value: Object, found: Found, options: Options) -> None:
    """A log of API calls keeps the answer apart from the messages that led to it."""
    given = first(value, _ANSWERS) or value
    response = parse_or_keep(given)
    if not isinstance(response, dict) or _RESPONSE_KEYS.isdisjoint(response):
        response = value if given is value else {"output": given}
    answer = [_message(item, "The response", options) for item in _answer_in(response)]
    own = [message for message in answer if message.role == "assistant"]
    if response is not value:
        it.spent |= usage_of(response)
    for message in own:
        message.model = message.model or found.text("model")
    if own:
        own[-1].usage, it.spent = own[-1].usage | it.spent, {}
    if is_cut_short(response) or response.get("error") or ("request" in value and not own):
        it.cut_off = True
    it.messages += answer
    it.response_id = label(response.get("id"))
    paths = ("previous_response_id", "request.previous_response_id")
    it.previous_response_id = label(first(value, paths))


def _answer_in(response: Object) -> list[Json]:
    raw = response if "role" in response else at(response, "choices.0") or response.get("output")
    items = raw if isinstance(raw, list) else [raw]
    if any(map(is_message, items)):
        return items
    return [{"role": "assistant", "content": raw}] if raw else []


def _read_written_actions(messages: list[Message]) -> None:
    """τ-bench's ReAct and Act agents write a call as text, and get its output as a user's text."""
    for said, reply in pairwise(messages):
        if said.role != "assistant" or not (reply.text or "").startswith(_API_OUTPUT):
            continue
        action = parse_or_keep((said.text or "").rpartition("Action:")[2])
        if isinstance(action, dict):
            said.calls.append(call_of(None, action))
            output = (reply.text or "").removeprefix(_API_OUTPUT)
            reply.role, reply.text = "tool", None
            reply.results.append(result_of(None, {"output": output}, "output"))


def _cut_off(value: Object) -> bool | None:
    if reason := value.get("termination_reason"):
        return str(reason).strip().lower().rpartition(".")[2] not in _NORMAL_ENDS
    info = value.get("info")
    if "traj" in value and isinstance(info, dict) and ("reward_info" in info or "error" in info):
        return info.get("reward_info") is None
    return is_cut_short(value) or None
