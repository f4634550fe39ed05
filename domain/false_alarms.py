"""Finds the condition behind a reflex's false alarms.

It looks for one or two tests on a sample's fields that hold for many false alarms and for no firing
that was right. Sets of firings are bit masks, so a pair of tests costs one `&`.
"""

import json
import math
import operator
import re
from collections.abc import Collection, Iterator, Sequence
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from itertools import combinations, pairwise
from typing import NamedTuple

from brainloop.domain.conditions import condition, mistake_in
from brainloop.domain.constraints import is_number
from brainloop.domain.values import Json, Object

Field = tuple[str, ...]

_CHANCE = math.log(0.01)  # of a proposal, at most, if the samples do not explain false alarms
_CUTS = 16  # tried on a field in each direction
_PAIRED = 600  # the tests that are tried in pairs
_SIGNS = {">=": operator.ge, "<=": operator.le}


class _Test(NamedTuple):
    field: Field
    sign: str
    value: Json
    firings: int


def common_condition(when: str, samples: Sequence[Object], wrong: Sequence[bool]) -> str | None:
    """As CEL. The samples are those of judged firings, in order of time."""
    columns, false_alarms = _columns(samples), _mask(wrong)
    tests = [test for it in columns.items() for test in _tests(*it, false_alarms)]
    found = _least_likely_by_chance(tests, false_alarms, len(samples))
    if found is None:
        return None
    covered = found[0].firings & found[-1].firings
    # It reaches only as far as the evidence: it has all else that those false alarms share, and the
    # range of what set them off. A far stronger vibration in humid air must still fire.
    shared = (it for it in tests if it.firings & covered == covered)
    count, total = covered.bit_count(), len(samples)
    telling = [it for it in shared if _chance(count, it.firings, total, len(tests)) < _CHANCE]
    wanted = {(it.field, it.sign): it for it in (*telling, *found)}
    watched = condition(when).names.get("sample", set())
    for field, column in columns.items():
        if watched & {None, field[0]} and all(map(is_number, _among(column, covered))):
            wanted |= {(field, sign): _Test(field, sign, None, covered) for sign in _SIGNS}
    ordered = sorted(wanted.values(), key=lambda it: (it.field[0] in watched, it.field, it.sign))
    box = [_snug(it, columns[it.field], covered, ~false_alarms) for it in ordered]
    return " && ".join(f"{_spelt(it.field)} {it.sign} {_literal(it.value)}" for it in box)


def _columns(samples: Sequence[Object]) -> dict[Field, list[Json]]:
    rows = [dict(_flat(it, ())) for it in samples]
    fields = sorted({field for row in rows for field in row})
    return {field: [row.get(field) for row in rows] for field in fields}


def _flat(sample: Object, path: Field) -> Iterator[tuple[Field, Json]]:
    for key, value in sample.items():
        if isinstance(value, dict):
            yield from _flat(value, (*path, key))
        elif isinstance(value, str | bool) or (is_number(value) and abs(value) < 1e300):
            yield (*path, key), value


def _tests(field: Field, column: list[Json], false_alarms: int) -> Iterator[_Test]:
    numbers = [it for it in column if is_number(it)]
    if numbers and all(a < b for a, b in pairwise(numbers)):
        return  # a clock or a counter: a test on it would silence the reflex for good
    if numbers and max(map(abs, numbers)) > 1e9 and numbers == sorted(numbers):
        return  # a clock that is coarser than the firings
    seen = _among(column, false_alarms)
    labels = {it for it in seen if isinstance(it, str | bool)}
    if len(labels) <= _CUTS:
        for label in sorted(labels, key=str):
            same = _mask([type(it) is type(label) and it == label for it in column])
            yield _Test(field, "==", label, same)
    of_right = [it for it in _among(column, ~false_alarms) if is_number(it)]
    for sign, holds in _SIGNS.items():
        values = sorted({it for it in seen if is_number(it)}, reverse=sign == "<=")
        edge = (max if sign == ">=" else min)(of_right, default=None)
        clear = [it for it in values if edge is None or not holds(edge, it)]
        for value in {*values[:: len(values) // _CUTS + 1], *clear[:1]}:
            yield _Test(field, sign, value, _where(column, sign, value))


def _least_likely_by_chance(
    tests: list[_Test], false_alarms: int, total: int
) -> tuple[_Test, ...] | None:
    wrong, best, bar = false_alarms.bit_count(), None, _CHANCE

    def lift(test: _Test) -> int:
        return (test.firings & false_alarms).bit_count() * total - test.firings.bit_count() * wrong

    pairs = combinations(sorted(tests, key=lift, reverse=True)[:_PAIRED], 2)
    for choices, tried in ((zip(tests), len(tests)), (pairs, math.comb(len(tests), 2))):
        clean = (it for it in choices if not it[0].firings & it[-1].firings & ~false_alarms)
        widest = max(clean, key=_covered, default=None)
        if widest and (chance := _chance(_covered(widest), false_alarms, total, tried)) < bar:
            best, bar = widest, chance
    return best


def _chance(count: int, among: int, total: int, tried: int) -> float:
    """That `count` firings all lie among these, as a logarithm: Fisher's test, after Bonferroni."""
    size = among.bit_count()
    return math.log(tried) + sum(math.log((size - n) / (total - n)) for n in range(count))


def _covered(tests: Sequence[_Test]) -> int:
    return (tests[0].firings & tests[-1].firings).bit_count()


def _snug(test: _Test, column: list[Json], covered: int, right: int) -> _Test:
    """At the edge of the false alarms, rounded outward as far as lets no right firing in."""
    if test.sign == "==":
        return test
    least = test.sign == ">="
    edge = (min if least else max)(_among(column, covered))
    let_in = _where(column, test.sign, edge) & right
    for digits in range(2, 16):
        rounding = Context(digits, ROUND_FLOOR if least else ROUND_CEILING)
        value = float(rounding.plus(Decimal(repr(edge))))
        if _where(column, test.sign, value) & right == let_in:
            return test._replace(value=value)
    return test._replace(value=edge)


def _where(column: list[Json], sign: str, value: float) -> int:
    holds = _SIGNS[sign]
    return _mask([type(it) in (int, float) and holds(it, value) for it in column])


def _mask(flags: Collection[bool]) -> int:
    return int("0" + "".join("01"[it] for it in flags)[::-1], 2)


def _among(column: list[Json], mask: int) -> list[Json]:
    return [it for n, it in enumerate(column) if mask >> n & 1]


def _spelt(field: Field) -> str:
    def plain(key: str) -> bool:
        return bool(re.fullmatch(r"\w+", key)) and not mistake_in(f"sample.{key}")

    return "sample" + "".join(f".{it}" if plain(it) else f"[{_literal(it)}]" for it in field)


def _literal(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False).removesuffix(".0")
