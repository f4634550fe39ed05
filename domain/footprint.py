"""Whether a condition could take too much memory on given values, worked out before it runs.

The CEL library bounds iterations but not sizes, and keeps much of what it makes until the end.
"""

from collections.abc import Mapping
from itertools import chain

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from brainloop.domain.syntax import INDEX, Node
from brainloop.domain.values import Json

_ITERATIONS = 10_000  # the library's own limit, over all the macros of a condition
_VALUE_BYTES = 24
_LONG_NAME = 256  # of a field; each error for a missing one holds a copy
_CHOICE = "_?_:_"
_NESTS = (list, dict)
# These give a number, a time or a boolean. Any other function is taken to copy its arguments.
_SMALL = frozenset(
    {"_&&_", "_||_", "!_", "_==_", "_!=_", "_<_", "_<=_", "_>_", "_>=_", "@in"}
    | {"_-_", "-_", "_*_", "_/_", "_%_", "size", "sum", "int", "double", "timestamp", "duration"}
    | {"contains", "startsWith", "endsWith", "matches", "indexOf", "lastIndexOf"}
)
_GROWTH = {"format": 64, "quote": 2}  # the most bytes that one can become
_encode = msgspec.json.Encoder(enc_hook=repr).encode


def copies(node: Node) -> bool:
    """If not, it takes no more memory than its input, and needs no estimate."""
    match node:
        case Node("call", "@in", (item, Node("collection", _, options))):
            return any(map(copies, (item, *options)))
        case Node("call", function, parts):
            by_number = function in ("_+_", INDEX) and any(it.kind == "constant" for it in parts)
            if not (by_number or function in _SMALL or function == _CHOICE):
                return True
        case Node("collection"):
            return True
        case Node("field", name) if len(name) > _LONG_NAME:
            return True
    return any(map(copies, node.parts))


def fits(tree: Node, variables: Mapping[str, Json], most_bytes: int) -> bool:
    try:
        _Estimate(most_bytes).of(tree, {name: _Part([it]) for name, it in variables.items()}, 1)
    except MemoryError:
        return False
    return True


class _Part(Struct, frozen=True):
    """What a part of a condition gives, over all the times that it is evaluated.

    Of the input, that is each of `values` at most `repeats` times, or if an index `picks`, any
    one of them so many times. Of what the condition makes, only the bytes are known, and the
    `length` of a list.
    """

    values: list[Json] | None = None
    repeats: int = 1
    picks: int = 0
    made: int = 0
    length: int = _ITERATIONS
    is_split: bool = False  # so its texts are far less than the list of them

    @property
    def bytes(self) -> int:
        if self.values is None:
            return self.made
        if self.picks:
            return self.picks * max(map(_bytes, self.values), default=0)
        return self.repeats * _bytes(self.values)

    def text_lengths(self) -> tuple[int, int]:
        """The least and the most."""
        if self.values is None:
            return 0, self.made
        lengths = [len(it.encode()) for it in self.values if type(it) is str] or [0]
        return min(lengths), max(lengths)

    def are_lists(self) -> bool:
        return self.values is not None and all(type(it) is list for it in self.values)

    def times(self, n: int) -> "_Part":
        repeats, picks = (min(it * n, _ITERATIONS) for it in (self.repeats, self.picks))
        return replace(self, repeats=repeats, picks=picks, made=self.made * n)

    def field(self, name: str) -> "_Part":
        if self.values is None:
            return _Part(made=self.made)
        found = [it[name] for it in self.values if type(it) is dict and name in it]
        return _Part(found, self.repeats, self.picks)

    def items(self, *, keys: bool) -> tuple["_Part", int]:
        """Also the most that one list or map has."""
        if self.values is None:
            most = self.made // _VALUE_BYTES
            return _Part(made=most if self.is_split else self.made), min(self.length, most)
        nests = [it for it in self.values if type(it) in _NESTS]
        inner = (it if keys or type(it) is list else it.values() for it in nests)
        return _Part(list(chain(*inner)), self.repeats), max(map(len, nests), default=0)


class _Estimate:
    def __init__(self, most_bytes: int) -> None:
        self._left = most_bytes

    def of(self, node: Node, scope: dict[str, _Part], times: int) -> _Part:
        """`times` is how often the node can be evaluated."""
        match node:
            case Node("variable", name) if name in scope:
                return scope[name]
            case Node("variable" | "constant" | "text", text):
                return _Part([text], times)
            case Node("macro" | "gathering"):
                return self._macro(node, scope, times)
            case Node("binding", name, (value, user)):
                return self.of(user, scope | {name: self.of(value, scope, times)}, times)
            case Node("call", "_+_", (Node("constant"), added)):  # so a macro gathers its items
                return self.of(added, scope, times)
        parts = [self.of(it, scope, times) for it in node.parts]
        if node.kind == "field":
            self._take(times * len(node.text))
            return parts[0].field(node.text)
        if node.kind == "collection":
            made = self._take(times * _VALUE_BYTES) + self._copy(parts)
            return _Part(made=made, length=len(parts))
        if node.text == _CHOICE and node.parts[2].kind == "constant":  # so `filter` picks them
            return parts[1]
        return self._call(node.text, parts, times)

    def _macro(self, node: Node, scope: dict[str, _Part], times: int) -> _Part:
        items = self.of(node.parts[0], scope, times)
        if node.kind == "gathering" and not items.are_lists():
            self._copy([items])  # a map is copied to have its keys sorted
        item, length = items.items(keys=True)
        length = min(length, _ITERATIONS)
        inside = {outer: it.times(length) for outer, it in scope.items()} | {node.text: item}
        each = min(times * length, _ITERATIONS)
        if items.values is not None and (test := _test_of_filter(node)):
            self.of(test, inside, each)
            return replace(items, values=[list(it) for it in items.values if type(it) in _NESTS])
        gathered = self.of(node.parts[1], inside, each)
        return _Part(made=gathered.bytes + times * _VALUE_BYTES, length=length)

    def _call(self, function: str, arguments: list[_Part], times: int) -> _Part:
        match function, arguments:
            case _ if function in _SMALL:
                return _Part([0], times)
            case "_[_]", [nest, key]:
                self._copy([key])  # into the error, if it is missing
                return replace(nest.items(keys=False)[0], picks=times)
            case "_?_:_", [_, *either]:
                return _Part(made=self._copy(either))
            case "_+_", [_Part([list() as first]), _Part([list() as second])]:
                self._copy(arguments)
                return _Part([first + second], times)
            case "split", [text, *_]:
                return _Part(made=self._copy([text], _VALUE_BYTES), is_split=True)
            case "join", [texts, between]:
                size = texts.bytes
                made = size + size // _VALUE_BYTES * between.text_lengths()[1]
            case "replace", [text, old, new, *_]:
                (shortest, _), (_, longest) = old.text_lengths(), new.text_lengths()
                growth = max(1, -(-longest // shortest)) if shortest else 1 + longest
                made = text.bytes * growth
            case _:
                return _Part(made=self._copy(arguments, _GROWTH.get(function, 1)))
        return _Part(made=self._take(made))

    def _copy(self, parts: list[_Part], growth: int = 1) -> int:
        return sum(self._take(it.bytes * growth) for it in parts)

    def _take(self, size: int) -> int:
        self._left -= size
        if self._left < 0:
            raise MemoryError
        return size


def _test_of_filter(macro: Node) -> Node | None:
    """Only of a `filter`, which gives nothing but items of its input."""
    match macro.parts[1]:
        case Node("call", "_?_:_", (test, Node("call", "_+_", (_, gathered)), Node("constant"))):
            if gathered == Node("collection", parts=(Node("variable", macro.text),)):
                return test
    return None


def _bytes(value: Json) -> int:
    data = _encode(value)
    return len(data) + _VALUE_BYTES * (1 + data.count(b","))
