"""Records a transcript's run, or some spans of a trace. Runs inside the write lock."""

import msgspec
from msgspec.structs import replace

from brainloop.domain import limits
from brainloop.domain.commands import Intent, Run
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.loop import Loop
from brainloop.domain.observed import LABELS, TAG, labelled, story
from brainloop.domain.reviews import Review
from brainloop.domain.spans import SUBJECT_TO_COME, Claim, Claims, Span, Spans
from brainloop.domain.streams import INTENT, TurnAdded
from brainloop.domain.values import to_ns
from brainloop.domain.views import Answer
from brainloop.ingest.admit import invalid
from brainloop.ingest.dispatch import Dispatcher, Handled
from brainloop.ingest.labels import id_from
from brainloop.store.streams import Stream


class Observer(Dispatcher):
    def observe(self, run: Run) -> Handled:
        """A run that is there already keeps its labels, and gains only what is new in it."""
        intent = self._with_agent(replace(run.intent, observed=True))
        if run.verdict and self._caller.role == "agent":
            raise BrainLoopError("ERR_FORBIDDEN", "An agent's key cannot give a verdict.")
        stream = self._stream(INTENT + intent.id)
        version = stream.version
        if not version:
            stream = self._add_spans(self._stage(stream, intent, intent), run, {})
            self._move_turn(None, stream.state)
        elif not self.intent(intent.id).erased:
            self._extend_run(stream, run)
        self._take_kept(intent.id)
        if run.verdict:
            self.review(intent.id, Review(how="standing", verdict=run.verdict))
        return self._handled(intent.id, version)

    def trace(self, batch: Spans) -> Handled:
        """`batch.id` is the trace's. A span that is there already is left as it is."""
        stream, namesake = self._home_of(batch.id)
        intent_id, version = stream.id.partition(INTENT)[2], stream.version
        known: Loop | None = stream.state
        new = _unknown(batch, known) if known else batch
        governed = self._governed(batch.id, known, namesake)
        has_news = new.spans or (known and batch.subject and not known.intent.subject)
        if stream.erased or (governed and governed.erased) or not has_news:
            return self._handled(intent_id, version)
        if known and len(known.trace.spans) + len(new.spans) > limits.EVENTS_PER_INTENT:
            message = f"Trace {batch.id} would have over {limits.EVENTS_PER_INTENT:,} spans."
            raise BrainLoopError("ERR_TOO_LARGE", message)
        labels = self._labels(batch, governed.state if governed else None)
        intent = _intent_from(intent_id, labels, self._caller.name)
        names_one = "subject" in labels or "subject" in batch.labels
        expected = self._kept.expects_subjects(self._stamp(), names_one=names_one)
        if known is None:
            if expected and not intent.subject:
                stream = self._draft.with_own_key(stream, self._stamp())
            stream = self._stage(stream, intent, intent)
        stream = self._stage(stream, intent, replace(new, id=_next_id(stream), labels=labels))
        self._move_turn(known, stream.state)
        self._take_kept(intent_id)
        return self._handled(intent_id, version)

    def _extend_run(self, stream: Stream, run: Run) -> None:
        intent: Intent = stream.state.intent
        if not (intent.observed and intent.goal == run.intent.goal):
            raise BrainLoopError("ERR_ID_REUSED", f"Id {intent.id!r} belongs to another intent.")
        told = story(it.event for it in self._draft.history(stream, 0, stream.version))
        if run.intent.subject and not intent.subject:  # or their erasure would miss this run
            labels = {"subject": _settled(run.intent.subject)}
            stream = self._stage(stream, intent, Spans.of([], id=_next_id(stream), labels=labels))
        self._add_spans(stream, run, {span.id: span for span in told.spans})

    def _add_spans(self, stream: Stream, run: Run, known: dict[str, Span]) -> Stream:
        """One event for each, so that a transcript can be stepped through."""
        intent: Intent = stream.state.intent
        for place, given in enumerate(run.spans, start=1):
            span = replace(given, place=place)
            if span.id not in known or _supersedes(span, known[span.id], intent.id):
                known[span.id] = span
                stream = self._stage(stream, intent, Spans.of([span], id=_next_id(stream)))
        return stream

    def _home_of(self, trace_id: str) -> tuple[Stream, str | None]:
        """Where another intent has the trace's id, the spans go beside it and never into it."""
        stream = self._stream(INTENT + trace_id)
        loop: Loop | None = stream.state
        if loop and not self._may_see(loop.agent):
            return self._stream(f"{INTENT}{trace_id}.{id_from(self._caller.name)[:200]}"), None
        if loop and (not loop.intent.observed or (loop.trace.top and loop.trace.top.place)):
            return self._stream(f"{INTENT}{trace_id}.trace"), trace_id
        return stream, None

    def _governed(self, trace_id: str, known: Loop | None, namesake: str | None) -> Stream | None:
        """The intent that is the same run: one that has the trace's id, or that a gate linked."""
        linked = namesake or (known and known.trace.governed_by) or self._kept.linked(trace_id)
        stream = self._stream(f"{INTENT}{linked}") if linked else None
        return stream if stream and self._may_see(stream.state.agent) else None

    def _labels(self, batch: Spans, governed: Loop | None) -> Claims:
        labels = {
            name: claim
            for name, claim in batch.labels.items()
            if (name in LABELS or name.startswith(TAG)) and claim[-1] != SUBJECT_TO_COME
        }
        if self._caller.role == "agent":
            labels["agent"] = _settled(self._caller.name)
        if governed:
            labels |= {
                "governed_by": _settled(governed.intent.id),
                "agent": _settled(governed.agent),
            }
            if governed.intent.subject:
                labels["subject"] = _settled(governed.intent.subject)
        return labels

    def _move_turn(self, before: Loop | None, after: Loop) -> None:
        """A later span can name the conversation, or show that the turn began earlier."""
        old, new = before and _turn_of(before), _turn_of(after)
        if old and (new is None or new[0] != old[0]):
            self._add_turn(old[0], replace(old[1], agent=""), self._stamp())
        if new and new != old:
            self._add_turn(*new, self._stamp())

    def _handled(self, intent_id: str, version_before: int) -> Handled:
        stream = self._stream(INTENT + intent_id)
        state = stream.state.state if stream.state else None
        answer = Answer(id=intent_id, state=state, version=stream.version)
        return Handled(answer, duplicate=stream.version == version_before)


def _turn_of(loop: Loop) -> tuple[str, TurnAdded] | None:
    intent = loop.intent
    if intent.conversation is None or loop.trace.governed_by:
        return None
    requested_ns = to_ns(intent.requested_at) if intent.requested_at else None
    started_ns = requested_ns or loop.trace.start_ns or loop.opened_ns
    turn = TurnAdded(intent_id=intent.id, agent=loop.agent, started_ns=started_ns)
    return intent.conversation, turn


def _next_id(stream: Stream) -> str:
    return f"spans-{stream.version + 1}"


def _settled(value: str) -> Claim:
    return (-1, 0, 0, "", value)


def _intent_from(intent_id: str, labels: Claims, sender: str) -> Intent:
    """Its goal and agent stand until a span says better."""
    intent = labelled(Intent(id=intent_id, goal="A trace", agent=sender, observed=True), labels)
    try:
        return msgspec.convert(msgspec.to_builtins(intent), Intent)
    except msgspec.ValidationError as error:
        raise invalid(Intent, error) from None


def _unknown(batch: Spans, known: Loop) -> Spans:
    new = [n for n, span in enumerate(batch.spans) if span.id not in known.trace.spans]
    if len(new) == len(batch.spans):
        return batch
    details = tuple([batch.details[n] for n in new if n < len(batch.details)])
    return replace(batch, spans=tuple([batch.spans[n] for n in new]), details=details)


def _supersedes(new: Span, old: Span, intent_id: str) -> bool:
    """A log that has grown can answer a call, and change its run's ending and totals."""
    if new == old:
        return False
    same = (new.kind, new.name, new.text, new.params) == (old.kind, old.name, old.text, old.params)
    if new.kind != "run" and not (new.unanswered or old.unanswered):
        same = same and (new.output, new.failed, new.end_ns) == (old.output, old.failed, old.end_ns)
    if not same:
        message = f"Id {new.id!r} was used in intent {intent_id!r} for something else."
        raise BrainLoopError("ERR_ID_REUSED", message)
    return new.place >= old.place and (old.unanswered or not new.unanswered)
