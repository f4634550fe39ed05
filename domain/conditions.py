"""CEL conditions, with the library's traps closed.

- Numbers are doubles, as in JSON, and mix freely with integer literals: 5 and 5.0 rule alike.
- The library cuts strings at U+0000, so conditions see U+FFFF in its place.
- It orders maps at random, so `map` and `filter` walk their keys sorted.
- It copies what `map` and `filter` have gathered at each item, so they work in chunks.
- It keeps each text that it makes, so one that is the same for each item of a macro is made once.
- It returns errors as truthy strings. Here only a boolean is an answer.
- It bounds iterations but not sizes, so what a condition could make is estimated first.
- It copies each list that it is given, so `size(results.NAME)` is given the count alone.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_strings

from brainloop.domain import footprint, rewriting
from brainloop.domain.limits import CONDITION_BYTES
from brainloop.domain.rewriting import COUNTS
from brainloop.domain.syntax import reads, tree_of
from brainloop.domain.values import Json

VARIABLES = ("params", "constraints", "intent", "step", "results", "output", "sample")

_EXACT = 2**53
_TOO_MUCH = f"it could take more than {CONDITION_BYTES // 2**20} MiB of memory"


class Unevaluable(Exception):
    """The text is for people: it may differ between versions of the library."""


class Condition:
    def __init__(self, source: str) -> None:
        source = rewriting.normalised(source)
        _compile(source)  # so that a syntax error is told of the author's own text
        source = rewriting.copying_once(rewriting.with_counts(source))
        self._tree = tree_of(_compile(source).serialize())
        self._program = _compile(rewriting.in_chunks(source))
        self._copies = footprint.copies(self._tree)
        # For each variable, the fields that are read; None stands for the variable as a whole.
        self.needs: dict[str, set[str | None]] = {}  # what an evaluation must be given
        self.names: dict[str, set[str | None]] = {}  # as the author wrote them
        for variable, field in reads(self._tree):
            written = "results" if variable == COUNTS else variable
            if written in VARIABLES:
                self.needs.setdefault(variable, set()).add(field)
                self.names.setdefault(written, set()).add(field)

    def fits(self, variables: Mapping[str, Json]) -> bool:
        return not self._copies or footprint.fits(self._tree, variables, CONDITION_BYTES)

    def value(self, variables: Mapping[str, Json]) -> Json:
        return _from_cel(self._evaluate(variables).plain_value())

    def holds(self, variables: Mapping[str, Json]) -> bool:
        answer = self._evaluate(variables).value()
        if not isinstance(answer, bool):
            raise Unevaluable("it gave neither true nor false")
        return answer

    def _evaluate(self, variables: Mapping[str, Json]) -> cel.Value:
        if not self.fits(variables):
            raise Unevaluable(_TOO_MUCH)
        try:
            result = self._program.eval(data=variables)
        except RuntimeError as error:
            raise Unevaluable(_plain(error)) from None
        if result.type() == cel.Type.ERROR:
            raise Unevaluable(_plain(result.value()))
        return result


condition = lru_cache(maxsize=20_000)(Condition)


@lru_cache(maxsize=1)  # most conditions are not changed by rewriting
def _compile(source: str) -> cel.Expression:
    """The type checker refuses `1.5 > 1`, which the runtime handles well."""
    return _environment(rewritten=True).compile(source, disable_check=True)


def mistake_in(source: str) -> str | None:
    """A syntax error, or an unknown variable or function, or too great a cost."""
    try:
        if not condition(source).fits({}):
            return f"{_TOO_MUCH}, whatever it is given"
    except RuntimeError as error:
        return _plain(error)
    try:
        _environment(rewritten=False).compile(source)
    except RuntimeError as error:
        if unknown := re.search(r"undeclared reference to '([^']+)'", str(error)):
            return f"{unknown[1]!r} is not a known variable or function"
        if "maximum number of ERROR issues" in str(error):  # the checker gave up before the end
            return "it is too long to be checked: split it up"
    return None


def to_cel(value: Json) -> Json:
    kind = type(value)
    if kind is str:
        return value.replace("\0", "\uffff")
    if kind is dict:
        return {key.replace("\0", "\uffff"): to_cel(item) for key, item in value.items()}
    if kind is int:
        if _EXACT < abs(value) < 2**63:
            return value  # a long id stays exact
        return float(value) if abs(value) < 10**308 else math.inf if value > 0 else -math.inf
    if kind is list or kind is tuple:
        return [to_cel(item) for item in value]
    return value


def _from_cel(value: Any) -> Json:
    match value:
        case float() if math.isfinite(value):
            return int(value) if value.is_integer() and abs(value) <= _EXACT else value
        case str():
            return value.replace("\uffff", "\0")
        case int() | None:
            return value
        case list():
            return [_from_cel(item) for item in value]
        case dict():
            return {_from_cel(str(key)): _from_cel(value[key]) for key in sorted(value, key=str)}
    raise Unevaluable(f"it gave {value!r}, which is not JSON")


def _plain(error: object) -> str:
    first_line = str(error).partition("\n")[0]
    return re.sub(r"^(?:[A-Z_]+: )+(?:<input>:\d+:\d+: )?| \[[A-Z_]+\]$", "", first_line)


@cache
def _environment(*, rewritten: bool) -> cel.Env:
    """Only `rewritten` texts may use `lists.range`, which knows no bound."""
    types = cel.Type
    a_list, a_map = types.List(types.DYN), types.Map(types.DYN, types.DYN)
    mixed = [(types.INT, types.DOUBLE), (types.DOUBLE, types.INT)]

    def arithmetic(sign: str, function: Callable[..., float], pairs: list[Any]) -> cel.FunctionDecl:
        overloads = [
            cel.Overload(f"mixed_{function.__name__}_{n}", types.DOUBLE, pair, impl=function)
            for n, pair in enumerate(pairs)
        ]
        return cel.FunctionDecl(f"_{sign}_", overloads)

    functions = [
        arithmetic("+", operator.add, mixed),
        arithmetic("-", operator.sub, mixed),
        arithmetic("*", operator.mul, mixed),
        arithmetic("/", operator.truediv, mixed),
        arithmetic("%", math.fmod, [*mixed, (types.DOUBLE, types.DOUBLE)]),
        cel.FunctionDecl("sum", [cel.Overload("sum", types.DOUBLE, [a_list], impl=math.fsum)]),
    ]
    keys = cel.Overload("keys", a_list, [a_map], is_member=True, impl=sorted)
    extensions = [
        cel.CelExtension("numbers", functions),
        ext_strings.ExtStrings(),
        ext_math.ExtMath(),
    ]
    if rewritten:
        extensions.append(cel.CelExtension("keys", [cel.FunctionDecl("keys", [keys])]))
        extensions += [ext_bindings.ExtBindings(), ext_lists.ExtLists()]
    return cel.NewEnv(variables=dict.fromkeys(VARIABLES, types.DYN), extensions=extensions)
