"""CEL conditions, with the library's traps closed.

- Numbers are doubles, as in JSON, and mix freely with integer literals: 5 and 5.0 rule alike.
- The library cuts strings at U+0000, so conditions see U+FFFF in its place.
- It orders maps at random, so `map` and `filter` walk their keys sorted.
- It copies what `map` and `filter` have gathered at each item, so they work in chunks.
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
from cel_expr_python.ext import ext_lists, ext_math, ext_strings

from brainloop.domain import footprint
from brainloop.domain.limits import CONDITION_BYTES
from brainloop.domain.syntax import reads, tree_of
from brainloop.domain.values import Json

COUNTS = "_counts"
VARIABLES = ("params", "constraints", "intent", "step", "results", "output", "sample")

_EXACT = 2**53
_TOO_MUCH = f"it could take more than {CONDITION_BYTES // 2**20} MiB of memory"
_QUOTES = ('"""', "'''", '"', "'")
_NOT_CODE = "|".join(
    ["//[^\n]*", *(rf"(?<!\w)[bB]?[rR]{it}.*?{it}|{it}(?:\\.|[^\\])*?{it}" for it in _QUOTES)]
)
_CHUNK = 100
_BRACKET = re.compile(rf"({_NOT_CODE})|(\.\s*(?:map|filter)\s*)?\(|\)", re.S)
_COUNTED = re.compile(rf"({_NOT_CODE})|(?<![\w.])size\(results\.(\w+)\)", re.S)
_HIDES_RESULTS = re.compile(rf"\(\s*(?:results|{COUNTS})\s*,")  # as a macro's variable
_NUL_ESCAPE = re.compile(r"(\\\\)|\\(?:u0000|U00000000|[xX]00|000)")


class Unevaluable(Exception):
    """The text is for people: it may differ between versions of the library."""


class Condition:
    def __init__(self, source: str) -> None:
        source = _with_counts(_NUL_ESCAPE.sub(lambda match: match[1] or "\uffff", source))
        self._tree = tree_of(_compile(source).serialize())
        self._program = _compile(_in_chunks(source))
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


def _compile(source: str) -> cel.Expression:
    """The type checker refuses `1.5 > 1`, which the runtime handles well."""
    return _environment(chunking=True).compile(source, disable_check=True)


def _with_counts(source: str) -> str:
    if _HIDES_RESULTS.search(source):
        return source
    return _COUNTED.sub(lambda match: match[1] or f"{COUNTS}.{match[2]}", source)


def _in_chunks(source: str) -> str:
    """`a.map(x, …)` becomes `a.chunks().map(_chunk, _chunk.map(x, …)).flatten()`."""
    closings: list[str] = []

    def rewritten(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        if match[0] == ")":
            return closings.pop()
        closings.append(")).flatten()" if match[2] else ")")
        return f".chunks().map(_chunk, _chunk{match[0]}" if match[2] else "("

    return _BRACKET.sub(rewritten, source)


def _chunks(items: list[Json] | dict[str, Json]) -> list[list[Json]]:
    ordered = sorted(items) if isinstance(items, dict) else items
    return [ordered[start : start + _CHUNK] for start in range(0, len(ordered), _CHUNK)]


def mistake_in(source: str) -> str | None:
    """A syntax error, or an unknown variable or function, or too great a cost."""
    try:
        if not condition(source).fits({}):
            return f"{_TOO_MUCH}, whatever it is given"
    except RuntimeError as error:
        return _plain(error)
    try:
        _environment(chunking=False).compile(source)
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
def _environment(*, chunking: bool) -> cel.Env:
    """Authors are held to the one without `chunking`, since `lists.range` knows no bound."""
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
    chunks = [
        cel.Overload(f"chunks_{n}", a_list, [of], is_member=True, impl=_chunks)
        for n, of in enumerate((a_list, a_map))
    ]
    extensions = [
        cel.CelExtension("numbers", functions),
        ext_strings.ExtStrings(),
        ext_math.ExtMath(),
    ]
    if chunking:
        extensions.append(cel.CelExtension("chunks", [cel.FunctionDecl("chunks", chunks)]))
        extensions.append(ext_lists.ExtLists())
    return cel.NewEnv(variables=dict.fromkeys(VARIABLES, types.DYN), extensions=extensions)
