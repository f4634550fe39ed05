"""Picks the intents that a diagnosis or a backtest reads from the event store."""

from brainloop.domain.figures import Filter
from brainloop.domain.incidents import CausesQuery
from brainloop.domain.values import Object
from brainloop.projections.clickhouse import ClickHouse
from brainloop.projections.selection import Selection

_WENT_WRONG = """verdict = 'wrong'
    OR (verdict = '' AND (state = 'failed' OR arrayExists(x -> x, attempts.contradicted)))"""
# Runs have the same task if one agent made them, and they share the tag, or else the goal.
_TASK = "(agent, if(mapContains(tags, 'task'), concat('tag ', tags['task']), goal))"
_RIGHT_RUNS = f"""
SELECT id, right_ids FROM (SELECT *, {_TASK} AS task FROM {{picked}}) AS picked LEFT JOIN (
    SELECT task, groupArray(id) AS right_ids FROM (
        SELECT id, {_TASK} AS task FROM intents FINAL
        WHERE project = {{{{project:String}}}} AND verdict = 'right' AND task.2 != ''
            AND task IN (SELECT {_TASK} FROM {{picked}})
        ORDER BY started_ns DESC, id LIMIT 4 BY task
    ) GROUP BY task
) AS right_runs USING task ORDER BY started_ns DESC, id"""


def picked_ids(clickhouse: ClickHouse, project: str, picked: Filter) -> set[str]:
    selection = Selection(project, picked)
    sql = f"SELECT id FROM {selection.sql()}"
    [rows] = clickhouse.query([sql], selection.parameters, fresh=picked.fresh).tables
    return {row["id"] for row in rows}


def newest_incidents(
    clickhouse: ClickHouse, project: str, query: CausesQuery
) -> tuple[int, dict[str, list[str]]]:
    """How many there are, and for each of the newest the right runs of its task."""
    selection = Selection(project, query)
    selection.where(_WENT_WRONG)
    newest = f"""(SELECT id, agent, tags, goal, started_ns FROM {selection.sql()}
                  ORDER BY started_ns DESC, id LIMIT {query.limit})"""
    queries = [f"SELECT count() AS n FROM {selection.sql()}", _RIGHT_RUNS.format(picked=newest)]
    [total], rows = clickhouse.query(queries, selection.parameters, fresh=query.fresh).tables
    return total["n"], _by_id(rows)


def right_runs(clickhouse: ClickHouse, project: str, intent_id: str) -> list[str]:
    selection = Selection(project, Filter())
    selection.where("id = {id:String}", id=intent_id)
    sql = _RIGHT_RUNS.format(picked=selection.sql())
    [rows] = clickhouse.query([sql], selection.parameters, fresh=True).tables
    return _by_id(rows).get(intent_id, [])


def _by_id(rows: list[Object]) -> dict[str, list[str]]:
    return {row["id"]: [it for it in row["right_ids"] if it != row["id"]] for row in rows}
