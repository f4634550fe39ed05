"""What each type of event holds: as lines that a release must keep, and as the manual's table."""

import msgspec
from msgspec import inspect

from brainloop.domain.catalog import TYPES


def promises():
    """A line for each field, with its default, which is not stored; and for each of its choices."""
    lines = set()
    for name, kind in TYPES.items():
        lines.add(name)
        for field in inspect.type_info(kind).fields:
            half = "content" if field.name in kind.content else "facts"
            lines.update(_of_field(f"{name} {half}", field, ()))
    return lines


def _of_field(path, field, within):
    path = f"{path}.{field.encode_name}"
    made = field.default_factory
    default = field.default if made is msgspec.NODEFAULT else made()
    yield f"{path} {'is required' if field.required else '= ' + _json(default)}"
    yield from _of_type(path, field.type, within)


def _of_type(path, info, within):
    match info:
        case inspect.StructType() if info.cls not in within:
            for field in info.fields:
                yield from _of_field(path, field, (*within, info.cls))
        case inspect.LiteralType():
            yield from (f"{path} can be {_json(it)}" for it in info.values)
        case inspect.UnionType(types=parts) | inspect.TupleType(item_types=parts):
            for part in parts:
                yield from _of_type(path, part, within)
        case (
            inspect.CollectionType(item_type=inner)
            | inspect.DictType(value_type=inner)
            | inspect.Metadata(type=inner)
        ):
            yield from _of_type(path, inner, within)


def _json(value):
    return msgspec.json.encode(value).decode()


def table():
    def names(kind, content):
        return ", ".join(it for it in kind.__struct_fields__ if (it in kind.content) == content)

    rows = [
        f"| `{name}` | {it.__doc__.splitlines()[0]} | {names(it, False)} | {names(it, True)} |"
        for name, it in sorted(TYPES.items())
    ]
    return "\n".join(["| Type | Meaning | Facts | Content |", "|---|---|---|---|", *rows])
