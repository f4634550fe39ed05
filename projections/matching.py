"""Finds intents by the value of a tag."""

from collections.abc import Iterable

from brainloop.domain.values import Object
from brainloop.projections.clickhouse import ClickHouse

_TAGGED = """
SELECT id, conversation, tags[{tag:String}] AS value FROM intents FINAL
WHERE project = {project:String} AND governed_by = '' AND lowerUTF8(value) IN {values:Array(String)}
ORDER BY started_ns, opened_ns, id"""


def tagged(
    clickhouse: ClickHouse, project: str, tag: str, values: Iterable[str]
) -> dict[str, list[Object]]:
    """For each value its intents, oldest first. Letter case counts only where it tells apart."""
    lower = {value: value.lower() for value in values}
    parameters = {"project": project, "tag": tag, "values": list(lower.values())}
    alike: dict[str, list[Object]] = {}
    for row in clickhouse.query([_TAGGED], parameters, fresh=True).tables[0]:
        alike.setdefault(row["value"].lower(), []).append(row)
    return {
        value: [row for row in alike[key] if row["value"] == value] or alike[key]
        for value, key in lower.items()
        if key in alike
    }


def tag_names(clickhouse: ClickHouse, project: str) -> list[str]:
    sql = """SELECT DISTINCT arrayJoin(mapKeys(tags)) AS name FROM intents
             WHERE project = {project:String} LIMIT 10000"""
    rows = clickhouse.query([sql], {"project": project}, fresh=True).tables[0]
    return [row["name"] for row in rows]
