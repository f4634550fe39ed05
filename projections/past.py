"""The `intents` table as it stood at a position in the log."""

import re
from importlib.resources import files

from brainloop.projections.clickhouse import ClickHouse

_RECOMPUTE = files(__package__).joinpath("intents.sql").read_text()
_BEFORE, _AFTER = re.split(
    r"(?s)/\* from here \*/.*/\* to here \*/", _RECOMPUTE.partition("INSERT INTO intents")[2]
)
# The table is read twice in one query, and a row must not slip between the two.
ONE_SNAPSHOT = "SETTINGS enable_shared_storage_snapshot_in_query = 1"


def intents_at(clickhouse: ClickHouse, position: int) -> str:
    """Most rows still stand. Only the intents that have had events since are worked out again."""
    [columns] = clickhouse.query(["DESCRIBE intents"], {}, fresh=False).tables
    row_type = ", ".join(f"{it['name']} {it['type']}" for it in columns)
    rows = "FROM intents FINAL WHERE project = {project:String}"
    changed = f"""position <= {position} AND (project, opened_ns, stream) IN (
        SELECT project, opened_ns, concat('intent/', id) {rows}
            AND first_position <= {position} AND last_position > {position})"""
    return f"""(
        SELECT * {rows} AND last_position <= {position}
        UNION ALL
        SELECT untuple(CAST(tuple(*) AS Tuple({row_type}))) FROM ({_BEFORE}{changed}{_AFTER})
    )"""
