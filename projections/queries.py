"""KPIs."""

from collections import defaultdict
from fractions import Fraction
from math import comb
from typing import Any

from brainloop.domain.figures import KpiQuery
from brainloop.domain.values import SECOND, Object, from_ns, zone_named
from brainloop.projections import downtime, periods
from brainloop.projections.clickhouse import ClickHouse
from brainloop.projections.downtime import Scope
from brainloop.projections.formulas import Kpi
from brainloop.projections.kpis import KPIS, SECTIONS, named
from brainloop.projections.selection import Selection

_LARGEST_K = 20
_TASKS = """
SELECT grp, runs, right_runs, count() AS tasks FROM (
    SELECT grp, count() AS runs, countIf(verdict = 'right') AS right_runs FROM {}
    WHERE verdict != '' AND mapContains(tags, 'task') GROUP BY grp, tags['task']
) GROUP BY grp, runs, right_runs ORDER BY runs, right_runs"""
DRIFT = """
SELECT grp, action, input FROM {}
ARRAY JOIN its_attempts.action AS action, its_attempts.input AS input, its_attempts.output AS output
WHERE input != 0 GROUP BY grp, action, input HAVING min(output) != max(output)"""


def kpis(clickhouse: ClickHouse, scope: Scope, query: KpiQuery) -> Object | list[Object]:
    """One object, or with `by` a list of them in the order of their groups."""
    zone = zone_named(query.tz)
    names = dict.fromkeys(filter(None, map(str.strip, query.only.split(","))))
    wanted = [named(name) for name in names] or KPIS
    selection = Selection(scope.project, query, query.by, query.tz)
    asked = _queries(scope, selection, wanted)
    results = clickhouse.query([*asked.values()], selection.parameters, fresh=query.fresh)
    tables = defaultdict(list, zip(asked, results.tables, strict=True))

    freshness = {"as_of": from_ns(scope.now_ns).isoformat(), "lag_events": results.lag}
    groups: dict[Any, Object] = defaultdict(
        lambda: {kpi.name: _nothing(kpi) for kpi in wanted} | freshness
    )
    for row in tables["totals"] + tables["spend"] + tables["reflexes"] + tables["drift"]:
        groups[row.pop("grp")].update({name[4:]: value for name, value in row.items()})
    for group, rows in _by_group(tables["tasks"]).items():
        most = min(_LARGEST_K, max(row["runs"] for row in rows))
        groups[group]["pass_k"] = [float(pass_k(rows, k)) for k in range(1, most + 1)]
    if "stalls" in asked:
        known, until_ns = list(groups) if query.by else [""], min(selection.until_ns, scope.now_ns)
        period = selection.since_ns, until_ns
        for group, (start, end) in _downtime(query, period, known, tables):
            groups[group]["downtime_s"] += (end - start) / SECOND
    if query.by is None:
        return groups[""]
    labels = {
        group: periods.label(group, query.by, zone)
        if query.by in periods.PERIODS
        else group or None
        for group in sorted(groups)
    }
    return [{"group": label, query.by: label} | groups[group] for group, label in labels.items()]


def pass_k(rows: list[Object], k: int) -> Fraction:
    enough = [row for row in rows if row["runs"] >= k]
    chances = (
        it["tasks"] * Fraction(comb(it["right_runs"], k), comb(it["runs"], k)) for it in enough
    )
    return Fraction(sum(chances), sum(it["tasks"] for it in enough))


def _queries(scope: Scope, selection: Selection, wanted: list[Kpi]) -> dict[str, str]:
    picked, names = selection.sql(), {kpi.name for kpi in wanted}
    spend, reflexes = ([it for it in wanted if it in SECTIONS[of]] for of in ("Spend", "Reflexes"))
    asked = {"totals": _totals(picked, [it for it in wanted if it not in spend + reflexes])}
    if spend:
        asked["spend"] = _totals(selection.sql(echoes=True), spend)
    if reflexes:
        asked["reflexes"] = _totals(selection.firings(), reflexes)
    if "pass_k" in names:
        asked["tasks"] = _TASKS.format(picked)
    if "drifting_inputs" in names:
        inputs = DRIFT.format(picked)
        asked["drift"] = f"SELECT grp, count() AS kpi_drifting_inputs FROM ({inputs}) GROUP BY grp"
    if "downtime_s" in names:
        asked["stalls"], asked["outages"] = downtime.queries(scope, selection)
    return asked


def _totals(picked: str, wanted: list[Kpi]) -> str:
    # Prefixed, so that a KPI's name never hides the column of the same name.
    columns = ["grp", *(f"{kpi.sql} AS kpi_{kpi.name}" for kpi in wanted if kpi.sql)]
    return f"SELECT {', '.join(columns)} FROM {picked} GROUP BY grp"


def _nothing(kpi: Kpi) -> Any:
    return (
        0.0 if kpi.name == "downtime_s" else {"count": 0, "counts": {}, "rates": []}.get(kpi.unit)
    )


def _by_group(rows: list[Object]) -> dict[Any, list[Object]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["grp"]].append(row)
    return grouped


def _downtime(
    query: KpiQuery, period: periods.Interval, groups: list[Any], tables: dict[str, list[Object]]
) -> list[tuple[Any, periods.Interval]]:
    """Disjoint intervals, each with its group."""
    stalls, outages = tables["stalls"], downtime.of_agent(tables["outages"], query.agent)
    if query.by in periods.PERIODS:
        down, zone = downtime.merged(stalls + outages, *period), zone_named(query.tz)
        return [part for it in down for part in periods.split(it, query.by or "", zone)]
    stalls_of, by_agent = _by_group(stalls), query.by == "agent"
    if by_agent:
        groups = [*{*groups, *stalls_of, *(row["agent"] for row in outages)} - {""}]
    return [
        (group, interval)
        for group in groups
        for interval in downtime.merged(
            stalls_of[group] + downtime.of_agent(outages, group if by_agent else None), *period
        )
    ]
