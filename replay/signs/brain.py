"""It thought wrong: the Harness did as it was told, and the request was at fault."""

import re
from collections import deque
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import NamedTuple

from brainloop.domain.commands import Input
from brainloop.domain.constraints import within
from brainloop.domain.incidents import Attempt, Evidence, Step
from brainloop.domain.loop import fingerprint
from brainloop.replay.fields import Field, fields, prose, shown, words
from brainloop.replay.signs.incident import Incident, Sign, asked, told

_STALE = timedelta(minutes=10)
_REPLACEMENTS_TRIED = 50  # the newest, for each request
_TAKEN = words("observed measured snapshot sampled captured fetched read cached taken timestamp as")
_IDENTITY = words("id version revision generation etag batch lot serial model type")
_VAGUE = re.compile(
    r"(the |a |an )?(\*|old(er)?|recent|soon|later|some|several|few|many|large|small|big|stale|"
    r"unused|usual|normal|appropriate|reasonable|suitable|enough|whatever|tbd|asap|roughly|about|"
    r"as (needed|necessary|appropriate|usual))( [\w ]{1,30})?",
    re.IGNORECASE,
)
_UNCLEAR = re.compile(r"ambigu|unclear|vague|stale|outdated|out.of.date|assum|guess", re.IGNORECASE)


class _Fact(NamedTuple):
    """A value that the Brain was told."""

    version: int
    source: str
    field: Field
    told_by: str
    span: str | None = None

    def evidence(self) -> Evidence:
        return Evidence(self.version, f"{self.told_by} {self.field}", self.span)


def stale_requests(incident: Incident) -> Iterator[Sign]:
    """A request carries a value that the record had replaced by the time it ran."""
    coming = deque(_replacements(incident))
    known: dict[frozenset[str], tuple[_Fact | None, _Fact]] = {}
    requested: set[tuple[frozenset[str], str]] = set()
    for step, attempt in incident.effects if coming else ():
        while coming and coming[0][1].version < attempt.version:
            old, new = coming.popleft()
            known[new.field.meaning] = old, new
            own_change = new.source != "input" and _as_key(new.field) in requested
            if (
                own_change and not incident.wrong
            ):  # to request the old value again is to put it back
                del known[new.field.meaning]
        name, given = (
            attempt.action,
            fields(attempt.params, lists=True) + fields(attempt.constraints),
        )
        requested.update(map(_as_key, given))
        for old, new in islice(reversed(known.values()), _REPLACEMENTS_TRIED):
            if used := _carried(given, old, new, incident.wrong):
                now = shown(new.field.value)
                summary = f"{name} was requested with {used}, though it was by then {now}."
                evidence = [*(it.evidence() for it in (old, new) if it), asked(step, attempt, used)]
                newest = "input" if new.source == "input" else "result or environment"
                fix = f"Deny {name} when `params.{used.path}` differs from the newest {newest}."
                yield _ambiguous(step, attempt, "stale", summary, evidence, fix)


def _as_key(field: Field) -> tuple[frozenset[str], str]:
    return field.meaning, shown(field.value)


def _carried(given: list[Field], old: _Fact | None, new: _Fact, wrong: bool) -> Field | None:
    """Without a verdict, only the old value under its own name is proof enough."""
    if any(it.value == new.field.value for it in given):
        return None
    for it in given:
        same_name = it.meaning == new.field.meaning
        if old and it.value == old.field.value:
            akin = it.meaning & new.field.meaning or len(str(it.value)) > 2 * it.is_number
            if same_name or (wrong and akin and not isinstance(it.value, bool)):
                return it
        elif same_name and wrong and new.source == "input":
            return it
    return None


def _replacements(incident: Incident) -> Iterator[tuple[_Fact | None, _Fact]]:
    """Old and new. An input replaces anything of that meaning; a source, only its own word."""
    by_source: dict[tuple[str, str], _Fact] = {}
    by_meaning: dict[frozenset[str], _Fact] = {}
    for new in sorted(_facts(incident), key=lambda it: it.version):
        place, meaning, supplied = (
            (new.source, new.field.path),
            new.field.meaning,
            new.source == "input",
        )
        old = by_meaning.get(meaning) if supplied else by_source.get(place)
        if old and old.field.value != new.field.value:
            yield old, new
        elif supplied:
            yield None, new
        by_source[place] = by_meaning[meaning] = new


def _facts(incident: Incident) -> Iterator[_Fact]:
    for step in incident.steps:
        for field in fields(step.environment):
            yield _Fact(step.version, "environment", field, "The Brain is shown")
    for _, it in incident.attempts:
        if it.outcome == "succeeded" and incident.reads(it.action):
            source, told_by = fingerprint(it.action, it.params), f"{it.action} gives"
            for field in fields(it.output):
                yield _Fact(it.version, source, field, told_by, it.span)
    for recorded in incident.case.history:
        if isinstance(recorded.event, Input):
            for field in fields(recorded.event.value):
                yield _Fact(
                    recorded.head.version, "input", field, f"{recorded.head.actor} supplies"
                )


def loose_requests(incident: Incident) -> Iterator[Sign]:
    """A request that left the Harness to guess, or that rested on an old view of the world."""
    for step, attempt in incident.final if incident.went_badly else ():
        if incident.reads(attempt.action):
            continue
        name, results = attempt.action, fields(attempt.output)
        given = fields(attempt.params) + fields(attempt.constraints)
        evidence = [asked(step, attempt), told(attempt)]
        exact = f"Declare a schema for {name} that requires exact `params` and `constraints`."
        fresh = f"Deny {name} unless what it rests on is fresh, by a rule on `step.environment`."
        vague = [it for it in given if isinstance(it.value, str) and _VAGUE.fullmatch(it.value)]
        vague = [it for it in vague if not it.words & words("reason note message text summary")]
        remarks = prose(attempt.code, attempt.message, *(it.path for it in results if it.value))
        if unclear := _UNCLEAR.search(remarks):
            kind = "stale" if unclear[0].lower().startswith(("stale", "out")) else "vague"
            summary = f"{name} itself found its request {kind}."
            yield _ambiguous(
                step, attempt, kind, summary, evidence, fresh if kind == "stale" else exact
            )
        elif attempt.outcome != "succeeded":
            continue
        elif vague:
            summary = f"{name} was requested with {vague[0]}, which the Harness had to interpret."
            yield _ambiguous(step, attempt, "vague", summary, evidence, exact, direct=False)
        elif old := _outdated(step, given, results):
            summary = f"{name} was requested on an old view of the world: {old}."
            evidence.insert(
                0, Evidence(step.version, f"The Brain is shown {shown(step.environment)}.")
            )
            yield _ambiguous(step, attempt, "stale", summary, evidence, fresh, direct=False)
        elif step.origin == "brain" and (chosen := _left_open(step, attempt, results)):
            summary = f"{name} was requested with no params or constraints, and chose {chosen}."
            yield _ambiguous(step, attempt, "vague", summary, evidence, exact, direct=False)


def _left_open(step: Step, attempt: Attempt, results: list[Field]) -> Field | None:
    if attempt.params or any(it.constraints for it in step.actions):
        return None
    return next((it for it in results if it.is_number and not it.words & _IDENTITY), None)


def _outdated(step: Step, given: list[Field], results: list[Field]) -> str | None:
    for it in fields(step.environment):
        if it.words & _TAKEN and (taken := _moment(it.value)) and step.at - taken > _STALE:
            return f"{it}, {(step.at - taken) / timedelta(minutes=1):,.0f} minutes before"
        in_seconds = it.words & words("age") and it.words & words("s sec seconds") and it.is_number
        if in_seconds and it.value > _STALE.total_seconds():
            return str(it)
        if not (it.words & _IDENTITY or any(request.value == it.value for request in given)):
            continue  # the action itself may have changed it
        for found in results:
            changed = found.meaning == it.meaning and found.value != it.value
            if changed and not any(request.value == found.value for request in given):
                return f"it was shown {it}, and the Harness found {shown(found.value)}"
    return None


def _moment(value: object) -> datetime | None:
    try:
        moment = datetime.fromisoformat(str(value)) if isinstance(value, str) else None
    except ValueError:
        return None
    return moment and (moment if moment.tzinfo else moment.replace(tzinfo=UTC))


def _ambiguous(
    step: Step,
    attempt: Attempt,
    kind: str,
    summary: str,
    evidence: list[Evidence],
    fix: str,
    direct: bool = True,
) -> Sign:
    return Sign(
        step=step,
        blame="brain",
        pattern="ambiguous_contract",
        direct=direct,
        action=attempt.action,
        cause=f"{attempt.action} is given a {kind} request",
        summary=summary,
        evidence=evidence,
        fix=fix,
    )


def wrong_requests(incident: Incident) -> Iterator[Sign]:
    """A request against the intent's own limits, or one that was given twice."""
    limits = [it for it in fields(incident.case.intent.constraints) if it.is_number]
    first: dict[str, Step] = {}
    for step, attempt in incident.effects:
        name = attempt.action
        for request in (it for it in fields(attempt.params) if it.is_number):
            for limit in (it for it in limits if it.meaning == request.meaning):
                if not within(limit.path, request.value, limit.value):
                    yield Sign(
                        step=step,
                        blame="brain",
                        action=name,
                        cause=f"{name} is requested against the intent's constraints",
                        summary=f"{name} was given {request}, though the intent says {limit}.",
                        evidence=[
                            Evidence(1, f"The intent has {limit}."),
                            asked(step, attempt, request),
                        ],
                        fix=f"Deny {name} when {request.path} breaks `constraints.{limit.path}`.",
                    )
        before = first.setdefault(fingerprint(name, attempt.params), step)
        if before is not step and incident.wrong and attempt.params:
            yield Sign(
                step=step,
                blame="brain",
                direct=False,
                action=name,
                cause=f"{name} is done twice",
                summary=f"{name} had succeeded at step {before.number}, and was requested again.",
                evidence=[asked(before, attempt), asked(step, attempt), told(attempt)],
                fix=f"Add a quota on {name} with `max_count: 1`, `per` what must not get it twice.",
            )


def empty_claims(incident: Incident) -> Iterator[Sign]:
    last = incident.steps[-1] if incident.steps else None
    if last and incident.wrong and last.kind == "finish" and not incident.effects:
        yield Sign(
            step=last,
            blame="brain",
            direct=False,
            cause="The Brain says it is done, and has changed nothing",
            summary="The Brain finished, though no action had changed anything.",
            evidence=[Evidence(last.version, f"It finishes: {shown(last.reason)}")],
            fix="Add a `done_when` that requires the result of the action that does the work.",
        )
