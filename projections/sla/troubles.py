"""What the figures give cause to alert on."""

from collections.abc import Iterator
from fractions import Fraction

from brainloop.domain.alerts import Kind, Trouble
from brainloop.domain.figures import Filter
from brainloop.domain.sla import (
    Counts,
    Objective,
    Sla,
    budget,
    duration,
    months_on,
    outcome_of,
    segments,
)
from brainloop.domain.values import SECOND, Object, counted
from brainloop.projections.clickhouse import ClickHouse
from brainloop.projections.downtime import Scope
from brainloop.projections.selection import Selection
from brainloop.projections.sla import words
from brainloop.projections.sla.counting import Counter, overlap_s
from brainloop.projections.sla.measures import MEASURES

_MINUTE, _HOUR = 60 * SECOND, 3600 * SECOND
# A long window, a short one that shows it still goes on, and how many times too fast both must be.
_BURNS = (
    (_HOUR, 5 * _MINUTE, Fraction("14.4"), "hour"),
    (6 * _HOUR, 30 * _MINUTE, Fraction(6), "6 hours"),
    (72 * _HOUR, 6 * _HOUR, Fraction(1), "3 days"),
)
_FEWEST_FAULTS = 3
_MOSTLY_SPENT = Fraction(3, 4)
_RECENT_MINUTES, _SPIKE_INTENTS, _SPIKE_FACTOR = 15, 5, 3
_SPIKES: dict[Kind, tuple[str, str]] = {
    "rejections": ("has(rulings.ruling, 'rejected')", "had a step rejected"),
    "action_failures": ("has(attempts.first_failure, true)", "had an action fail"),
}


def of_agents(clickhouse: ClickHouse, scope: Scope) -> Iterator[Trouble]:
    selection = Selection(scope.project, Filter())
    recent_ns = scope.now_ns - _RECENT_MINUTES * _MINUTE
    first_ns = recent_ns - 24 * _HOUR
    # A late verdict is no activity, and nor is an import of old runs, with their times or without.
    active_ns = "coalesce(started_ns + toInt64(latency_s * 1e9), if(observed, 0, last_ns))"
    spikes = ", ".join(
        f"countIf(recent AND {sql}) AS {kind}, countIf(NOT recent AND {sql}) AS usual_{kind}"
        for kind, (sql, _) in _SPIKES.items()
    )
    activity = f"""
        WITH {active_ns} >= {recent_ns} AS recent
        SELECT agent, countIf(recent) AS intents, countIf(NOT recent) AS usual_intents, {spikes},
            countIf(recent AND missed_deadline) AS late
        FROM {selection.sql(when=f"last_ns >= {first_ns} AND {active_ns} >= {first_ns}")}
        GROUP BY agent ORDER BY agent"""
    waits = f"""
        SELECT agent, count() AS intents, min(last_ns) AS since_ns
        FROM {selection.sql(when=f"state = 'waiting_human' AND last_ns < {recent_ns}")}
        GROUP BY agent ORDER BY agent"""
    active, waiting = clickhouse.query([activity, waits], selection.parameters, fresh=False).tables
    for row in active:
        yield from _of_activity(row)
    for row in waiting:
        longest = duration((scope.now_ns - row["since_ns"]) // _MINUTE * 60)
        message = f"{counted(row['intents'], 'intent')} waiting for a person, for up to {longest}."
        yield Trouble(kind="waiting_approvals", about=row["agent"], message=message)


def of_sla(clickhouse: ClickHouse, scope: Scope, sla: Sla) -> Iterator[Trouble]:
    now_ns = scope.now_ns
    month = sla.day_of(now_ns).replace(day=1)
    cuts = [(now_ns - window) for burn in _BURNS for window in burn[:2]]
    every = segments(sla, min(month, sla.day_of(min(cuts))), months_on(month, 1), cuts)
    counted = [it for it in every if not it.excluded]
    this_month = [it for it in counted if it.day >= month]
    service_s = overlap_s((0, 2**63), [(it.start_ns, it.end_ns) for it in this_month])
    counter = Counter(clickhouse, scope, sla, every)
    for objective in sla.objectives:
        by = counter.counts(objective)
        recent = {now_ns - cut: by.over(it for it in counted if it.start_ns >= cut) for cut in cuts}
        if found := _spent(objective, by.over(this_month)) or _burn(objective, recent, service_s):
            about = f"{sla.name}: {words.promise(objective)}"
            about += f" ({objective.action})" if objective.action else ""
            yield Trouble(kind="burn_rate", about=about, message=found)


def _of_activity(row: Object) -> Iterator[Trouble]:
    lately = f"In the last {_RECENT_MINUTES} minutes"
    for kind, (_, what) in _SPIKES.items():
        share = row[kind] / (row["intents"] or 1)
        usual = row[f"usual_{kind}"] / (row["usual_intents"] or 1)
        if row[kind] >= _SPIKE_INTENTS and share >= _far_above(usual, _SPIKE_FACTOR, least=0.1):
            before = f", against {usual:.0%} in the day before" if row["usual_intents"] else ""
            found = f"{lately} {row[kind]:,} of {counted(row['intents'], 'intent')} {what}{before}."
            yield Trouble(kind=kind, about=row["agent"], message=found)
    if row["late"]:
        found = f"{lately} {counted(row['late'], 'intent')} ran past the deadline."
        yield Trouble(kind="missed_deadlines", about=row["agent"], message=found)


def _spent(objective: Objective, month: Counts) -> str | None:
    """Verdicts can come weeks late, and then no recent window shows them."""
    allowed = budget(objective, month)
    if not month.bad or month.bad < _MOSTLY_SPENT * allowed:
        return None
    outcome = outcome_of(objective, month, MEASURES[objective.kpi].sampled)
    # Early in a month one fault is a large share. That is no news, unless none is allowed.
    if objective.kpi != "downtime" and allowed and month.bad < _FEWEST_FAULTS:
        return None
    used = f"{float(month.bad / allowed):.0%} of" if allowed else "More than"
    return f"{used} this month's budget is used. {words.sentence(objective, month, outcome)}"


def _burn(objective: Objective, recent: dict[int, Counts], service_s: Fraction) -> str | None:
    downtime = objective.kpi == "downtime"
    allowed = objective.limit / (service_s or 1) if downtime else objective.allowed_share
    for long, short, factor, name in _BURNS:
        windows, least = (recent[long], recent[short]), _far_above(float(allowed), float(factor))
        burning = all(it.bad and _bad_share(it) > least for it in windows)
        if allowed and burning and (downtime or recent[long].bad >= _FEWEST_FAULTS):
            rate = float(_bad_share(recent[long]) / allowed)
            return f"In the last {name} the budget was spent {rate:,.1f} times as fast as it lasts."
    return None


def _bad_share(counts: Counts) -> Fraction:
    return counts.bad / (counts.total + counts.unwatched)


def _far_above(share: float, factor: float, least: float = 0) -> float:
    """A large share cannot grow by the whole factor, so half the way to 100% is enough."""
    return max(least, min(share * factor, (1 + share) / 2))
