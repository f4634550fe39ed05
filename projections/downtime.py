"""Where downtime comes from: declared outages, gaps in the heartbeat, and stalled intents."""

from collections.abc import Iterable

from msgspec import Struct

from brainloop.domain.values import Object
from brainloop.projections import periods
from brainloop.projections.selection import Selection


class Scope(Struct, frozen=True):
    """A project at a moment."""

    project: str
    now_ns: int
    opened_ns: tuple[int, ...]  # of its `project` and `heartbeat` streams, which finds them quickly


def queries(scope: Scope, selection: Selection, position: int | None = None) -> list[str]:
    """For stalls, and for outages. Their rows have `start` and `end`, and can overlap."""
    last = 2**63 if position is None else position
    stalled = selection.sql(when=f"stalled_until_ns > {selection.since_ns}")
    stalls = f"""
        SELECT grp, id, stall.start_ns AS start, coalesce(stall.end_ns, {scope.now_ns}) AS end
        FROM {stalled} ARRAY JOIN stalls AS stall WHERE start < {selection.until_ns}"""
    outages = f"""
        SELECT DISTINCT facts.agent AS agent, stream = 'project' AS declared, version,
            if(declared, JSONExtractString(content, 'reason'), facts.cause) AS reason,
            coalesce(facts.start_ns, {_nanoseconds("facts.start")}) AS start,
            coalesce(facts.end_ns, {_nanoseconds("facts.end")}) AS end
        FROM events
        WHERE project = {{project:String}} AND opened_ns IN {[*scope.opened_ns]}
            AND stream IN ('project', 'heartbeat') AND position <= {last}
            AND type IN ('outage.declared', 'heartbeat.missed')"""
    return [stalls, outages]


def of_agent(outages: list[Object], agent: str | None) -> list[Object]:
    return [row for row in outages if agent is None or row["agent"] in ("", agent)]


def merged(rows: Iterable[Object], since_ns: int, until_ns: int) -> list[periods.Interval]:
    return periods.union((max(it["start"], since_ns), min(it["end"], until_ns)) for it in rows)


def _nanoseconds(text: str) -> str:
    return f"toUnixTimestamp64Nano(parseDateTime64BestEffortOrNull({text}, 9, 'UTC'))"
