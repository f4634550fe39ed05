"""The spans of a request as one command for each trace, with what they say of it as a whole."""

from collections.abc import Iterator
from operator import itemgetter

from msgspec import Struct

from brainloop.domain import limits, payloads
from brainloop.domain.reviews import Review
from brainloop.domain.spans import SUBJECT_TO_COME, Claims, SpanContent, SpanFacts, Spans
from brainloop.domain.values import Object
from brainloop.ingest.labels import GOAL_CHARS, HAND_OFF_TOOLS, id_from, name_from
from brainloop.ingest.otlp import contents
from brainloop.ingest.otlp.evaluations import is_evaluation, review_of
from brainloop.ingest.otlp.export import Export, Note, WireSpan
from brainloop.ingest.otlp.names import Names, is_label
from brainloop.ingest.otlp.reading import problem_with, read_span, stored_attributes

_EVENT_BYTES = limits.MIB // 4  # unless one span has more
# Ranks: what the user gave, a span's attribute, the resource's, and then stand-ins.
_GIVEN, _OF_SPAN, _OF_RESOURCE, _ASKED, _INPUT, _NAME = range(6)


class Piece(Struct):
    """`spans.id` is the trace's id."""

    spans: Spans
    size: int


class Reading(Struct):
    pieces: list[Piece] = []
    reviews: list[tuple[str, Review]] = []  # each with its trace's id
    problems: list[str] = []  # one for each span or log record that is refused
    unused: list[str] = []  # one for each evaluation on a span that is no verdict


class Reader:
    def __init__(
        self,
        mapped: dict[str, str],
        given: dict[str, str],
        hand_off_tools: tuple[str, ...] = HAND_OFF_TOOLS,
        unnamed_agent: str | None = None,
    ) -> None:
        """`mapped` names the attributes that hold labels, and `given` gives labels outright."""
        self._names, self._hand_off_tools = Names(mapped), hand_off_tools
        self._given: Claims = {name: (_GIVEN, 0, 0, "", it) for name, it in given.items()}
        defaults = {"agent": unnamed_agent} if unnamed_agent else {}
        defaults |= {"subject": SUBJECT_TO_COME} if "subject" in mapped else {}
        self._defaults: Claims = {name: (_NAME, 0, 0, "", it) for name, it in defaults.items()}

    def read(self, export: Export) -> Reading:
        reading = Reading(problems=export.problems)
        traces: dict[tuple[str, int], dict[str, WireSpan]] = {}
        resources: dict[int, tuple[Object, Claims]] = {}
        for span in export.spans:
            if problem := problem_with(span):
                reading.problems.append(problem)
                continue
            key = id(span.resource)
            if key not in resources:
                resources[key] = stored_attributes(span.resource), self._of_resource(span.resource)
            traces.setdefault((span.trace_id, key), {}).setdefault(span.id, span)
            for event in filter(is_evaluation, span.events):
                event.trace_id, event.span_id = span.trace_id, span.id
                _add_review(event, reading, reading.unused)
        for (trace_id, key), spans in traces.items():
            reading.pieces += self._pieces(trace_id, list(spans.values()), *resources[key])
        # What names a subject goes first, so that the rest is encrypted.
        reading.pieces.sort(key=lambda piece: not piece.spans.subject)
        for note in filter(is_evaluation, export.logs):
            _add_review(note, reading, reading.problems)
        return reading

    def _pieces(
        self, trace_id: str, spans: list[WireSpan], resource: Object, of_resource: Claims
    ) -> Iterator[Piece]:
        known = [((it.start_ns, -it.end_ns, it.id), it, self._found(it)) for it in spans]
        known.sort(key=itemgetter(0))
        labels = {**self._defaults, **of_resource, **_claims(known), **self._given}
        if "goal" in of_resource:
            labels["goal"] = min(labels["goal"], of_resource["goal"])
        facts: list[SpanFacts] = []
        details: list[SpanContent] = []
        size = 0
        for _, span, found in known:
            if "stand_in" in found and span.attributes[found["stand_in"]] == "pending_span":
                continue  # Logfire announces a span that has yet to end
            its_facts, content, its_size = read_span(span, found, self._hand_off_tools)
            if facts and size + its_size > _EVENT_BYTES:
                yield _piece(trace_id, facts, details, labels, resource, size)
                facts, details, size = [], [], 0
            facts.append(its_facts)
            details.append(content)
            size += its_size
        if facts:
            yield _piece(trace_id, facts, details, labels, resource, size)

    def _found(self, span: WireSpan) -> dict[str, str]:
        """A span's events become attributes, numbered from the second of a name."""
        seen: dict[str, int] = {}
        for event in span.events:
            count = seen[event.name] = seen.get(event.name, 0) + 1
            prefix = f"{event.name}/" if count == 1 else f"{event.name}#{count}/"
            for name, value in {"time_ns": event.time_ns, **event.attributes}.items():
                span.attributes[prefix + name] = value
        return self._names.find(span.attributes)

    def _of_resource(self, resource: Object) -> Claims:
        found = self._names.find(resource)
        service = str(resource.get("service.name") or "unknown_service")
        if not service.startswith("unknown_service"):
            found.setdefault("agent", "service.name")
        values = {it: _label(it, resource[name]) for it, name in found.items() if is_label(it)}
        return {field: (_OF_RESOURCE, 0, 0, "", it) for field, it in values.items() if it}


Known = list[tuple[tuple[int, int, str], WireSpan, dict[str, str]]]  # outermost first


def _claims(known: Known) -> Claims:
    claims: Claims = {}
    seen: set[str] = set()
    for order, span, found in known:
        for field in found.keys() - seen:
            if not is_label(field):
                seen.add(field)
            elif value := _label(field, span.attributes[found[field]]):
                seen.add(field)
                claims[field] = (_OF_SPAN, *order, value)
    if "goal" not in claims:
        rank, order, goal = next(_goals(known))
        claims["goal"] = (rank, *order, _label("goal", goal) or "A trace")
    return claims


def _goals(known: Known) -> Iterator[tuple[int, tuple[int, int, str], str]]:
    """The first model call's question, else the outermost input, else the outermost name."""
    for order, span, found in known:
        if "asked" in found and (text := contents.asked_in(span.attributes[found["asked"]])):
            yield _ASKED, order, text
        if "model" in found:
            yield from ((_ASKED, order, it) for it in contents.flattened_questions(span.attributes))
    for order, span, found in known:
        given = span.attributes[found["input"]] if "input" in found else None
        if "tool" not in found and (text := contents.asked_in(given)):
            yield _INPUT, order, text
    yield _NAME, known[0][0], known[0][1].name


def _label(field: str, value: object) -> str | None:
    text = payloads.masked_text(str(value)[: 4 * GOAL_CHARS])
    if field == "goal":
        return text.strip()[:GOAL_CHARS]
    return name_from(id_from(text) if field == "conversation" else text)


def _piece(
    trace_id: str,
    facts: list[SpanFacts],
    details: list[SpanContent],
    labels: Claims,
    resource: Object,
    size: int,
) -> Piece:
    spans = Spans(
        id=trace_id, spans=tuple(facts), details=tuple(details), labels=labels, resource=resource
    )
    return Piece(spans, size)


def _add_review(note: Note, reading: Reading, problems: list[str]) -> None:
    found = review_of(note)
    if isinstance(found, str):
        problems.append(found)
    else:
        reading.reviews.append((note.trace_id, found))
