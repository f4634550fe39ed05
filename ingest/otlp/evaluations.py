"""The result of an evaluation, as a verdict."""

from contextlib import suppress

from brainloop.domain import limits, payloads
from brainloop.domain.commands import Verdict
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.reviews import Review, evaluation_id
from brainloop.ingest.fields import verdict_from
from brainloop.ingest.otlp.export import Note

_EVENT = "gen_ai.evaluation.result"
_REASON_CHARS = 4000
# OTel GenAI's name, then OpenInference's.
_NAMES = {
    "name": ("gen_ai.evaluation.name", "evaluation.name"),
    "label": ("gen_ai.evaluation.score.label", "evaluation.label"),
    "score": ("gen_ai.evaluation.score.value", "evaluation.score"),
    "why": ("gen_ai.evaluation.explanation", "evaluation.explanation"),
}


def is_evaluation(note: Note) -> bool:
    named = _EVENT in (note.name, note.attributes.get("event.name"))
    return named or not note.attributes.keys().isdisjoint(_NAMES["name"])


def review_of(note: Note) -> Review | str:
    """Or why it is none."""
    name, label, score, why = (
        next((note.attributes[it] for it in names if it in note.attributes), None)
        for names in _NAMES.values()
    )
    called = payloads.masked_text(f"Evaluation {str(name or '(unnamed)')[:100]!r}")
    if len(note.trace_id) != 32 or not note.trace_id.strip("0"):
        return f"{called} names no trace: emit it in the context of the span that it is about."
    verdict = None
    with suppress(BrainLoopError):
        # Beside a label such as `toxic`, a score of 1 can be the bad end of the scale.
        verdict = verdict_from(score if label in (None, "") else label, "")
    if verdict is None:
        return f"{called} is no verdict: give it a label such as pass or fail, or only a 1 or a 0."
    reason = payloads.masked_text(f"{name}: {why}" if why else str(name or ""))[:_REASON_CHARS]
    time_ns = min(max(note.time_ns, 0), limits.LAST_NS)
    given = Verdict(
        id=evaluation_id(f"{name}", time_ns, verdict),
        verdict=verdict,
        source="program",
        reason=reason,
    )
    span = note.span_id if note.span_id.strip("0") else None
    return Review(how="evaluation", span=span, verdict=given)
