"""A condition as a tree, read from the CEL library's own parse of it.

The library gives that parse only as a `cel.expr.ParsedExpr` on the wire, and has no Python class
for it. The numbers here are those of the fields in CEL's syntax.proto.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal, cast

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet
from msgspec import Struct

INDEX = "_[_]"
Kind = Literal[
    "constant", "text", "variable", "field", "call", "collection", "macro", "gathering", "binding"
]


class Node(Struct, frozen=True):
    """`text` is a literal text, or the name of a variable, field or function.

    A macro has the name of its variable, and two parts: what it goes through, and what it does
    with each item. A gathering is the macro `map` or `filter`. A binding has a name, its value and
    what uses it. A constant is a number, a boolean, null, or a macro's result so far.
    """

    kind: Kind
    text: str = ""
    parts: tuple["Node", ...] = ()


def tree_of(serialized: bytes) -> Node:
    return _node(_fields(_fields(serialized)[2][0])[2][0])


def reads(node: Node, bound: frozenset[str] = frozenset()) -> Iterator[tuple[str, str | None]]:
    """Each variable that it reads from outside, with the field, or None for all of it."""
    match node:
        case Node("variable", name) if name not in bound:
            yield name, None
        case Node("field", field, (Node("variable", name),)) if name not in bound:
            yield name, field
        case Node("macro" | "gathering" | "binding", name, (items, each)):
            yield from reads(items, bound)
            yield from reads(each, bound | {name})
        case _:
            for part in node.parts:
                yield from reads(part, bound)


def _node(data: bytes) -> Node:
    number, (body,) = max(_fields(data).items())  # past the id, a node has one field
    fields = _fields(body)

    def text(number: int) -> str:
        return b"".join(fields[number]).decode(errors="replace")

    def nodes(*numbers: int) -> tuple[Node, ...]:
        return tuple(_node(it) for number in numbers for it in fields[number])

    match number:
        case 3 if 6 in fields or 7 in fields:
            return Node("text", text(6) + text(7))
        case 4 if not text(1).startswith("@"):
            return Node("variable", text(1).lstrip("."))
        case 3 | 4:
            return Node("constant")
        case 5:
            return Node("field", text(2), nodes(1))
        case 6:
            return _call(text(2), nodes(1, 3))
        case 7:
            return Node("collection", parts=nodes(1))
        case 8:
            entries = map(_fields, fields[2])
            return Node(
                "collection", parts=tuple(_node(x) for it in entries for x in it[3] + it[4])
            )
    if text(1) == "#unused":
        return Node("binding", text(3), nodes(4, 7))
    gathers = nodes(4)[0].kind == "collection"
    return Node("gathering" if gathers else "macro", text(1), nodes(2, 6))


def _call(function: str, arguments: tuple[Node, ...]) -> Node:
    """`params["to"]` is `params.to`."""
    if function == INDEX and arguments[1].kind == "text":
        return Node("field", arguments[1].text, arguments[:1])
    return Node("call", function, arguments)


def _fields(data: bytes) -> dict[int, list[Any]]:
    fields = defaultdict(list)
    for field in cast(Any, UnknownFieldSet(Empty.FromString(data))):
        fields[field.field_number].append(field.data)
    return fields
