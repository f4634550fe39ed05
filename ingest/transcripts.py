"""One record of a message log, or of a τ-bench or τ²-bench result, as an observed intent.

A benchmark's answer key (`info`, `tasks`, `reward_info`) is never recorded, only its verdict.
"""

import re
from datetime import UTC, tzinfo
from urllib.parse import quote

import msgspec
from msgspec import Struct

from brainloop.domain.commands import Run, Source
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.payloads import cut_if_large, encode
from brainloop.domain.values import SECOND, Json, Object, digest, from_ns, to_ns
from brainloop.ingest.admit import invalid
from brainloop.ingest.fields import Fields, at, first
from brainloop.ingest.messages import Message, Result, read_message, usage_of
from brainloop.ingest.records import Record
from brainloop.ingest.times import DateOrder, parse_time

HAND_OFF_TOOLS = ("transfer_to_human_agents",)
_NORMAL_ENDS = {"user_stop", "agent_stop", "stop", "end_turn", "completed", "done", "success"}
_KINDS = {"assistant": "model", "user": "person", "system": "other"}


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


def run_from(record: Record, options: Options) -> Run:
    value = {"messages": record.value} if isinstance(record.value, list) else record.value
    fields = options.fields
    messages = _messages(value, fields)
    model = fields.text(value, "model") or at(record.header, "info.agent_info.llm")
    spans = _Spans(options, model).of(messages)
    whole = _whole_run(value, messages, spans, options)
    verdict, subject = fields.verdict(value), fields.text(value, "subject")
    tags = fields.tags(value) | options.tags
    asked = next((it.text for it in messages if it.role == "user" and it.text), None)
    intent = {
        "id": options.id_prefix + _id(value, fields),
        "goal": (fields.text(value, "goal") or asked or f"Task {tags.get('task', 'unknown')}")[
            :2000
        ],
        "agent": options.agent or fields.text(value, "agent") or _default_agent(record),
        "tags": tags,
        "conversation": _as_id(fields.text(value, "conversation")),
        "subject": subject,
        "requested_at": whole[-1]["start_ns"] and from_ns(whole[-1]["start_ns"]),
    }
    given = {"id": f"verdict-{verdict}", "verdict": verdict, "source": options.verdict_source}
    try:
        run = {"intent": intent, "spans": spans + whole, "verdict": verdict and given}
        return msgspec.convert(run, Run)
    except msgspec.ValidationError as error:
        raise invalid(Run, error) from None


def _id(value: Object, fields: Fields) -> str:
    given = _as_id(fields.text(value, "id"))
    if given is None and "id" in fields.mapped:
        raise BrainLoopError("ERR_INVALID", f"It has no id at {fields.mapped['id']}.")
    return given or digest(value)[:24]


def _as_id(text: str | None) -> str | None:
    return text and re.sub(r"[/\x00-\x1f\x7f]", lambda match: quote(match[0], safe=""), text)


def _default_agent(record: Record) -> str:
    """A benchmark's file holds the runs of one agent. Other logs do not say."""
    benchmark = "tasks" in record.header or (
        isinstance(record.value, dict) and "traj" in record.value
    )
    return (
        re.sub(r"(?i)\.(jsonl?|ndjson)(\.gz)?$", "", record.file.name) if benchmark else "imported"
    )


def _messages(value: Json, fields: Fields) -> list[Message]:
    raw = fields.get(value, "messages")
    if isinstance(raw, str) and "messages" not in fields.mapped and "output" in value:
        raw = [{"role": "user", "content": raw}]
    if not isinstance(raw, list):
        looked = ", ".join(fields.paths["messages"])
        message = f"It has no list of messages at {looked}. Name one with --map messages=PATH."
        raise BrainLoopError("ERR_INVALID", message)
    if not raw and "traj" not in value and "termination_reason" not in value:
        raise BrainLoopError("ERR_INVALID", "Its list of messages is empty.")
    system = first(value, ("system", "request.system"))
    before = [{"role": "system", "content": system}] if isinstance(system, str | list) else []
    messages = []
    for number, it in enumerate([*before, *raw, *_response(value)], start=1 - len(before)):
        try:
            messages.append(read_message(it))
        except (BrainLoopError, AttributeError, TypeError) as error:
            why = error.message if isinstance(error, BrainLoopError) else "its parts are malformed"
            raise BrainLoopError("ERR_INVALID", f"Message {number} is not usable: {why}.") from None
    return messages


def _response(value: Object) -> list[Json]:
    """A log of API calls keeps the last answer apart from the messages that led to it."""
    response = value.get("response", value)
    if isinstance(response, str):
        return [{"role": "assistant", "content": response}]
    if isinstance(choice := at(response, "choices.0"), dict):
        return [choice | {"usage": response.get("usage")}]
    if response is not value and at(response, "role"):
        return [response]
    output = at(response, "output")
    return output if isinstance(output, list) else []


class _Spans:
    def __init__(self, options: Options, model: str | None) -> None:
        self._options, self._model = options, model
        self._spans: list[Object] = []
        self._unanswered: list[tuple[Json, Object]] = []
        self._last_ns: int | None = None
        self._asked_ns: int | None = None

    def of(self, messages: list[Message]) -> list[Object]:
        for number, message in enumerate(messages, start=1):
            end_ns = self._options.ns(message.time)
            start_ns = min(self._last_ns, end_ns) if self._last_ns and end_ns else end_ns
            times = {"start_ns": start_ns, "end_ns": end_ns}
            if message.text or message.thinking or message.role == "assistant":
                self._spans.append({"id": f"m{number}", **self._said(message, end_ns), **times})
            for index, call in enumerate(message.calls, start=1):
                span = self._called(message.role, call.name, call.params)
                self._spans.append(span | {"id": f"m{number}.{index}", "start_ns": end_ns})
                self._unanswered.append((call.id, self._spans[-1]))
            for index, result in enumerate(message.results, start=1):
                self._answer(result, f"m{number}.r{index}").update(times)
            self._last_ns = end_ns or self._last_ns
        return self._spans

    def _said(self, message: Message, end_ns: int | None) -> Object:
        text = message.text and cut_if_large(message.text)
        span = {
            "kind": _KINDS[message.role],
            "text": encode(text).decode() if isinstance(text, dict) else text,
        }
        if message.thinking:
            span["attributes"] = {"thinking": cut_if_large(message.thinking)}
        if message.role == "user":
            self._asked_ns = self._asked_ns or end_ns
        elif message.role == "assistant":
            span |= {"model": message.model or self._model, **message.usage}
            if not message.calls:
                in_order = self._asked_ns and end_ns and self._asked_ns <= end_ns
                span["asked_ns"], self._asked_ns = self._asked_ns if in_order else None, None
        return span

    def _called(self, role: str, name: str, params: Json) -> Object:
        own = role == "assistant"  # a simulated user calls tools too
        return {
            "kind": "tool" if own else "other",
            "name": name,
            "params": cut_if_large(params),
            "unanswered": True,
            "hand_off": own and name in self._options.hand_off_tools,
        }

    def _answer(self, result: Result, span_id: str) -> Object:
        # Ids can repeat, so take the latest call with this one; with none, calls pair in order.
        waiting = list(enumerate(self._unanswered))
        by_id = [n for n, (call_id, _) in waiting if result.id and call_id == result.id]
        by_name = [
            n
            for n, (call_id, span) in waiting
            if not (call_id and result.id) and result.name in (None, span["name"])
        ]
        if matches := by_id[::-1] or by_name:
            span = self._unanswered.pop(matches[0])[1]
        else:
            self._spans.append(span := {"id": span_id, "kind": "other"})
        span |= {
            "unanswered": False,
            "failed": result.failed,
            "output": cut_if_large(result.output),
        }
        return span


def _whole_run(
    value: Object, messages: list[Message], spans: list[Object], options: Options
) -> list[Object]:
    """The run's own span, after one for any spend that its messages do not account for."""
    start_ns = options.ns(options.fields.get(value, "time"))
    end_ns = options.ns(options.fields.get(value, "end"))
    duration = options.fields.get(value, "duration")
    if start_ns and not end_ns and isinstance(duration, int | float):
        end_ns = start_ns + int(duration * SECOND)
    run: Object = {
        "kind": "run",
        "start_ns": start_ns,
        "end_ns": end_ns,
        "failed": _cut_off(value, messages),
    }
    if isinstance(metadata := value.get("metadata"), dict):
        run["attributes"] = metadata
    # If the log grows, its new run span gets a new id and supersedes this one.
    run["id"] = f"run-{digest((run, len(spans)))[:8]}"
    counted = {name for message in messages for name in message.usage}
    spent = usage_of(value["response"] if isinstance(value.get("response"), dict) else value)
    spent = {name: amount for name, amount in spent.items() if name not in counted}
    if "cost_usd" in spent:
        for span in spans:  # their price is in the run's total
            span |= {"cost_usd": 0.0} if "input_tokens" in span else {}
    model = next((span["model"] for span in spans if span.get("model")), None)
    return [{"id": "usage", "kind": "other", "model": model, **spent}, run] if spent else [run]


def _cut_off(value: Object, messages: list[Message]) -> bool:
    if reason := value.get("termination_reason"):
        return str(reason).lower() not in _NORMAL_ENDS
    info = value.get("info")
    if "traj" in value and isinstance(info, dict) and ("reward_info" in info or "error" in info):
        return info.get("reward_info") is None
    own = [it for it in messages if it.role == "assistant"]
    return not own or bool(own[-1].calls) or own[-1].truncated
