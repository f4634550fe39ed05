"""Verdicts from outside, and what is kept for an intent that has yet to arrive."""

from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from brainloop.domain import limits
from brainloop.domain.commands import Source, Verdict
from brainloop.domain.loop import Loop
from brainloop.domain.values import Event, Id, Label, Name, Value, digest

EARLY = "early"  # a stream, and the first part of the names of others
_EVALUATION = "evaluation"


class Review(Event, frozen=True, kw_only=True):
    """A verdict on its way to an intent. It is recorded as this only while it has to wait.

    `once` is a command with an id of its own. `standing` is what a file says, which can be read
    again; its id names the kind of file. An `evaluation` has the id of `evaluation_id`.
    """

    type = "verdict.kept"
    content = ("verdict",)

    how: Literal["once", "standing", "evaluation"] = "once"
    span: str | None = None  # that was evaluated
    verdict: Verdict | None = None  # gone once it is erased


class LinkKept(Event, frozen=True, kw_only=True):
    """A gate governs the run of this trace under another intent."""

    type = "link.kept"

    intent_id: str


class KeptTaken(Event, frozen=True, kw_only=True):
    """The verdicts kept before this have reached their intent."""

    type = "kept.taken"

    intent_id: str


class KeepingBegan(Event, frozen=True, kw_only=True):
    """Until a project has one of these, no new intent looks for what was kept."""

    type = "keeping.began"

    verdicts: bool = False
    tag_names: tuple[str, ...] = ()  # under which verdicts were kept


class SubjectsExpected(Event, frozen=True, kw_only=True):
    """Its actor's traces name subjects, so each is encrypted even before it has named its own."""

    type = "subjects.expected"


class VerdictRow(Value, frozen=True, kw_only=True):
    key: Annotated[Label, Meta(min_length=1)]  # an intent's id, or the value to match
    verdict: Literal["right", "wrong"]
    action_id: Id | None = None
    source: Source = "person"
    basis: Literal["sample", "complaint"] | None = None
    reason: str = ""


class VerdictRows(Value, frozen=True, kw_only=True):
    rows: Annotated[list[VerdictRow], Meta(max_length=limits.BATCH_COMMANDS)]
    match: Name | None = None  # a tag, or `conversation`


class RowOutcome(Struct, kw_only=True):
    outcome: Literal["recorded", "duplicate", "kept", "refused"]
    intent_id: str | None = None
    problem: str | None = None


def evaluation_id(name: str, time_ns: int, verdict: str) -> str:
    return f"{_EVALUATION}:{digest(name)[:12]}:{time_ns:020}:{verdict}"


def verdict_for(loop: Loop, review: Review) -> Verdict | None:
    """What to record, unless the intent has it. The ids of its commands tell what it has heard."""
    verdict = review.verdict
    if verdict is None or review.how == "once":
        return verdict
    if review.how == "standing":
        return _standing(loop, verdict)
    span = loop.trace.spans.get(review.span or "")
    return _evaluated(loop, verdict, span.id if span and span.kind == "tool" else None)


def _standing(loop: Loop, verdict: Verdict) -> Verdict | None:
    """New only if it differs from what the same kind of file said last."""
    origin, last, number = f"{verdict.id}-{verdict.source}", None, 1
    if verdict.action_id:
        origin += f"-{digest(verdict.action_id)[:12]}"
    while said := [it for it in ("right", "wrong") if f"{origin}-{number}-{it}" in loop.commands]:
        last, number = said[0], number + 1
    if last == verdict.verdict:
        return None
    return replace(verdict, id=f"{origin}-{number}-{verdict.verdict}")


def _evaluated(loop: Loop, verdict: Verdict, action_id: str | None) -> Verdict | None:
    """Wrong while the latest result of any evaluator is, in whatever order results come."""
    prefix = f"{action_id}:" if action_id else ""
    own_id = prefix + verdict.id
    if own_id in loop.commands:
        return None
    heard = [it for it in loop.commands if it.startswith(f"{prefix}{_EVALUATION}:")]
    results = (it.removeprefix(prefix).split(":") for it in sorted([*heard, own_id]))
    latest = {tuple(result[:2]): result[-1] for result in results}
    overall: Literal["right", "wrong"] = "wrong" if "wrong" in latest.values() else "right"
    reason = verdict.reason
    if overall != verdict.verdict:
        reason = f"Another evaluation outweighs this one. {reason}"
    return replace(verdict, id=own_id, verdict=overall, action_id=action_id, reason=reason)
