"""Filters and groups as SQL. Users' text travels only as query parameters."""

from msgspec.structs import asdict

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.figures import Filter
from brainloop.domain.values import Object, to_ns
from brainloop.projections import reflexes
from brainloop.projections.periods import PERIODS

_TOUCHED = (
    "arrayDistinct(arrayConcat(CAST(actions AS Array(String)), arrayFlatten(rulings.actions)))"
)
_CONDITIONS = {
    "agent": "agent = {agent:String}",
    "action": f"has({_TOUCHED}, {{action:String}})",
    "model": "has(calls.model, {model:String})",
    "policy": "arrayExists(p -> {policy:String} IN (p, splitByChar('@', p)[1]), policies)",
    "conversation": "conversation = {conversation:String}",
    "code": "has(attempts.code, {code:String}) OR has(rulings.code, {code:String})"
    " OR cause = {code:String}",
    "rule": "has(rulings.rule, {rule:String}) OR has(arrayFlatten(rulings.shadow), {rule:String})",
    "verdict_source": "verdict_source = {verdict_source:String}",
}
# An intent counts once in each group that it belongs to, and in '' if there is none.
_GROUPS = {
    "agent": "[agent]",
    "action": _TOUCHED,
    "model": "arrayDistinct(calls.model)",
    "policy": "policies",
    "state": "[state]",
    "conversation": "[conversation]",
    "verdict_source": "[verdict_source]",
    "tag": "arrayMap((k, v) -> concat(k, '=', v), mapKeys(tags), mapValues(tags))",
}
_ARRAYS = {
    "action": {
        "actions": "x = {}",
        "attempts": "x.action = {}",
        "recoveries": "x.action = {}",
        "rulings": "has(x.actions, {})",
    },
    "model": {"calls": "x.model = {}"},
}
# One late verdict makes a small part span all of time, and FINAL then reads all that it overlaps,
# unless the key itself is bounded. Every version of a row has the same `opened_ns`.
_KEY_RANGE = """opened_ns BETWEEN ((
    SELECT tuple(min(opened_ns), max(opened_ns)) FROM intents
    WHERE project = {{project:String}} AND {}
) AS key_range).1 AND key_range.2"""
# The trace of a gated run adds nothing but its spend, and that only if the gate recorded none.
_SPENDS = """governed_by NOT IN (
    SELECT id FROM intents WHERE project = {project:String} AND id IN (
        SELECT governed_by FROM intents WHERE project = {project:String} AND governed_by != ''
    ) AND arrayExists(c -> coalesce(c.input_tokens, c.output_tokens) IS NOT NULL, calls))"""
# A reflex's firing belongs to no intent, and has only these.
_OF_FIRINGS = {
    "agent": ("agent", _CONDITIONS["agent"]),
    "action": ("action_type", "action_type = {action:String}"),
    "policy": ("policy", "{policy:String} IN (policy, splitByChar('@', policy)[1])"),
}


class Selection:
    def __init__(self, project: str, picked: Filter, by: str | None = None, tz: str = "UTC"):
        self.past: str | None = None  # the table at a checkpoint, in place of the present one
        given = {name: value for name, value in asdict(picked).items() if value is not None}
        self.parameters: Object = {"project": project, "tz": tz}
        self._by, self._picked = by, picked
        self.conditions = ["project = {project:String}"]
        for name, sql in _CONDITIONS.items():
            if name in given:
                self.where(sql, **{name: given[name]})
        for n, (key, _, value) in enumerate(tag.partition("=") for tag in picked.tag):
            sql = f"mapContains(tags, {{k{n}:String}}) AND tags[{{k{n}:String}}] = {{v{n}:String}}"
            self.where(sql, **{f"k{n}": key, f"v{n}": value})
        self.since_ns = to_ns(picked.since) if picked.since else 0
        self.until_ns = to_ns(picked.until) if picked.until else 2**63 - 1
        self._groups = self._groups_sql()

    def where(self, sql: str, **parameters: object) -> None:
        self.conditions.append(sql)
        self.parameters |= parameters

    def sql(self, when: str | None = None) -> str:
        """The selected intents, each with its `grp` and its arrays cut down as `its_…`.

        `when` stands in for the test that an intent started in the filter's period.
        """
        arrays = ", ".join(f"its_{array}" for arrays in _ARRAYS.values() for array in arrays)
        return f"({self.select(f'*, grp, {arrays}', when)})"

    def select(
        self, columns: str, when: str | None = None, *, spend: bool = False, joined: str = ""
    ) -> str:
        """The same without a subquery, so that only the fields in use are planned and read.

        `joined` is an ARRAY JOIN that takes the place of the selection's own, and names `grp`.
        """
        in_time = f"started_ns >= {self.since_ns} AND started_ns < {self.until_ns}"
        conditions = [*self.conditions, when or in_time, _SPENDS if spend else "governed_by = ''"]
        if (when or self._picked.since or self._picked.until) and not self.past:
            conditions.append(_KEY_RANGE.format(when or in_time))
        aliases = [
            f"{self._cut_down(dimension, array, keep)} AS its_{array}"
            for dimension, arrays in _ARRAYS.items()
            for array, keep in arrays.items()
        ]
        joined = joined or (f"LEFT ARRAY JOIN {self._groups} AS grp" if self._by else "")
        aliases += [] if joined else ["'' AS grp"]
        return f"""
            WITH {", ".join(aliases)} SELECT {columns} FROM {self.past or "intents FINAL"} {joined}
            WHERE {" AND ".join(f"({it})" for it in conditions)}"""

    def firings(self, position: int | None = None) -> str:
        """Reflexes' records, with `started_ns` and `grp` as intents have them."""
        by, given = self._by or "", _CONDITIONS.keys() & self.parameters.keys()
        conditions = [f"started_ns >= {self.since_ns} AND started_ns < {self.until_ns}"]
        conditions += [_OF_FIRINGS[it][1] if it in _OF_FIRINGS else "false" for it in given]
        group = _OF_FIRINGS[by][0] if by in _OF_FIRINGS else "''"
        group = f"{self._groups}[1]" if by in PERIODS else group
        return f"""(
            SELECT *, assumeNotNull(start_ns) AS started_ns, {group} AS grp
            FROM {reflexes.records(self.since_ns, position)}
            WHERE {" AND ".join(conditions + ["false"] * bool(self._picked.tag))}
        )"""

    def _cut_down(self, dimension: str, array: str, keep: str) -> str:
        wanted = [f"{{{dimension}:String}}"] if getattr(self._picked, dimension) else []
        wanted += ["grp"] if self._by == dimension else []
        test = " AND ".join(keep.format(value) for value in wanted)
        return f"arrayFilter(x -> {test}, {array})" if wanted else array

    def _groups_sql(self) -> str:
        by = self._by
        if by is None or by in _GROUPS:
            return _GROUPS.get(by or "", "")
        if by in PERIODS:
            moment = "toDateTime(intDiv(started_ns, 1000000000), {tz:String})"
            return (
                f"[toInt64({PERIODS[by].format(moment=moment, zone='{tz:String}')}) * 1000000000]"
            )
        if by.startswith("tag:"):
            self.parameters["by_tag"] = by.removeprefix("tag:")
            return "[tags[{by_tag:String}]]"
        known = ", ".join([*_GROUPS, "tag:KEY", *PERIODS])
        raise BrainLoopError("ERR_INVALID", f"Cannot group by {by!r}. Use one of: {known}.")
