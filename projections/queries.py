"""KPIs and lists of intents."""

import json
from collections import defaultdict
from math import comb
from typing import Any
from zoneinfo import ZoneInfo

from brainloop.domain.requests import KpiQuery, ListQuery
from brainloop.domain.values import SECOND, Object, from_ns, zone_named
from brainloop.domain.views import IntentRow
from brainloop.projections import periods
from brainloop.projections.clickhouse import ClickHouse
from brainloop.projections.kpis import KPIS
from brainloop.projections.selection import Selection

_LARGEST_K = 20
_NOTHING = {kpi.name: {"count": 0, "counts": {}, "rates": []}.get(kpi.unit) for kpi in KPIS}
# Prefixed, so that a KPI's name never hides the column of the same name.
_COLUMNS = ", ".join(f"{kpi.sql} AS kpi_{kpi.name}" for kpi in KPIS if kpi.sql)

_TASKS = """
SELECT grp, runs, right_runs, count() AS tasks FROM (
    SELECT grp, count() AS runs, countIf(verdict = 'right') AS right_runs FROM {}
    WHERE verdict != '' AND mapContains(tags, 'task') GROUP BY grp, tags['task']
) GROUP BY grp, runs, right_runs ORDER BY runs, right_runs"""
_DRIFT = """
SELECT grp, count() AS inputs FROM (
    SELECT grp FROM {}
    ARRAY JOIN its_attempts.action AS action, its_attempts.input AS input,
        its_attempts.output AS output
    WHERE input != 0 GROUP BY grp, action, input HAVING min(output) != max(output)
) GROUP BY grp"""
_STALLS = (
    "SELECT grp, stall.start_ns AS start, stall.end_ns AS end FROM {} ARRAY JOIN stalls AS stall"
)
_OUTAGES = """
SELECT facts.agent AS agent,
    toUnixTimestamp64Nano(parseDateTime64BestEffort(facts.start, 9, 'UTC')) AS start,
    toUnixTimestamp64Nano(parseDateTime64BestEffort(facts.end, 9, 'UTC')) AS end
FROM events
WHERE project = {project:String} AND stream = 'project' AND type = 'outage.declared'
    AND opened_ns = {project_opened_ns:Int64}"""


def kpis(
    clickhouse: ClickHouse, project: str, project_opened_ns: int, query: KpiQuery, now_ns: int
) -> Object | list[Object]:
    """One object, or with `by` a list of them in the order of their groups."""
    zone = zone_named(query.tz)
    selection = Selection(project, query, query.by, query.tz)
    picked = selection.sql()
    results = clickhouse.query(
        [
            f"SELECT grp, {_COLUMNS} FROM {picked} GROUP BY grp",
            _TASKS.format(picked),
            _DRIFT.format(picked),
            _STALLS.format(selection.sql(at_any_time=True)),
            _OUTAGES,
        ],
        selection.parameters | {"project_opened_ns": project_opened_ns},
        fresh=query.fresh,
    )
    totals, tasks, drift, stalls, outages = results.tables
    freshness = {"as_of": from_ns(now_ns).isoformat(), "lag_events": results.lag}
    groups: dict[Any, Object] = defaultdict(lambda: _NOTHING | {"downtime_s": 0.0} | freshness)
    for row in totals:
        groups[row.pop("grp")].update({name[4:]: value for name, value in row.items()})
    for group, rows in _by_group(tasks).items():
        groups[group]["pass_k"] = _pass_k(rows)
    for row in drift:
        groups[row["grp"]]["drifting_inputs"] = row["inputs"]
    known = list(groups) if query.by else [""]
    for group, (start, end) in _downtime(query, selection, known, stalls, outages, zone, now_ns):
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


def intents(clickhouse: ClickHouse, project: str, query: ListQuery) -> list[IntentRow]:
    """Newest first."""
    selection = Selection(project, query)
    if query.state:
        selection.where("state = {state:String}", state=query.state)
    if query.verdict:
        selection.where("verdict = {verdict:String}", verdict=query.verdict.replace("none", ""))
    if query.false_success:
        selection.where("state = 'completed' AND verdict = 'wrong'")
    if query.search:
        in_json = json.dumps(query.search, ensure_ascii=False)[1:-1]
        selection.where(_SEARCH, search=query.search, in_json=in_json)
    sql = f"""
        SELECT id, state, agent, goal, started_ns, latency_s, length(actions) AS action_count,
            verdict, conversation, observed, tags
        FROM {selection.sql()}
        ORDER BY started_ns DESC, id LIMIT {query.limit} OFFSET {query.offset}"""
    [rows] = clickhouse.query([sql], selection.parameters, fresh=query.fresh).tables
    return [
        IntentRow(
            started_at=from_ns(row.pop("started_ns")),
            actions=row.pop("action_count"),
            verdict=row.pop("verdict") or None,
            conversation=row.pop("conversation") or None,
            **row,
        )
        for row in rows
    ]


_SEARCH = """
arrayExists(
    text -> positionCaseInsensitiveUTF8(text, {search:String}) > 0,
    arrayConcat([id, conversation], mapValues(tags), CAST(actions AS Array(String)))
) OR concat('intent/', id) IN (
    SELECT stream FROM events
    WHERE project = {project:String} AND positionCaseInsensitiveUTF8(content, {in_json:String}) > 0
)"""


def _by_group(rows: list[Object]) -> dict[Any, list[Object]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row["grp"]].append(row)
    return grouped


def _pass_k(rows: list[Object]) -> list[float]:
    chances = []
    for k in range(1, min(_LARGEST_K, max(row["runs"] for row in rows)) + 1):
        enough = [row for row in rows if row["runs"] >= k]
        total = sum(it["tasks"] * comb(it["right_runs"], k) / comb(it["runs"], k) for it in enough)
        chances.append(total / sum(it["tasks"] for it in enough))
    return chances


def _downtime(
    query: KpiQuery,
    selection: Selection,
    groups: list[Any],
    stalls: list[Object],
    outages: list[Object],
    zone: ZoneInfo,
    now_ns: int,
) -> list[tuple[Any, periods.Interval]]:
    """Disjoint intervals, each with its group."""

    def merged(rows: list[Object]) -> list[periods.Interval]:
        until_ns = min(selection.until_ns, now_ns)
        return periods.union(
            (max(row["start"], selection.since_ns), min(row["end"] or now_ns, until_ns))
            for row in rows
        )

    def outages_of(agent: str | None) -> list[Object]:
        return [row for row in outages if agent is None or row["agent"] in ("", agent)]

    if query.by in periods.PERIODS:
        down = merged(stalls + outages_of(query.agent))
        return [part for it in down for part in periods.split(it, query.by or "", zone)]
    stalls_of = _by_group(stalls)
    if query.by == "agent":
        groups = [*{*groups, *stalls_of, *(row["agent"] for row in outages_of(query.agent))} - {""}]
    return [
        (group, interval)
        for group in groups
        for interval in merged(
            stalls_of[group] + outages_of(group if query.by == "agent" else query.agent)
        )
    ]
