"""KPIs."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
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
_PLAIN = ("intents", "attempts", "spend", "firings", "drift")
_TASKS = """
SELECT grp, runs, right_runs, count() AS tasks FROM (
    SELECT grp, count() AS runs, countIf(verdict = 'right') AS right_runs FROM {}
    WHERE verdict != '' AND mapContains(tags, 'task') GROUP BY grp, tags['task']
) GROUP BY grp, runs, right_runs ORDER BY runs, right_runs"""
INPUTS = """
SELECT grp, action, input, min(output) != max(output) AS drifts FROM {}
ARRAY JOIN its_attempts.action AS action, its_attempts.input AS input, its_attempts.output AS output
WHERE input != 0 GROUP BY grp, action, input"""
_DOWNTIME = ("downtime_s", "watched_share")  # neither can be read without the other


def kpis(clickhouse: ClickHouse, scope: Scope, query: KpiQuery) -> Object | list[Object]:
    """One object, or with `by` a list of them in the order of their groups."""
    zone = zone_named(query.tz)
    names = dict.fromkeys(filter(None, map(str.strip, query.only.split(","))))
    names |= dict.fromkeys(_DOWNTIME if names.keys() & _DOWNTIME else ())
    wanted = [named(name) for name in names] or KPIS
    selection = Selection(scope.project, query, query.by, query.tz)
    asked = _queries(scope, query, selection, wanted)
    results = clickhouse.query([*asked.values()], selection.parameters, fresh=query.fresh)
    tables = defaultdict(list, zip(asked, results.tables, strict=True))

    freshness = {"as_of": from_ns(scope.now_ns).isoformat(), "lag_events": results.lag}
    groups: dict[Any, Object] = defaultdict(
        lambda: {kpi.name: _nothing(kpi) for kpi in wanted} | freshness
    )
    for row in (row for name in _PLAIN for row in tables[name]):
        groups[row.pop("grp")].update({name[4:]: value for name, value in row.items()})
    for group, rows in _by_group(tables["tasks"]).items():
        most = min(_LARGEST_K, max(row["runs"] for row in rows))
        groups[group]["pass_k"] = [_pass_k(rows, k) for k in range(1, most + 1)]
    if "stalls" in asked:
        period = selection.since_ns, min(selection.until_ns, scope.now_ns)
        _add_downtime(groups, scope, query, period, tables)
    if query.by is None:
        return groups[""]
    labels = {
        group: periods.label(group, query.by, zone)
        if query.by in periods.PERIODS
        else group or None
        for group in sorted(groups)
    }
    return [{"group": label, query.by: label} | groups[group] for group, label in labels.items()]


def _pass_k(rows: list[Object], k: int) -> float:
    enough = [row for row in rows if row["runs"] >= k]
    total = sum(it["tasks"] * comb(it["right_runs"], k) / comb(it["runs"], k) for it in enough)
    return float(total / sum(it["tasks"] for it in enough))


def _queries(
    scope: Scope, query: KpiQuery, selection: Selection, wanted: list[Kpi]
) -> dict[str, str]:
    """Those named in `_PLAIN` answer with `grp` and a column for each KPI."""
    picked, names = selection.sql(), {kpi.name for kpi in wanted}
    by_action, ungrouped = query.by == "action", Selection(scope.project, query)
    plain = defaultdict(list)
    for kpi in wanted:
        plain[_rows_of(kpi, by_action)].append(kpi)
    selects: dict[str, Callable[[str], str]] = {
        "intents": selection.select,
        "spend": partial(selection.select, spend=True),
        "firings": lambda columns: f"SELECT {columns} FROM {selection.firings()}",
        "attempts": partial(_by_attempt, ungrouped),
    }
    asked = {name: f"{selects[name](_columns(kpis))} GROUP BY 1" for name, kpis in plain.items()}
    if "pass_k" in names:
        asked["tasks"] = _TASKS.format(picked)
    if "drifting_inputs" in names:
        group, inputs = ("action", ungrouped.sql()) if by_action else ("grp", picked)
        asked["drift"] = f"""SELECT {group} AS grp, countIf(drifts) AS kpi_drifting_inputs
                             FROM ({INPUTS.format(inputs)}) GROUP BY 1"""
    if "downtime_s" in names:
        asked["stalls"], asked["record"] = downtime.queries(scope, selection)
        asked["work"] = f"""SELECT grp, min(started_ns) AS start, countIf(NOT observed) AS governed
                            FROM {picked} GROUP BY grp"""
    return asked


def _rows_of(kpi: Kpi, by_action: bool) -> str:
    if by_action and set(re.findall(r"its_\w+", kpi.sql or "")) == {"its_attempts"}:
        return "attempts"
    if kpi in SECTIONS["Reflexes"]:
        return "firings"
    return "spend" if kpi in SECTIONS["Spend"] else "intents"


def _columns(wanted: list[Kpi]) -> str:
    # Prefixed, so that a KPI's name never hides the column of the same name.
    return ", ".join(["grp", *(f"{kpi.sql} AS kpi_{kpi.name}" for kpi in wanted if kpi.sql)])


def _by_attempt(intents: Selection, columns: str) -> str:
    """A row for each attempt is several times quicker than each intent's list for each action."""
    field = re.compile(r"its_attempts\.(\w+)")
    joined = ", ".join(f"its_attempts.{it} AS one_{it}" for it in set(field.findall(columns)))
    joined = f"ARRAY JOIN its_attempts.action AS grp, {joined}"
    return intents.select(field.sub(r"[one_\1]", columns), joined=joined)


def _nothing(kpi: Kpi) -> Any:
    return {"count": 0, "counts": {}, "rates": []}.get(kpi.unit)


def _by_group(rows: list[Object]) -> dict[Any, list[Object]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["grp"]].append(row)
    return grouped


def _add_downtime(
    groups: dict[Any, Object],
    scope: Scope,
    query: KpiQuery,
    period: periods.Interval,
    tables: dict[str, list[Object]],
) -> None:
    """No known downtime is zero only where all the time was watched."""
    lost_ns = Counter[Any]()
    for group, (start, end) in _downtime(query, period, [*groups] if query.by else [""], tables):
        lost_ns[group] += end - start
    for group, share in _watched_shares(scope, query, period, tables):
        groups[group] |= {"watched_share": share, "downtime_s": 0.0 if share == 1 else None}
    for group, ns in lost_ns.items():
        groups[group]["downtime_s"] = ns / SECOND


def _watched_shares(
    scope: Scope, query: KpiQuery, period: periods.Interval, tables: dict[str, list[Object]]
) -> Iterator[tuple[Any, float]]:
    """The heartbeat says nothing of a group whose work does not go through the Loop."""
    watched_for = cache(partial(downtime.watched, scope, tables["record"]))
    first_ns = min((row["start"] for row in tables["work"]), default=0)
    for row in tables["work"]:
        start, end = period[0] if query.since else first_ns, period[1]
        if query.by in periods.PERIODS:
            _, own = next(periods.split((row["grp"], 2**63), query.by or "", zone_named(query.tz)))
            start, end = max(start, own[0]), min(end, own[1])
        elif not query.since:
            start = row["start"]
        watched = watched_for(row["grp"] if query.by == "agent" else query.agent)
        watched_ns = periods.overlap_ns((start, end), watched) if row["governed"] else 0
        yield row["grp"], watched_ns / max(1, end - start)


def _downtime(
    query: KpiQuery, period: periods.Interval, groups: list[Any], tables: dict[str, list[Object]]
) -> list[tuple[Any, periods.Interval]]:
    """Disjoint intervals, each with its group."""
    stalls, outages = tables["stalls"], downtime.outages(tables["record"], query.agent)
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
            stalls_of[group] + downtime.outages(outages, group if by_agent else None), *period
        )
    ]
