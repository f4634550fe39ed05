"""The `intents` table as it stood at a position in the log."""

import re
from collections.abc import Callable
from importlib.resources import files
from typing import TypeVar

from brainloop.domain.errors import BrainLoopError
from brainloop.projections.clickhouse import ClickHouse

T = TypeVar("T")

_RECOMPUTE = files(__package__).joinpath("intents.sql").read_text()
_BEFORE, _AFTER = re.split(
    r"(?s)/\* from here \*/.*/\* to here \*/", _RECOMPUTE.partition("INSERT INTO intents")[2]
)
_ROWS = "FROM intents FINAL WHERE project = {project:String}"
# The table is read twice in one query, and a row must not slip between the two.
ONE_SNAPSHOT = "SETTINGS enable_shared_storage_snapshot_in_query = 1"


def computed_at(clickhouse: ClickHouse, project: str, position: int, job: Callable[[str], T]) -> T:
    """Hands the job SQL for that table. Only intents with later events are worked out again."""
    standing = f"SELECT * {_ROWS} AND last_position <= {position}"
    moved = f"""SELECT project, opened_ns, concat('intent/', id) {_ROWS}
                AND first_position <= {position} AND last_position > {position}"""

    def rows(sql: str) -> list[dict[str, str]]:
        return clickhouse.query([sql], {"project": project}, fresh=False).tables[0]

    [held] = rows(f"SELECT groupBitmap(position) AS n FROM events WHERE position <= {position}")
    if lacking := position - int(held["n"]):
        message = (
            f"ClickHouse lacks {lacking:,} of the events that the checkpoint covers. Run "
            "`brainloop rebuild`; if that does not help, `brainloop doctor` says why."
        )
        raise BrainLoopError("ERR_BEHIND", message)
    # Planning the long way takes most of a query's time. A row that has moved never moves back.
    if not rows(f"{moved} LIMIT 1"):
        result = job(f"({standing})")
        if not rows(f"{moved} LIMIT 1"):
            return result
    row_type = ", ".join(f"{it['name']} {it['type']}" for it in rows("DESCRIBE intents"))
    events = f"position <= {position} AND (project, opened_ns, stream) IN ({moved})"
    again = f"SELECT untuple(CAST(tuple(*) AS Tuple({row_type}))) FROM ({_BEFORE}{events}{_AFTER})"
    return job(f"({standing} UNION ALL {again})")
