"""Reflexes' KPIs and firings, straight from their events."""

import msgspec

from brainloop.domain.reflexes import (
    FIRING,
    Firing,
    FiringQuery,
    ReflexFigures,
    ReflexFilter,
    ReflexQuery,
)
from brainloop.domain.values import SECOND, Object, from_ns, to_ns, zone_named
from brainloop.projections.clickhouse import ClickHouse
from brainloop.projections.kpis import BY_NAME

_CLOCK_SKEW_NS = 86_400 * SECOND  # by which a sensor's host may be ahead of the backend
_CONTENT = ", anyIf(content, version = 1) AS sample, anyIf(content, type = 'reflex.acted') AS said"
_FIGURES = """
    sum(seen) AS samples,
    sum(not_read) AS unreadable,
    sum(not_recorded) AS unrecorded,
    countIf(verdict != '') AS judged,
    countIf(status IN ('FAILED', 'TIMEOUT')) AS failures,
    {reflex_firings.sql} AS firings,
    {reflex_filtered_share.sql} AS filtered_share,
    {reflex_false_alarms.sql} AS false_alarms,
    {reflex_false_alarm_rate.sql} AS false_alarm_rate,
    {reflex_reaction_p50_s.sql} * 1000 AS reaction_p50_ms,
    {reflex_reaction_p99_s.sql} * 1000 AS reaction_p99_ms""".format_map(BY_NAME)
_MOMENT = "toDateTime(intDiv(start_ns, 1000000000), {tz:String})"
_GROUPS = {
    None: "''",
    "policy": "policy",
    "hour": f"formatDateTime({_MOMENT}, '%F %H:00%z')",
    "day": f"formatDateTime({_MOMENT}, '%F')",
    "month": f"formatDateTime({_MOMENT}, '%Y-%m')",
}
_PICKS = {
    "name": "name = {name:String}",
    "agent": "agent = {agent:String}",
    "policy": "{policy:String} IN (policy, splitByChar('@', policy)[1])",
    "since": "start_ns >= {since:Int64}",
    "until": "start_ns < {until:Int64}",
}
_VERDICTS = {
    None: "true",
    "right": "verdict = 'right'",
    "wrong": "verdict = 'wrong'",
    "any": "verdict != ''",
    "none": "verdict = ''",
}


def records(since_ns: int = 0, position: int | None = None, more: str = "") -> str:
    """SQL for one row a firing or watch. No column is moved by an event that arrived twice."""
    return f"""(
        SELECT stream,
            max(type = 'reflex.fired') AS fired,
            anyIf(facts.agent, version = 1) AS agent,
            anyIf(facts.name, version = 1) AS name,
            anyIf(facts.policy, version = 1) AS policy,
            anyIf(facts.action_type, version = 1) AS action_type,
            anyIf(facts.start_ns, version = 1) AS start_ns,
            max(facts.samples) AS seen,
            max(facts.unreadable) AS not_read,
            max(facts.unrecorded) AS not_recorded,
            max(facts.status) AS status,
            max(facts.reaction_ns) / 1e6 AS reaction_ms,
            argMaxIf(facts.verdict, version, type = 'reflex.judged') AS verdict
            {more}
        FROM events
        WHERE project = {{project:String}} AND startsWith(type, 'reflex.')
            AND opened_ns >= {since_ns - _CLOCK_SKEW_NS}
            {"" if position is None else f"AND position <= {position}"}
        GROUP BY stream HAVING min(version) = 1)"""


def figures(clickhouse: ClickHouse, project: str, query: ReflexQuery) -> list[ReflexFigures]:
    zone_named(query.tz)
    sql = f"""SELECT agent, name, {_GROUPS[query.by]} AS `group`, {_FIGURES}
              FROM {_picked(query)}
              GROUP BY agent, name, `group` ORDER BY agent, name, min(start_ns)"""
    return msgspec.convert(_rows(clickhouse, project, query, sql), list[ReflexFigures])


def firings(clickhouse: ClickHouse, project: str, query: FiringQuery) -> list[Firing]:
    sql = f"""SELECT * FROM {_picked(query, _CONTENT)} AND fired AND {_VERDICTS[query.verdict]}
              ORDER BY start_ns DESC, stream DESC LIMIT {query.limit} OFFSET {query.offset}"""
    return [_firing(row) for row in _rows(clickhouse, project, query, sql)]


def _picked(query: ReflexFilter, more: str = "") -> str:
    picks = ["true", *(sql for name, sql in _PICKS.items() if getattr(query, name))]
    since_ns = to_ns(query.since) if query.since else 0
    return f"{records(since_ns, more=more)} WHERE {' AND '.join(picks)}"


def _rows(clickhouse: ClickHouse, project: str, query: ReflexFilter, sql: str) -> list[Object]:
    given: Object = msgspec.structs.asdict(query) | {"project": project}
    given |= {name: to_ns(given[name]) for name in ("since", "until") if given[name]}
    parameters = {name: value for name, value in given.items() if f"{{{name}:" in sql}
    return clickhouse.query([sql], parameters, fresh=query.fresh).tables[0]


def _firing(row: Object) -> Firing:
    return Firing(
        id=row["stream"].removeprefix(FIRING),
        at=from_ns(row["start_ns"]),
        status=row["status"] or "UNKNOWN",
        message=msgspec.json.decode(row["said"] or "{}").get("message", ""),
        verdict=row["verdict"] or None,
        sample=msgspec.json.decode(row["sample"] or "{}").get("sample", {}),
        **{it: row[it] for it in ("agent", "name", "policy", "action_type", "reaction_ms")},
    )
