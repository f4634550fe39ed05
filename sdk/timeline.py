"""An intent's events and spans as lines of words, the same in the terminal and on the pages."""

from collections.abc import Iterator
from itertools import chain, repeat
from typing import Literal

from msgspec import Struct

from brainloop.domain.values import Object
from brainloop.sdk.wording import STATE_TONES, Tone, compact, figure

Lane = Literal["Brain", "Loop", "Harness", "People"]

_TONES: dict[str, Tone] = {
    **dict.fromkeys(("approved", "succeeded", "reconciled", "right"), "good"),
    **dict.fromkeys(("rejected", "failed", "false_success", "unknown", "wrong"), "bad"),
    "held": "wait",
}
_NEXT = {
    "retry": "it is tried again",
    "alternative": "its alternative is next",
    "person": "a person decides",
    "brain": "back to the Brain",
}


class Line(Struct):
    lane: Lane
    title: str
    detail: str = ""
    tone: Tone = "plain"


class Entry(Struct):
    """A line of a timeline. Times are from the intent's start, and None where it is not known."""

    version: int
    line: Line
    start_ns: int | None
    end_ns: int | None
    record: Object  # the event, or the span

    @property
    def at_ns(self) -> int | None:
        """The time that it is listed by: when an event was recorded, or a span began."""
        return self.end_ns if "type" in self.record else self.start_ns


def call(action: Object) -> str:
    params = action.get("params")
    return f"{action['action_type']} {compact(params)}" if params else str(action["action_type"])


def entries_of(events: list[Object]) -> list[Entry]:
    """An intent in the order in which things happened."""
    return _observed(events) if events[0]["facts"].get("observed") else _governed(events)


def _governed(events: list[Object]) -> list[Entry]:
    """What the Loop waited for lasts from the event before. Its own events take no time."""
    entries, before = [], 0
    for event in events:
        said, at_ns = line(event), event["at_ns"] - event["opened_ns"]
        start_ns = at_ns if said.lane == "Loop" else before
        entries.append(Entry(event["version"], said, start_ns, at_ns, event))
        before = at_ns
    return entries


def _observed(events: list[Object]) -> list[Entry]:
    """Spans arrive in any order, and one that came again stands as it last was."""
    spans = {span["id"]: (it["version"], span) for it in events for span in _spans_in(it)}
    zero = min((it["start_ns"] for _, it in spans.values() if "start_ns" in it), default=None)
    repeats = {id: flag for it in events for id, flag in it["facts"].get("repeats", {}).items()}
    hidden = {
        id: spans.pop(id)[1]
        for id, flag in repeats.items()
        if flag and id in spans and spans[id][1]["kind"] in ("model", "tool")
    }
    for _, span in spans.values():  # of two spans for one call, the outer may have the text
        if span["kind"] == "model" and "text" in (outer := hidden.get(span.get("parent", ""), {})):
            span.setdefault("text", outer["text"])
    opening, *later = (
        Entry(it["version"], line(it), None, None, it)
        for it in events
        if it["type"] not in ("spans.observed", "trace.revised")
    )

    def entry(version: int, span: Object) -> Entry:
        end = span.get("end_ns")
        start = end if span["kind"] == "run" else span.get("start_ns", end)
        if zero is None or start is None:
            return Entry(version, line(span), None, None, span)
        return Entry(version, line(span), start - zero, (end or start) - zero, span)

    return [opening, *(entry(*it) for it in sorted(spans.values(), key=_order)), *later]


def line(record: Object) -> Line:
    """Of an event, or of a span."""
    said = _event(record) if "type" in record else _span(record)
    if "withheld" in record:
        said.detail = f"({record['withheld']})"
    return said


def _event(event: Object) -> Line:
    it, actor = event.get("facts", {}) | event.get("content", {}), event["actor"]
    reason = it.get("reason", "")
    match event["type"]:
        case "intent.opened" if it.get("observed"):  # later spans can change its goal and agent
            return Line("Loop", "recorded")
        case "intent.opened":
            return Line("People", f"opened for {it['agent']}", it.get("goal", ""))
        case "step.proposed":
            what = "; ".join(map(call, it.get("actions", ()))) or it["kind"].replace("_", " ")
            return Line("Brain", f"proposes {what}", reason)
        case "model.called":
            return Line("Brain", f"calls {it.get('model', 'its model')}", _spend(it))
        case "step.derived":
            return Line("Loop", f"{it['origin']}: {'; '.join(map(call, it.get('actions', ())))}")
        case "step.ruled":
            return _ruling(it)
        case "action.reported":
            said = it.get("message") or (compact(it["output"]) if "output" in it else "")
            canary = f"canary {it.get('version')}" if it.get("canary") else None
            title = _joined("reports " + it["status"], it.get("error_code"), canary)
            return Line("Harness", title, said)
        case "action.settled":
            title = f"{it['action_type']}: {it['outcome'].replace('_', ' ')}"
            title = _joined(title, it.get("code"), _NEXT.get(it.get("next")))
            return Line("Loop", title, it.get("message", ""), _TONES.get(it["outcome"], "plain"))
        case "action.claimed":
            return Line("Harness", "takes the contract")
        case "tactic.requested":
            return Line(
                "Harness", f"asks: {it.get('question', '…')}", " / ".join(it.get("options", ()))
            )
        case "tactic.answered":
            return Line("Brain", f"picks {it.get('choice') or 'nothing'}", reason)
        case "tactic.settled":
            return Line("Loop", _joined(f"choice: {it.get('choice', 'none')}", it.get("code")))
        case "approval.given":
            verb = "amends" if "params" in it else "approves" if it["approve"] else "denies"
            return Line("People", f"{actor} {verb}", reason)
        case "action.reconciled":
            effect = "had its effect" if it["happened"] else "had no effect"
            return Line("People", f"{actor} finds that the action {effect}", reason)
        case "input.supplied":
            return Line("People", f"{actor} supplies input", compact(it.get("value", "")))
        case "control.used":
            return Line("People", f"{actor}: {it['do'].replace('_', ' ')}", reason)
        case "verdict.given":
            title = f"{'verdict on an action' if 'action_id' in it else 'verdict'}: {it['verdict']}"
            by = actor if it.get("source", "person") == "person" else f"a {it['source']}"
            return Line("People", f"{title}, by {by}", reason, _TONES[it["verdict"]])
        case "rollback.started":
            return Line("Loop", f"rolls back after {it['cause']}", tone="wait")
        case "intent.ended":
            left = it.get("not_undone") and f"Still owed: {', '.join(it['not_undone'])}"
            tone = STATE_TONES.get(it["ending"], "plain")
            return Line("Loop", _joined(it["ending"], it["cause"]), left or "", tone)
        case "turn.linked":
            return Line("Loop", f"continues {it['intent_id']}")
    return Line("Loop", event["type"].replace(".", " "))


def _joined(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))


def _spans_in(event: Object) -> Iterator[Object]:
    details: Iterator[Object] = chain(event.get("content", {}).get("details", ()), repeat({}))
    withheld = {"withheld": event["withheld"]} if "withheld" in event else {}
    for facts, content in zip(event["facts"].get("spans", ()), details, strict=False):
        yield facts | content | withheld


def _order(versioned: tuple[int, Object]) -> tuple[int, int]:
    """A span that stands for the whole run tells its ending, and so comes last."""
    span = versioned[1]
    return span.get("place", 0), span.get("end_ns" if span["kind"] == "run" else "start_ns", 0)


def _ruling(it: Object) -> Line:
    shadow = [f"would {at['effect']}: {at.get('rule', at['code'])}" for at in it.get("shadow", ())]
    ground = it.get("rule") or it.get("code")
    title = _joined(it["ruling"], ground, it.get("clause"), it.get("policy"), *shadow)
    tone = "wait" if shadow and it["ruling"] == "approved" else _TONES[it["ruling"]]
    return Line("Loop", title, it.get("message", ""), tone)


def _span(it: Object) -> Line:
    text, output = it.get("text", ""), compact(it.get("output", ""))
    named = call({"action_type": it.get("name", "tool"), "params": it.get("params", {})})
    tone: Tone = "bad" if it.get("failed") else "plain"
    match it["kind"]:
        case "tool":
            return Line("Harness", named, "No result." if it.get("unanswered") else output, tone)
        case "model":
            only_calls = "place" in it and "withheld" not in it  # a trace may leave text out
            return Line(
                "Brain", "says" if text else "calls a tool" if only_calls else "answers", text
            )
        case "person":
            return Line("People", "says", text)
        case "run":
            return Line(
                "Loop", "the run was cut off" if it.get("failed") else "the run ends", "", tone
            )
    if "name" in it:  # the framework's own work, which is the nearest that a trace has to a Loop
        return Line("Loop", named if "params" in it else it["name"], text or output, tone)
    if spend := _spend(it):
        return Line("Brain", "spend of the whole run", spend)
    if "output" in it:
        return Line("Harness", "a result with no call", output, tone)
    return Line("People", "instructions", text)


def _spend(it: Object) -> str:
    tokens = (
        f"{it[f'{way}_tokens']:,} {way} tokens"
        for way in ("input", "output")
        if f"{way}_tokens" in it
    )
    return _joined(*tokens, figure(it["cost_usd"], "usd") if "cost_usd" in it else None)
