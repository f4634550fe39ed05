"""Lists of intents, of agents, and of the versions of actions."""

import json

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.figures import ActionVersion, Filter, IntentRow, ListQuery, Order, Period
from brainloop.domain.values import Object, from_ns
from brainloop.projections import formulas
from brainloop.projections.clickhouse import ClickHouse
from brainloop.projections.kpis import listable, named
from brainloop.projections.queries import INPUTS
from brainloop.projections.selection import Selection

_ORDERS: dict[Order, str] = {
    "newest": "started_ns DESC",
    "oldest": "started_ns",
    "slowest": "latency_s DESC NULLS LAST",
    "random": "sipHash64(id, {seed:UInt64})",
}
_IN_LABELS = """arrayExists(
    text -> positionCaseInsensitiveUTF8(text, {search:String}) > 0,
    arrayConcat([id, conversation], mapValues(tags), CAST(actions AS Array(String)))
)"""
# A transcript's system prompt, the one span with neither a kind nor a name, is in every run.
_IN_CONTENT = """positionCaseInsensitiveUTF8(content, {in_json:String}) > 0
    AND NOT (facts.spans.kind = ['other'] AND facts.spans.name = [''])"""


def intents(clickhouse: ClickHouse, project: str, query: ListQuery) -> list[IntentRow]:
    selection = _listed(project, query)
    sql = f"""
        SELECT id, state, agent, goal, started_ns, latency_s, length(actions) AS action_count,
            verdict, cause, conversation, observed, tags
        FROM {selection.sql()}
        ORDER BY {_ORDERS[query.order]}, id LIMIT {query.limit} OFFSET {query.offset}"""
    return [
        IntentRow(
            started_at=from_ns(row.pop("started_ns")),
            actions=row.pop("action_count"),
            **_or_null(row, "verdict", "cause", "conversation"),
        )
        for row in _rows(clickhouse, sql, selection, query)
    ]


def count(clickhouse: ClickHouse, project: str, query: ListQuery) -> int:
    selection = _listed(project, query)
    [row] = _rows(clickhouse, f"SELECT count() AS n FROM {selection.sql()}", selection, query)
    return int(row["n"])


def agents(clickhouse: ClickHouse, project: str, query: Filter) -> list[str]:
    selection = Selection(project, query)
    sql = f"SELECT agent FROM {selection.sql()} GROUP BY agent ORDER BY agent"
    return [row["agent"] for row in _rows(clickhouse, sql, selection, query)]


def period(clickhouse: ClickHouse, project: str, query: Filter) -> Period:
    selection = Selection(project, query)
    sql = f"SELECT minOrNull(started_ns), maxOrNull(started_ns) FROM {selection.sql()}"
    [row] = _rows(clickhouse, sql, selection, query)
    return Period(*(None if ns is None else from_ns(ns) for ns in row.values()))


def action_versions(clickhouse: ClickHouse, project: str, query: Filter) -> list[ActionVersion]:
    selection = Selection(project, query)
    attempts = f"{selection.sql()} ARRAY JOIN its_attempts AS it"
    statuses, codes = (formulas.tally("", "", "", f"[it.{it}]").sql for it in ("status", "code"))
    p50, p95 = (it.sql for it in formulas.percentiles("", "", "", "[it.seconds]", 50, 95))
    totals = f"""
        SELECT it.action AS action, it.version AS version, it.canary AS canary,
            count() AS tried, countIf(it.code != '') AS failures, {statuses} AS statuses,
            {codes} AS error_codes, {p50} AS p50_s, {p95} AS p95_s, avg(it.cpu_ms) AS cpu_mean_ms,
            max(it.peak_memory_mb) AS peak_memory_mb, count(it.matches_stable) AS compared,
            countIf(coalesce(it.matches_stable, false)) AS matched
        FROM {attempts} GROUP BY action, version, canary ORDER BY action, canary, version"""
    shared = f"""
        SELECT action, version, count() AS shared_inputs, countIf(same) AS same_outputs FROM (
            SELECT it.action AS action, groupUniqArray(it.version) AS versions,
                min(it.output) = max(it.output) AS same
            FROM {attempts} WHERE it.input != 0 AND it.version != ''
            GROUP BY action, it.input HAVING length(versions) > 1
        ) ARRAY JOIN versions AS version GROUP BY action, version"""
    rows, inputs = clickhouse.query(
        [totals, shared], selection.parameters, fresh=query.fresh
    ).tables
    inputs_of = {(row.pop("action"), row.pop("version")): row for row in inputs}
    return [
        ActionVersion(
            attempts=row.pop("tried"),
            **_or_null(row, "version"),
            **inputs_of.get((row["action"], row["version"]), {}),
        )
        for row in rows
    ]


def _or_null(row: Object, *names: str) -> Object:
    return row | {name: row[name] or None for name in names}


def _rows(clickhouse: ClickHouse, sql: str, selection: Selection, query: Filter) -> list[Object]:
    return clickhouse.query([sql], selection.parameters, fresh=query.fresh).tables[0]


def _listed(project: str, query: ListQuery) -> Selection:
    selection = Selection(project, query)
    selection.parameters["seed"] = query.seed
    filtered = selection.sql()
    if query.state:
        selection.where("state = {state:String}", state=query.state)
    if query.verdict:
        selection.where("verdict = {verdict:String}", verdict=query.verdict.replace("none", ""))
    kpis = ["false_successes"] * query.false_success + ["waiting_for_people"] * query.waiting
    for name in filter(None, (*kpis, query.having)):
        if not listable(kpi := named(name)):
            raise BrainLoopError("ERR_INVALID", f"`having` does not take {name}.")
        drifting = f"(SELECT action, input FROM ({INPUTS.format(filtered)}) WHERE drifts)"
        selection.where(str(kpi.behind).replace("$drifting", drifting))
    if query.search:
        sql = f"""{_IN_LABELS} OR concat('intent/', id) IN (
            SELECT stream FROM events WHERE project = {{project:String}} AND {_IN_CONTENT}
                AND opened_ns >= (SELECT min(opened_ns) FROM {filtered}))"""
        in_json = json.dumps(query.search, ensure_ascii=False)[1:-1]
        selection.where(sql, search=query.search, in_json=in_json)
    return selection
