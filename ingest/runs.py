"""A transcript as an observed intent, with a span for each message and each tool call."""

from itertools import chain

import msgspec

from brainloop.domain.commands import Run
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.payloads import cut_if_large, encode
from brainloop.domain.values import Json, Object, from_ns
from brainloop.ingest.admit import invalid
from brainloop.ingest.labels import GOAL_CHARS, id_from, name_from
from brainloop.ingest.messages import Message, Result
from brainloop.ingest.transcripts import Options, Transcript

_KINDS = {"assistant": "model", "user": "person", "system": "other"}


def run_from(transcript: Transcript, options: Options) -> Run:
    if transcript.problem:
        raise BrainLoopError("ERR_INVALID", transcript.problem)
    labels, verdict, tags = transcript.labels, transcript.verdict, transcript.tags | options.tags
    spans = _Spans(options, labels.get("model")).of(transcript.messages)
    asked = next((it.text for it in transcript.messages if it.role == "user" and it.text), None)
    goal = labels.get("goal") or asked or f"Task {tags.get('task', 'unknown')}"
    intent = {
        "id": options.id_prefix + id_from(transcript.id),
        "goal": goal[:GOAL_CHARS],
        "agent": options.agent or labels.get("agent", "imported"),
        "tags": tags,
        "conversation": id_from(labels.get("conversation", "")) or None,
        "subject": labels.get("subject"),
        "requested_at": transcript.start_ns and from_ns(transcript.start_ns),
    }
    given = {"id": "imported", "verdict": verdict, "source": options.verdict_source}
    spans += _whole_run(transcript, spans)
    try:
        return msgspec.convert(
            {"intent": intent, "spans": spans, "verdict": verdict and given}, Run
        )
    except msgspec.ValidationError as error:
        raise invalid(Run, error) from None


class _Spans:
    def __init__(self, options: Options, model: str | None) -> None:
        self._options, self._model = options, model
        self._spans: list[Object] = []
        self._unanswered: list[tuple[str | None, Object]] = []
        self._counted: dict[str, Object] = {}
        self._last_ns: int | None = None
        self._asked_ns: int | None = None

    def of(self, messages: list[Message]) -> list[Object]:
        for number, message in enumerate(messages, start=1):
            end_ns = message.time_ns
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
            span |= {"model": message.model or self._model, **self._new_usage(message)}
            if not message.calls:
                in_order = self._asked_ns and end_ns and self._asked_ns <= end_ns
                span["asked_ns"], self._asked_ns = self._asked_ns if in_order else None, None
        return span

    def _new_usage(self, message: Message) -> Object:
        """Some logs give each block of an answer a line, and repeat its id and usage on each."""
        if not (message.usage and message.id):
            return message.usage
        before = self._counted.get(message.id, {})
        if before.get("input_tokens") != message.usage.get("input_tokens"):
            before = {}  # another answer under the same id
        self._counted[message.id] = message.usage
        return {name: max(it - before.get(name, 0), 0) for name, it in message.usage.items()}

    def _called(self, role: str, name: str, params: Json) -> Object:
        own = role == "assistant"  # a simulated user calls tools too
        return {
            "kind": "tool" if own else "other",
            "name": name_from(name) or "(unnamed)",
            "params": params,
            "unanswered": True,
            "hand_off": own and name in self._options.hand_off_tools,
        }

    def _answer(self, result: Result, span_id: str) -> Object:
        # Ids can repeat, so take the latest call with this one; with none, calls pair in order.
        waiting = self._unanswered
        latest_first = reversed(range(len(waiting))) if result.id else ()
        by_id = (n for n in latest_first if waiting[n][0] == result.id)
        by_name = (
            n
            for n, (call_id, span) in enumerate(waiting)
            if not (call_id and result.id) and result.name in (None, span["name"])
        )
        if (match := next(chain(by_id, by_name), None)) is not None:
            span = waiting.pop(match)[1]
        else:
            self._spans.append(span := {"id": span_id, "kind": "other"})
        span |= {
            "unanswered": False,
            "failed": result.failed,
            "output": result.output,
        }
        return span


def _whole_run(transcript: Transcript, spans: list[Object]) -> list[Object]:
    """The run's own span, after one for any spend that its messages do not account for."""
    cut_off, spent = transcript.cut_off, transcript.spent
    run: Object = {
        "id": "run",
        "kind": "run",
        "start_ns": transcript.start_ns,
        "end_ns": transcript.end_ns,
        "failed": _ends_midway(transcript.messages) if cut_off is None else cut_off,
        "attributes": transcript.metadata,
    }
    if "cost_usd" in spent:
        for span in spans:  # their price is in the run's total
            span |= {"cost_usd": 0.0} if "input_tokens" in span else {}
    model = next((span["model"] for span in spans if span.get("model")), None)
    return [{"id": "usage", "kind": "other", "model": model, **spent}, run] if spent else [run]


def _ends_midway(messages: list[Message]) -> bool:
    last = next((it for it in reversed(messages) if it.role == "assistant"), None)
    # A tool that the provider runs has its result in the message that calls it.
    return last is None or last.truncated or len(last.calls) > len(last.results)
