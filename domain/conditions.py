"""CEL conditions, with the library's traps closed.

- Numbers are doubles, as in JSON, and mix freely with integer literals: 5 and 5.0 rule alike.
- The library cuts strings at U+0000, so conditions see U+FFFF in its place.
- It orders maps at random, so `map` and `filter` walk their keys sorted.
- It returns errors as truthy strings. Here only a boolean is an answer.
- It bounds iterations but not sizes, so what could multiply a value is bounded here.
- It copies each list that it is given, so `size(results.NAME)` is given the count alone.
"""

import math
import operator
import re
from collections.abc import Callable, Mapping
from functools import cache, lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_math, ext_strings

from brainloop.domain.limits import COMMAND_BYTES
from brainloop.domain.values import Json

_EXACT = 2**53
_STRING = r"""[rR](?:"[^"]*"|'[^']*')|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
_ORDERED_MACRO = re.compile(rf"({_STRING})|\.\s*(?=(?:map|filter)\s*\()")
_GROWING = re.compile(rf"({_STRING})|\.\s*(?=(?:replace|join)\s*\()")
_MACRO = re.compile(r"\.\s*(map|filter|all|exists|exists_one)\s*\(\s*(\w+)\s*,")
_COUNTED = re.compile(rf"({_STRING})|(?<![\w.])size\(results\.(\w+)\)")
COUNTS = "_counts"
_MOST_COPIES = 1000
_NUL_ESCAPE = re.compile(r"(\\\\)|\\(?:u0000|U00000000|[xX]00|000)")
_REFERENCE = re.compile(
    rf"{_STRING}|(?<![\w.])(params|constraints|intent|step|results|output|sample|{COUNTS})\b"
    r"""(?:\s*\.\s*(\w+)\b(?!\s*\()|\s*\[\s*["']([^"'\\]+)["']\s*\])?"""
)
VARIABLES = ("params", "constraints", "intent", "step", "results", "output", "sample")


class Unevaluable(Exception):
    """The text is for people: it may differ between versions of the library."""


class Condition:
    def __init__(self, source: str) -> None:
        self.source = source.strip()
        self.names = _names_in(source)
        counting = _with_counts(source)
        self.needs = _names_in(counting)  # what an evaluation must be given
        ordered = _ORDERED_MACRO.sub(lambda match: match[1] or ".ordered().", counting)
        ordered = _GROWING.sub(lambda match: match[1] or ".bounded_", ordered)
        ordered = _NUL_ESCAPE.sub(lambda match: match[1] or "\uffff", ordered)
        # The type checker refuses `1.5 > 1`, which the runtime handles well.
        self._program = _environment().compile(ordered, disable_check=True)

    def value(self, variables: Mapping[str, Json]) -> Json:
        return _from_cel(self._evaluate(variables).plain_value())

    def holds(self, variables: Mapping[str, Json]) -> bool:
        answer = self._evaluate(variables).value()
        if not isinstance(answer, bool):
            raise Unevaluable("it gave neither true nor false")
        return answer

    def _evaluate(self, variables: Mapping[str, Json]) -> cel.Value:
        try:
            result = self._program.eval(data=variables)
        except RuntimeError as error:
            raise Unevaluable(_plain(error)) from None
        if result.type() == cel.Type.ERROR:
            raise Unevaluable(_plain(result.value()))
        return result


condition = lru_cache(maxsize=20_000)(Condition)


def _names_in(source: str) -> dict[str, set[str | None]]:
    """For each variable, the fields that are named; None stands for the variable as a whole."""
    names: dict[str, set[str | None]] = {}
    for variable, field, key in _REFERENCE.findall(source):
        if variable:
            names.setdefault(variable, set()).add(field or key or None)
    return names


def _with_counts(source: str) -> str:
    if {"results", COUNTS} & {variable for _, variable in _MACRO.findall(source)}:
        return source
    return _COUNTED.sub(lambda match: match[1] or f"{COUNTS}.{match[2]}", source)


def mistake_in(source: str) -> str | None:
    """A syntax error, or an unknown variable or function, or too great a cost."""
    try:
        condition(source)
    except RuntimeError as error:
        return _plain(error)
    if _copies(source) > _MOST_COPIES:
        return f"its macros could copy one value over {_MOST_COPIES:,} times: split it up"
    try:
        _environment().compile(source)
    except RuntimeError as error:
        if unknown := re.search(r"undeclared reference to '([^']+)'", str(error)):
            return f"{unknown[1]!r} is not a known variable or function"
    return None


def _copies(source: str) -> int:
    """A macro that hands values on can multiply them by the times it names its variable."""
    code, copies = re.sub(rf"{_STRING}|//.*", "", source), 1
    for macro in _MACRO.finditer(code):
        end, depth = macro.end(), 1
        while depth and end < len(code):
            depth += (code[end] == "(") - (code[end] == ")")
            end += 1
        body = code[macro.end() : end]
        if macro[1] == "map" or _MACRO.search(body):
            copies *= len(re.findall(rf"(?<![\w.]){macro[2]}\b", body)) or 1
    return copies


def _check_length(length: int) -> None:
    if length > COMMAND_BYTES:
        raise ValueError(f"it would make a text of over {COMMAND_BYTES:,} characters")


def _replace(text: str, old: str, new: str, most: int = -1) -> str:
    _check_length(len(text) + text.count(old) * (len(new) - len(old)))
    return text.replace(old, new, most)


def _join(parts: list[str], between: str = "") -> str:
    _check_length(sum(map(len, parts)) + len(parts) * len(between))
    return between.join(parts)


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
def _environment() -> cel.Env:
    types = cel.Type
    a_list, a_map = types.List(types.DYN), types.Map(types.DYN, types.DYN)
    mixed = [(types.INT, types.DOUBLE), (types.DOUBLE, types.INT)]

    def arithmetic(sign: str, function: Callable[..., float], pairs: list[Any]) -> cel.FunctionDecl:
        overloads = [
            cel.Overload(f"mixed_{function.__name__}_{n}", types.DOUBLE, pair, impl=function)
            for n, pair in enumerate(pairs)
        ]
        return cel.FunctionDecl(f"_{sign}_", overloads)

    def bounded(function: Callable[..., str], *forms: list[Any]) -> cel.FunctionDecl:
        name = f"bounded{function.__name__}"
        overloads = [
            cel.Overload(f"{name}_{n}", types.STRING, form, is_member=True, impl=function)
            for n, form in enumerate(forms)
        ]
        return cel.FunctionDecl(name, overloads)

    ordered = [
        cel.Overload("ordered_list", a_list, [a_list], is_member=True, impl=list),
        cel.Overload("ordered_map", a_list, [a_map], is_member=True, impl=sorted),
    ]
    functions = [
        arithmetic("+", operator.add, mixed),
        arithmetic("-", operator.sub, mixed),
        arithmetic("*", operator.mul, mixed),
        arithmetic("/", operator.truediv, mixed),
        arithmetic("%", math.fmod, [*mixed, (types.DOUBLE, types.DOUBLE)]),
        cel.FunctionDecl("ordered", ordered),
        bounded(_replace, [types.STRING] * 3, [*[types.STRING] * 3, types.INT]),
        bounded(_join, [a_list], [a_list, types.STRING]),
        cel.FunctionDecl("sum", [cel.Overload("sum", types.DOUBLE, [a_list], impl=math.fsum)]),
    ]
    return cel.NewEnv(
        variables=dict.fromkeys(VARIABLES, types.DYN),
        extensions=[
            cel.CelExtension("brainloop", functions),
            ext_strings.ExtStrings(),
            ext_math.ExtMath(),
        ],
    )
