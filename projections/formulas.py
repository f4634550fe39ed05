"""The kinds of KPI, as SQL. Each is given what one intent adds to it."""

from typing import Literal

from msgspec import Struct

from brainloop.domain.views import Unit


class Kpi(Struct, frozen=True):
    name: str
    label: str
    unit: Unit
    meaning: str
    sql: str | None = None  # None: worked out in `queries`, from a query of its own
    behind: str | None = None  # holds for the intents that the figure comes from
    ratio: tuple[str, str] | None = None  # what an intent adds to a rate's part and whole


def count(name: str, label: str, meaning: str, where: str) -> Kpi:
    return Kpi(name, label, "count", meaning, f"countIf({where})", where)


def total(name: str, label: str, meaning: str, each: str) -> Kpi:
    return Kpi(name, label, "count", meaning, f"sum({each})", f"{each} > 0")


def rate(name: str, label: str, meaning: str, part: str, whole: str) -> Kpi:
    sql = f"sum({part}) / nullIf(sum({whole}), 0)"
    return Kpi(name, label, "rate", meaning, sql, f"({part}) > 0", (part, whole))


def tally(name: str, label: str, meaning: str, values: str) -> Kpi:
    named = f"CAST(arrayFilter(v -> v != '', {values}) AS Array(String))"
    counts = f"sumMap({named}, arrayMap(v -> toUInt64(1), {named}))"
    sql = f"mapFromArrays({counts}.1, {counts}.2)"
    return Kpi(name, label, "counts", meaning, sql, f"notEmpty({named})")


def percentiles(name: str, label: str, meaning: str, values: str, *levels: int) -> list[Kpi]:
    fractions = ", ".join(str(level / 100) for level in levels)
    all_levels = f"quantilesExactInclusiveArray({fractions})({values})"
    return [
        Kpi(f"{name}_p{level}_s", f"{label} p{level}", "seconds", meaning,
            f"ifNotFinite({all_levels}[{n}], NULL)", f"arrayExists(v -> v IS NOT NULL, {values})")
        for n, level in enumerate(levels, start=1)
    ]  # fmt: skip


def wilson(side: Literal["low", "high"], wrong: str, checked: str) -> Kpi:
    part, n = f"sum({wrong})", f"nullIf(sum({checked}), 0)"
    z, sign = 1.959963984540054, "-" if side == "low" else "+"
    spread = f"{z} * sqrt({part} * (1 - {part} / {n}) + {z * z / 4})"
    bound = f"abs(round(({part} + {z * z / 2} {sign} {spread}) / ({n} + {z * z}), 12))"
    meaning = f"The {side} end of the false-success rate's 95% Wilson interval."
    return Kpi(f"false_success_rate_{side}", f"False-success rate, {side}", "rate", meaning, bound)


def mean_part(name: str, label: str, meaning: str, part: str) -> Kpi:
    return Kpi(name, label, "seconds", meaning, f"avgIf({part}, latency_s IS NOT NULL)")
