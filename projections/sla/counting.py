"""Counts each objective in each segment of time. Any period is then a sum of segments."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import date
from fractions import Fraction
from math import comb

from msgspec import Struct

from brainloop.domain.figures import Filter
from brainloop.domain.sla import Counts, Objective, Segment, Sla
from brainloop.domain.values import SECOND, Object, from_ns
from brainloop.projections import downtime, past, periods
from brainloop.projections.clickhouse import ClickHouse
from brainloop.projections.downtime import Scope
from brainloop.projections.kpis import ENDED
from brainloop.projections.periods import Interval
from brainloop.projections.selection import Selection
from brainloop.projections.sla.measures import MEASURES

_COVERAGE = f"""count() AS intents, countIf(NOT {ENDED}) AS open,
    countIf(state = 'completed') AS completed, countIf(verdict != '') AS verified,
    countIf(state = 'completed' AND verdict != '') AS completed_verified,
    countIf(verdict_source = 'person') AS by_person, countIf(verdict_source = 'check') AS by_check,
    countIf(verdict_source = 'program') AS by_program"""

_MONTH = "toStartOfMonth(toDateTime(intDiv({}, 1000000000), {{tz:String}}))"


class BySegment(dict[int, Counts]):
    def over(self, segments: Iterable[Segment]) -> Counts:
        return sum((self.get(it.start_ns, Counts()) for it in segments), Counts())


class Downtime(Struct):
    stalls: list[Object]
    outages: list[Object]
    counts: BySegment


class Counter:
    """For one SLA, from the events up to `position`, or from what is projected by now."""

    def __init__(
        self,
        clickhouse: ClickHouse,
        scope: Scope,
        sla: Sla,
        segments: list[Segment],
        position: int | None = None,
        table: str | None = None,  # `intents` at that position
    ) -> None:
        self._clickhouse, self._scope, self._sla = clickhouse, scope, sla
        self._segments, self._position, self._table = segments, position, table
        self._segment = f"roundDown(started_ns, {_array(it.start_ns for it in segments)})"

    def coverage(self) -> dict[int, Object]:
        selection = self._selection()
        sql = f"SELECT {self._segment} AS segment, {_COVERAGE} FROM {selection.sql()} GROUP BY 1"
        return {row.pop("segment"): row for row in self._rows(sql, selection)}

    def downtime(self) -> Downtime:
        selection = self._selection()
        queries = downtime.queries(self._scope, selection, self._position)
        stalls, record = (self._rows(sql, selection) for sql in queries)
        outages = downtime.outages(record, self._sla.agent)
        down = downtime.merged(stalls + outages, selection.since_ns, selection.until_ns)
        watched = periods.union(down + downtime.heartbeat(self._scope, record, self._sla.agent))
        counts, governed = BySegment(), self._governed_days()
        for it in self._segments:
            passed = it.start_ns, min(it.end_ns, self._scope.now_ns)
            known = overlap_s(passed, watched if it.day in governed else down)
            unwatched = overlap_s(passed, [passed]) - known
            counts[it.start_ns] = Counts(known - overlap_s(passed, down), known, unwatched)
        return Downtime(stalls, outages, counts)

    def _governed_days(self) -> set[date]:
        """The heartbeat says nothing of an agent that does not go through the Loop. So it counts
        in a month that has a governed intent: from that day, if its agent worked outside before."""
        selection = self._selection()
        sql = f"""SELECT min(started_ns) AS any_ns, minIf(started_ns, NOT observed) AS governed_ns
                  FROM {selection.sql()} GROUP BY {_MONTH.format("started_ns")}, agent
                  HAVING countIf(NOT observed) > 0"""
        starts = set()
        for row in self._rows(sql, selection):
            first, governed = self._sla.day_of(row["any_ns"]), self._sla.day_of(row["governed_ns"])
            starts.add(governed if first < governed else governed.replace(day=1))
        days = {it.day for it in self._segments}
        return {day for day in days if any(day.replace(day=1) <= it <= day for it in starts)}

    def counts(self, objective: Objective) -> BySegment:
        if objective.kpi == "downtime":
            return self.downtime().counts
        if objective.k:
            return self.repeats(objective.k, [it for it in self._segments if not it.excluded])
        selection, (good, total) = self._selection(objective), self._sql(objective)
        rows = selection.firings(self._position) if _of_reflexes(objective) else selection.sql()
        sql = f"""SELECT {self._segment} AS segment, sum({good}) AS good, sum({total}) AS total
                  FROM {rows} GROUP BY segment"""
        return BySegment(
            (row["segment"], Counts(Fraction(row["good"]), Fraction(row["total"])))
            for row in self._rows(sql, selection)
        )

    def worst(self, objective: Objective, counted: list[Segment], most: int) -> list[Object]:
        """Intents that count against it: those still open, then the slowest."""
        columns = """id, events, goal, started_ns, state, cause, verdict, verdict_source, review,
            latency_s, brain_s, harness_s, people_s, arrayDistinct(arrayMap(a -> [a.action, a.code],
            arrayFilter(a -> a.code != '' OR a.contradicted, its_attempts))) AS faults"""
        order = f"ORDER BY latency_s DESC NULLS FIRST, started_ns, id LIMIT {most}"
        return self._against(objective, columns, f"{self._within(counted)} {order}")

    def among(self, objective: Objective, ids: list[str]) -> set[str]:
        """Which of these intents count against it."""
        rows = self._against(objective, "id", "id IN {ids:Array(String)}", ids=ids)
        return {row["id"] for row in rows}

    def _against(
        self, objective: Objective, columns: str, rest: str, **more: object
    ) -> list[Object]:
        if _of_reflexes(objective) or not MEASURES[objective.kpi].part:
            return []
        selection, (good, total) = self._selection(objective), self._sql(objective)
        selection.parameters |= more
        sql = f"SELECT {columns} FROM {selection.sql()} WHERE ({good}) < ({total}) AND {rest}"
        return self._rows(sql, selection)

    def repeats(self, k: int, counted: list[Segment]) -> BySegment:
        """A task counts once a month, where its last verified run lies."""
        selection = self._selection()
        sql = f"""
            SELECT segment, runs, right_runs, count() AS tasks FROM (
                SELECT max({self._segment}) AS segment, count() AS runs,
                    countIf(verdict = 'right') AS right_runs
                FROM {selection.sql()}
                WHERE verdict != '' AND mapContains(tags, 'task') AND {self._within(counted)}
                GROUP BY {_MONTH.format("started_ns")}, tags['task'] HAVING runs >= {k}
            ) GROUP BY segment, runs, right_runs"""
        counts: dict[int, Counts] = defaultdict(Counts)
        for it in self._rows(sql, selection):
            chance = Fraction(comb(it["right_runs"], k), comb(it["runs"], k))
            counts[it["segment"]] += Counts(chance * it["tasks"], Fraction(it["tasks"]))
        return BySegment(counts)

    def nearest(self, what: str, name: str, declared: list[str], agent: str | None) -> str | None:
        """The known agent, tag or action that is spelt most like it: itself, if it is known."""
        selection = Selection(self._scope.project, Filter(agent=agent), by=what)
        selection.past = self._table
        selection.parameters |= {"name": name, "declared": declared}
        sql = f"""
            SELECT grp FROM (
                SELECT grp FROM {selection.sql()}
                UNION DISTINCT SELECT grp FROM {selection.firings(self._position)}
                UNION DISTINCT SELECT arrayJoin({{declared:Array(String)}})
            ) WHERE grp != '' ORDER BY grp != {{name:String}},
                editDistanceUTF8(lowerUTF8(grp), lowerUTF8({{name:String}})), grp LIMIT 1"""
        return next((row["grp"] for row in self._rows(sql, selection)), None)

    def _sql(self, objective: Objective) -> tuple[str, str]:
        measure = MEASURES[objective.kpi]
        part, whole = (
            sql.format(within_s=objective.within_s, now_ns=self._scope.now_ns)
            for sql in (measure.part, measure.whole)
        )
        return part if objective.at_least else f"({whole}) - ({part})", whole

    def _within(self, segments: list[Segment]) -> str:
        return f"has({_array(it.start_ns for it in segments)}, {self._segment})"

    def _selection(self, objective: Objective | None = None) -> Selection:
        picked = Filter(
            since=from_ns(self._segments[0].start_ns),
            until=from_ns(self._segments[-1].end_ns),
            agent=self._sla.agent,
            action=objective.action if objective else None,
            tag=tuple(f"{name}={value}" for name, value in self._sla.tags.items()),
        )
        selection = Selection(self._scope.project, picked, tz=self._sla.timezone)
        selection.past = self._table
        return selection

    def _rows(self, sql: str, selection: Selection) -> list[Object]:
        query = f"{sql} {past.ONE_SNAPSHOT}"
        return self._clickhouse.query([query], selection.parameters, fresh=False).tables[0]


def overlap_s(interval: Interval, others: list[Interval]) -> Fraction:
    return Fraction(periods.overlap_ns(interval, others), SECOND)


def _of_reflexes(objective: Objective) -> bool:
    return objective.kpi.startswith("reflex_")


def _array(numbers: Iterable[int]) -> str:
    return f"CAST({list(numbers)} AS Array(Int64))"
