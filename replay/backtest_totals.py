"""What a backtest finds, in a temporary database, so that memory does not grow with history.

It holds ids, codes, digests and the amounts that quotas sum, and no other content.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import add, itemgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from brainloop.domain.incidents import IntentCounts, RuleFigures
from brainloop.domain.judgement import exceeds
from brainloop.domain.policy import Policy, Quota

_EXAMPLES = 3  # for each rule and verdict
_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE hits (intent, verdict, version, step, went_through, effect, rule, clause, n, note);
CREATE TABLE draws (key, at_ns, opened_ns, amount, intent, verdict, version, step, went_through);
CREATE TABLE shadows (rule PRIMARY KEY);
CREATE VIEW binding AS
    SELECT * FROM hits WHERE effect NOT IN ('allow', 'reroute') AND rule NOT IN shadows;
"""
_SETTLE = """
CREATE INDEX by_step ON hits (intent, step);
DELETE FROM hits WHERE effect = 'allow' AND EXISTS (
    SELECT 1 FROM binding WHERE intent = hits.intent AND step = hits.step
);
"""
_COUNTS = """count(DISTINCT intent), count(DISTINCT iif(verdict = 'right', intent, NULL)),
    count(DISTINCT iif(verdict = 'wrong', intent, NULL))"""
_DENIES = "effect IN ('deny', 'unevaluable')"
_TOTALS = {
    "denied": _DENIES,
    "asked": f"""effect = 'ask' AND NOT EXISTS (
        SELECT 1 FROM binding WHERE intent = hits.intent AND step = hits.step AND {_DENIES})""",
    "contradicted": "effect = 'contradict'",
    "rerouted": "effect = 'reroute'",
    "caught": "effect != 'allow'",
    "newly_denied": f"went_through AND ({_DENIES} OR effect = 'contradict')",
    "newly_allowed": "effect = 'allow'",
}


class Counts(Struct):
    """Of intents, and of their steps."""

    intents: int = 0
    right: int = 0
    wrong: int = 0
    steps: int = 0
    erased: int = 0
    unreadable: int = 0
    ungoverned: int = 0

    @property
    def any(self) -> bool:
        return bool(self.intents or self.erased or self.unreadable)


class Batch(Struct):
    """What was found in some intents. `hits` and `draws` are rows of those tables."""

    counts: Counts
    hits: list[tuple[Any, ...]] = []
    draws: list[tuple[Any, ...]] = []


class Totals:
    def __init__(self, draft: Policy) -> None:
        self.counts = Counts()
        self._quotas = {quota.id: quota for quota in draft.quotas}
        self._shadows = {it.id for it in draft.rules if it.shadow}
        self._shadows |= {it.id for it in draft.quotas if it.shadow}
        self._database = sqlite3.connect("")  # a temporary file
        self._database.executescript(_SCHEMA)
        self._database.executemany("INSERT INTO shadows VALUES (?)", zip(self._shadows))

    def close(self) -> None:
        self._database.close()

    def add(self, batch: Batch) -> None:
        self.counts = Counts(*map(add, astuple(self.counts), astuple(batch.counts)))
        self._database.executemany("INSERT INTO hits VALUES (?,?,?,?,?,?,?,?,?,NULL)", batch.hits)
        self._database.executemany("INSERT INTO draws VALUES (?,?,?,?,?,?,?,?,?)", batch.draws)

    def settle(self) -> None:
        """Call it once all is added."""
        rows = (
            (*place, quota.id, quota.clause, quota.message or denial)
            for _, quota, _, denial, place in self._requests()
            if denial
        )
        self._database.executemany("INSERT INTO hits VALUES (?,?,?,?,?,'deny',?,?,1,?)", rows)
        self._database.executescript(_SETTLE)

    def used_by_others(self, intent_id: str | None) -> dict[str, dict[str, float]]:
        """By intent and key: for that intent, or else for each that a quota denies."""
        found: dict[str, dict[str, float]] = {}
        for key, _, others, denial, place in self._requests():
            if place[0] == intent_id if intent_id else denial:
                found.setdefault(place[0], {}).setdefault(key, others)
        return found

    def _requests(self) -> Iterator[tuple[str, Quota, float, str | None, list[Any]]]:
        """Each, given all that really ran before it: others' use, and why it is denied if it is."""
        query = """SELECT key, amount, intent, verdict, version, step, went_through FROM draws
                   ORDER BY key, at_ns, opened_ns, rowid"""
        for key, draws in groupby(self._database.execute(query), itemgetter(0)):
            quota, used = self._quotas[key.split("/")[1]], 0.0
            most = (quota.max_count if key.endswith("/count") else quota.max_sum) or 0
            own: dict[str, float] = defaultdict(float)
            for _, amount, *place in draws:
                if place[2] is not None:
                    denial = None
                    if exceeds(used, amount, most):
                        denial = f"{used:g} of {most:g} is used; this needs {amount:g}."
                    yield key, quota, round(used - own[place[0]], 9), denial, place
                own[place[0]] += amount
                used = max(0.0, round(used + amount, 9))

    def overall(self) -> dict[str, IntentCounts]:
        query = f"SELECT {_COUNTS} FROM hits WHERE (effect = 'allow' OR rule NOT IN shadows) AND "
        return {
            name: IntentCounts(*self._database.execute(query + condition).fetchone())
            for name, condition in _TOTALS.items()
        }

    def rules(self) -> list[RuleFigures]:
        query = f"""
            SELECT rule, effect, max(clause), {_COUNTS}, sum(n) FROM (
                SELECT rule, effect, clause, intent, verdict, max(n) AS n FROM hits
                GROUP BY rule, effect, intent, step
            ) GROUP BY rule, effect ORDER BY 4 DESC, 1, 2"""
        rows = self._database.execute(query)
        return [
            RuleFigures(
                id=rule,
                effect=effect,
                clause=clause,
                shadow=effect != "allow" and rule in self._shadows,
                intents=intents,
                right=right,
                wrong=wrong,
                actions=actions,
            )
            for rule, effect, clause, intents, right, wrong, actions in rows
        ]

    def examples(self) -> list[tuple[Any, ...]]:
        """Intent, verdict, version, step, rule, effect, and a quota's message, by intent."""
        query = f"""
            SELECT intent, verdict, version, step, rule, effect, note FROM (
                SELECT intent, verdict, min(version) AS version, step, rule, effect, note,
                    row_number() OVER (PARTITION BY rule, effect, verdict ORDER BY intent DESC) AS n
                FROM hits GROUP BY rule, effect, intent
            ) WHERE n <= {_EXAMPLES} ORDER BY intent DESC"""
        return self._database.execute(query).fetchall()
