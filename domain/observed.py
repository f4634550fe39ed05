"""How spans change an intent, and how its run is told afterwards."""

from collections.abc import Iterable, Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from rpds import List

from brainloop.domain import limits
from brainloop.domain.commands import Intent
from brainloop.domain.loop import Loop, Result, Results, fingerprint
from brainloop.domain.payloads import parse_or_keep
from brainloop.domain.spans import Claims, Span, Spans, TraceRevised
from brainloop.domain.values import Event, digest, to_ns

Changes = dict[str, Any]
LABELS = ("agent", "conversation", "goal", "subject")
TAG = "tag."


def with_spans(loop: Loop, event: Spans) -> Changes:
    before = loop.trace
    trace = before.extended(event.spans, event.labels)
    cost_usd, step_count = loop.cost_usd, loop.step_count
    for key in dict.fromkeys([*[span.id for span in event.spans], *trace.changed]):
        if (old := before.spans.get(key)) and not before.repeats(old):
            cost_usd, step_count = cost_usd - (old.cost_usd or 0), step_count - (old.kind == "tool")
        new = trace.spans[key]
        if (new.cost_usd or new.kind == "tool") and not trace.repeats(new):
            cost_usd, step_count = cost_usd + (new.cost_usd or 0), step_count + (new.kind == "tool")
    results, version = dict(loop.results), loop.version + 1
    for span, content in zip(event.spans, event.details, strict=False):
        if span.kind == "tool" and not (span.failed or span.unanswered):
            name = span.name or ""
            results[name] = results.get(name, List()).push_front(Result(version, content.output))
    return {
        "trace": trace,
        "intent": labelled(loop.intent, trace.labels),
        "ending": trace.ending,
        "cost_usd": round(cost_usd, 12),
        "step_count": step_count,
        "results": results,
        "action_ids": loop.action_ids.update([it.id for it in event.spans if it.kind == "tool"]),
    }


def with_revision(loop: Loop, revision: TraceRevised) -> Changes:
    """It says nothing new, unless the content of the spans before it is gone."""
    return {"intent": _revised(loop.intent, revision)}


def revision_of(before: Loop, after: Loop) -> TraceRevised | None:
    changes: Changes = {"repeats": after.trace.changed} if after.trace.changed else {}
    if after.intent != before.intent:
        for name in (*LABELS, "tags"):
            if (value := getattr(after.intent, name)) != getattr(before.intent, name):
                changes[name] = value
    if after.trace.governed_by != before.trace.governed_by:
        changes["governed_by"] = after.trace.governed_by
    return TraceRevised(**changes) if changes else None


def labelled(intent: Intent, claims: Claims) -> Intent:
    if not claims:
        return intent
    names = sorted(name for name in claims if name.startswith(TAG))[: limits.TAGS]
    tags = {name.removeprefix(TAG): claims[name][-1] for name in names}
    labels = {it: claims[it][-1] for it in LABELS if it in claims}
    return replace(intent, tags=tags or intent.tags, **labels)


def _revised(intent: Intent, revision: TraceRevised) -> Intent:
    given = {name: getattr(revision, name) for name in (*LABELS, "tags")}
    return replace(intent, **{name: value for name, value in given.items() if value})


class Story(Struct, frozen=True):
    """An observed intent as it happened, whatever the order in which it was heard of."""

    intent: Intent
    spans: list[Span]
    repeats: frozenset[str]
    governed_by: str | None
    versions: dict[str, int]  # by span id, the version of the intent that recorded it

    @property
    def start_ns(self) -> int | None:
        requested_ns = to_ns(self.intent.requested_at) if self.intent.requested_at else None
        return min(filter(None, [requested_ns, *(it.start_ns for it in self.spans)]), default=None)


def story(events: Iterable[Event]) -> Story:
    intent, *rest = events
    if not isinstance(intent, Intent):
        raise ValueError(f"A history cannot start with {intent.type}")
    spans: dict[str, Span] = {}
    repeats: dict[str, bool] = {}
    governed_by = None
    versions: dict[str, int] = {}
    for version, event in enumerate(rest, start=2):
        if isinstance(event, Spans):
            versions |= {span.id: version for span in event.spans}
            spans |= {span.id: span for span in event.whole()}
        elif isinstance(event, TraceRevised):
            intent, governed_by = _revised(intent, event), event.governed_by or governed_by
            repeats |= event.repeats
    in_order = sorted(spans.values(), key=lambda it: (it.place, it.start_ns or 0, it.id))
    return Story(
        intent,
        _with_named_params(in_order),
        frozenset(filter(repeats.get, repeats)),
        governed_by,
        versions,
    )


def _with_named_params(spans: list[Span]) -> list[Span]:
    """Some emitters give a call's only parameter without its name. The model's request has it."""
    bare = [n for n, it in enumerate(spans) if it.kind == "tool" and type(it.params) is not dict]
    asked = {}
    for span in spans if bare else ():
        for call in span.output if span.kind == "model" and type(span.output) is list else ():
            match call:
                case {"name": str(name), "params": dict(params)} if len(params) == 1:
                    asked[name, digest(parse_or_keep(*params.values()))] = params
    for n in bare:
        if named := asked.get((spans[n].name or "", digest(spans[n].params))):
            spans[n] = replace(spans[n], params=named)
    return spans


def tool_calls(told: Story) -> Iterator[tuple[Loop, Span]]:
    """Each action, with the Loop as it stood before it."""
    start_ns = told.start_ns or 0
    loop = Loop(intent=told.intent, opened_ns=start_ns, state_ns=start_ns)
    for span in told.spans:
        if span.id in told.repeats:
            continue
        if span.kind == "tool":
            yield loop, span
            loop = replace(loop, **_after_call(loop, span))
        if span.cost_usd:
            loop = replace(loop, cost_usd=loop.cost_usd + span.cost_usd)


def results_of(told: Story) -> Results:
    """What the later turns of its conversation can rely on."""
    results: Results = {}
    for span in told.spans:
        if span.kind == "tool" and not (span.failed or span.unanswered or span.id in told.repeats):
            name = span.name or ""
            results[name] = results.get(name, List()).push_front(Result(0, span.output))
    return results


def _after_call(loop: Loop, span: Span) -> Changes:
    name = span.name or ""
    key = fingerprint(name, span.params)
    return {
        "repeats": loop.repeats.insert(key, loop.repeats.get(key, 0) + 1),
        "step_count": loop.step_count + 1,
        "results": loop.results
        if span.failed or span.unanswered
        else loop.with_result(name, span.output),
    }
