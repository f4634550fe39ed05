"""Where downtime comes from, and when a server was there to see it."""

from collections.abc import Iterable

from msgspec import Struct

from brainloop.domain.alerts import GAP_NS
from brainloop.domain.values import Object
from brainloop.projections import periods
from brainloop.projections.periods import Interval
from brainloop.projections.selection import Selection


class Scope(Struct, frozen=True):
    """A project at a moment."""

    project: str
    now_ns: int
    opened_ns: tuple[int, ...]  # of its `project` and `heartbeat` streams, which finds them quickly
    beats: Interval | None  # the latest, which are in no event yet


def queries(scope: Scope, selection: Selection, position: int | None = None) -> list[str]:
    """For stalls, and for the record: outages, and the heartbeat as it was kept or missed.

    Their rows have `start` and `end`, and can overlap.
    """
    last = 2**63 if position is None else position
    stalled = selection.sql(when=f"stalled_until_ns > {selection.since_ns}")
    stalls = f"""
        SELECT grp, id, stall.start_ns AS start, coalesce(stall.end_ns, {scope.now_ns}) AS end
        FROM {stalled} ARRAY JOIN stalls AS stall WHERE start < {selection.until_ns}"""
    record = f"""
        SELECT DISTINCT facts.agent AS agent, type, version,
            if(stream = 'project', JSONExtractString(content, 'reason'), facts.cause) AS reason,
            coalesce(facts.start_ns, {_nanoseconds("facts.start")}) AS start,
            coalesce(facts.end_ns, {_nanoseconds("facts.end")}) AS end
        FROM events
        WHERE project = {{project:String}} AND opened_ns IN {[*scope.opened_ns]}
            AND stream IN ('project', 'heartbeat') AND position <= {last}
            AND type IN ('outage.declared', 'heartbeat.missed', 'heartbeat.kept')"""
    return [stalls, record]


def outages(record: list[Object], agent: str | None) -> list[Object]:
    """With no agent, those of every agent."""
    return [
        row
        for row in record
        if row["type"] != "heartbeat.kept" and (agent is None or row["agent"] in ("", agent))
    ]


def heartbeat(scope: Scope, record: list[Object], agent: str | None) -> list[Interval]:
    """When it was kept. A beat speaks for the time until the next one is overdue."""
    kept = [
        (row["start"], row["end"])
        for row in record
        if row["type"] == "heartbeat.kept" and row["agent"] in ("", agent)
    ]
    kept += [scope.beats] if scope.beats else []
    return periods.union((start, end + GAP_NS) for start, end in kept)


def watched(scope: Scope, record: list[Object], agent: str | None) -> list[Interval]:
    """When the heartbeat is known to have been kept, or missed."""
    missed = [(row["start"], row["end"]) for row in record if row["type"] == "heartbeat.missed"]
    return periods.union(heartbeat(scope, record, agent) + missed)


def merged(rows: Iterable[Object], since_ns: int, until_ns: int) -> list[Interval]:
    return periods.union((max(it["start"], since_ns), min(it["end"], until_ns)) for it in rows)


def _nanoseconds(text: str) -> str:
    return f"toUnixTimestamp64Nano(parseDateTime64BestEffortOrNull({text}, 9, 'UTC'))"
