"""One month of an SLA."""

from collections.abc import Sequence
from datetime import date
from fractions import Fraction
from functools import partial
from itertools import chain, groupby, zip_longest

import msgspec

from brainloop.domain.project import Version
from brainloop.domain.sla import (
    Counts,
    Exclusion,
    Objective,
    Segment,
    Sla,
    budget,
    months_on,
    outcome_of,
    segments,
    value_of,
)
from brainloop.domain.sla_views import (
    Basis,
    Coverage,
    Day,
    Excluded,
    Incident,
    Interruption,
    Maintenance,
    ObjectiveResult,
    SlaReport,
    Standing,
)
from brainloop.domain.values import Object, digest, from_ns
from brainloop.projections import past
from brainloop.projections.clickhouse import ClickHouse
from brainloop.projections.downtime import Scope
from brainloop.projections.sla import names, words
from brainloop.projections.sla.counting import BySegment, Counter, Downtime, overlap_s
from brainloop.projections.sla.measures import MEASURES

_LISTED = 10  # incidents, and outages
_GAPS = {"stopped": "The server was stopped.", "silent": "The server's heartbeat stopped."}


def time_at(clickhouse: ClickHouse, project: str, first: int, last: int) -> int:
    """The latest time among the project's events at these positions."""
    sql = f"""SELECT max(at_ns) AS ns FROM events
              WHERE project = {{project:String}} AND position BETWEEN {first} AND {last}"""
    return int(clickhouse.query([sql], {"project": project}, fresh=True).tables[0][0]["ns"])


def report(
    clickhouse: ClickHouse,
    scope: Scope,
    sla: Sla,
    month: date,
    basis: Basis | None,
    versions: Sequence[Version],
) -> SlaReport:
    """With a `basis`, it depends on nothing but its arguments and the events which that covers."""
    scope = msgspec.structs.replace(scope, beats=None) if basis else scope
    job = partial(_report, clickhouse, scope, sla, month, basis, versions)
    return past.computed_at(clickhouse, scope.project, basis.size, job) if basis else job(None)


def _report(
    clickhouse: ClickHouse,
    scope: Scope,
    sla: Sla,
    month: date,
    basis: Basis | None,
    versions: Sequence[Version],
    table: str | None,
) -> SlaReport:
    both = segments(sla, months_on(month, -1), months_on(month, 1))
    counter = Counter(clickhouse, scope, sla, both, basis.size if basis else None, table)
    period, down = _Month(month, both, counter.coverage()), counter.downtime()
    results = []
    for objective in sla.objectives:
        counts = down.counts if objective.kpi == "downtime" else counter.counts(objective)
        unfiltered = counter.repeats(objective.k, both) if objective.k else counts
        results.append(period.result(objective, counts, unfiltered))
    outcomes, outages = [it.outcome for it in results], _interruptions(down, period, scope.now_ns)
    start_ns, end_ns = period.all[0].start_ns, period.all[-1].end_ns
    idle = [it for it, result in zip(sla.objectives, results, strict=True) if not result.total]
    warnings = list(names.unknown(counter, sla, idle, versions))
    if scope.now_ns < start_ns:
        warnings.append(f"{month:%B %Y} has not begun.")
    return SlaReport(
        name=sla.name,
        customer=sla.customer,
        agent=sla.agent,
        tags=sla.tags,
        timezone=sla.timezone,
        service_hours=words.service_hours(sla.service_hours),
        month=f"{month:%Y-%m}",
        previous_month=f"{months_on(month, -1):%Y-%m}",
        as_of=from_ns(scope.now_ns),
        final=scope.now_ns >= end_ns,
        met=False if "Missed" in outcomes else set(outcomes) == {"Met"} or None,
        summary=words.summary(outcomes, scope.now_ns >= end_ns),
        warnings=warnings,
        objectives=results,
        incidents=_incidents(counter, sla, results, period.counted),
        outages=outages[:_LISTED],
        outage_count=len(outages),
        excluded=[
            period.excluded(reason, down.counts)
            for reason in sorted({it.excluded for it in period.all if it.excluded}, reverse=True)
        ],
        maintenance=[
            Maintenance(from_ns(it.start_ns), from_ns(it.end_ns), it.reason)
            for it in sla.maintenance
            if it.start_ns < end_ns and it.end_ns > start_ns
        ],
        coverage=Coverage(
            **{name: period.count(name, period.counted) for name in Coverage.__struct_fields__}
        ),
        terms_sha256=digest(msgspec.to_builtins(sla, enc_hook=str)),
        checkpoint=basis,
    )


class _Month:
    def __init__(self, month: date, both: list[Segment], coverage: dict[int, Object]) -> None:
        self._month, self._coverage = month, coverage
        self.all = [it for it in both if it.day >= month]
        self.counted = [it for it in self.all if not it.excluded]
        self._before = [it for it in both if it.day < month and not it.excluded]

    def count(self, name: str, within: list[Segment]) -> int:
        return sum(self._coverage.get(it.start_ns, {}).get(name, 0) for it in within)

    def result(
        self, objective: Objective, counts: BySegment, unfiltered: BySegment
    ) -> ObjectiveResult:
        now, before = counts.over(self.counted), counts.over(self._before)
        standing, allowed = _standing(objective, now), budget(objective, now)
        return ObjectiveResult(
            **msgspec.structs.asdict(standing),
            kpi=objective.kpi,
            label=words.label(objective),
            promise=words.promise(objective),
            limit=float(objective.limit / (60 if objective.kpi == "downtime" else 1)),
            at_least=objective.at_least,
            sentence=words.sentence(objective, now, standing.outcome),
            change=words.change(objective, now, before, months_on(self._month, -1)),
            definition=MEASURES[objective.kpi].definition,
            budget_used=float(now.bad / allowed) if allowed and now.total else None,
            previous=_standing(objective, before),
            without_exclusions=_standing(objective, unfiltered.over(self.all)),
            days=[
                Day(day, **_numbers(objective, counts.over(it for it in its if not it.excluded)))
                for day, its in groupby(self.all, key=lambda it: it.day)
            ],
        )

    def excluded(self, reason: Exclusion, down: BySegment) -> Excluded:
        within = [it for it in self.all if it.excluded == reason]
        time = down.over(within)
        return Excluded(
            reason=reason,
            hours=float((time.total + time.unwatched) / 3600),
            intents=self.count("intents", within),
            downtime_s=float(time.bad),
        )


def _standing(objective: Objective, counts: Counts) -> Standing:
    outcome = outcome_of(objective, counts, MEASURES[objective.kpi].sampled)
    return Standing(
        **_numbers(objective, counts),
        shown=words.shown(objective, counts),
        met={"Met": True, "Missed": False}.get(outcome),
        outcome=outcome,
    )


def _numbers(objective: Objective, counts: Counts) -> Object:
    def plain(number: Fraction) -> int | float:
        return int(number) if number.denominator == 1 else float(number)

    value = value_of(objective, counts)
    return {
        "good": plain(counts.good),
        "total": plain(counts.total),
        "unwatched_s": plain(counts.unwatched),
        "value": None if value is None else float(value),
    }


def _incidents(
    counter: Counter, sla: Sla, results: list[ObjectiveResult], counted: list[Segment]
) -> list[Incident]:
    """The objectives take turns, missed ones first, so that no kind of fault hides another."""
    pairs = sorted(zip(sla.objectives, results, strict=True), key=lambda it: it[1].met is not False)
    hurt = [objective for objective, result in pairs if result.good < result.total]
    worst = [counter.worst(it, counted, _LISTED) for it in hurt]
    rows = {row["id"]: row for row in chain(*zip_longest(*worst)) if row}
    chosen = list(rows.values())[:_LISTED]
    hits = [(it, counter.among(it, [row["id"] for row in chosen])) for it in hurt]

    def incident(row: Object) -> Incident:
        against = [objective for objective, ids in hits if row["id"] in ids]
        return Incident(
            intent_id=row["id"],
            version=row["events"],
            goal=row["goal"],
            started_at=from_ns(row["started_ns"]),
            state=row["state"],
            latency_s=row["latency_s"],
            against=list(dict.fromkeys(map(words.label, against))),
            cause=words.cause(row, slow=any(it.within_s is not None for it in against)),
        )

    return sorted(map(incident, chosen), key=lambda it: (-len(it.against), it.started_at))


def _interruptions(down: Downtime, period: _Month, now_ns: int) -> list[Interruption]:
    counted = [(it.start_ns, min(it.end_ns, now_ns)) for it in period.counted]
    causes = [(row, f"Intent {row['id']} stood stalled by a failed action.") for row in down.stalls]
    for row in down.outages:
        declared = f"Declared: {row['reason']}" if row["reason"] else "A declared outage."
        causes.append(
            (row, _GAPS[row["reason"]] if row["type"] == "heartbeat.missed" else declared)
        )
    found = [
        Interruption(
            start=from_ns(row["start"]), end=from_ns(row["end"]), counted_s=float(lost), cause=cause
        )
        for row, cause in causes
        if (lost := overlap_s((row["start"], row["end"]), counted))
    ]
    return sorted(found, key=lambda it: (-it.counted_s, it.start, it.cause))
