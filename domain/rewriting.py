"""A condition's text, rewritten to mean the same and to cost the CEL library less.

Each function but `normalised` takes a text that is normalised and known to parse.
"""

import re
from collections.abc import Callable

COUNTS = "_counts"

_CHUNK = 100
_MOST_BOUND = 8  # each nests the condition once more, and the parser's depth is limited
_COPYING = ("lowerAscii", "upperAscii", "replace", "split")
_TEXT = "|".join(
    rf"(?<!\w)[bB]?[rR]{it}.*?{it}|{it}(?:\\.|[^\\])*?{it}" for it in ('"""', "'''", '"', "'")
)
_COMMENT = re.compile(rf"({_TEXT})|//[^\n]*", re.S)
_NUL_ESCAPE = re.compile(r"(\\\\)|\\(?:u0000|U00000000|[xX]00|000)")
_COUNTED = re.compile(rf"({_TEXT})|(?<![\w.])size\(results\.(\w+)\)", re.S)
_MACRO_VARIABLE = re.compile(r"\.\s*(?:map|filter|all|exists|exists_one)\s*\([\s(]*(\w+)")
_TOKEN = re.compile(
    rf"{_TEXT}|(?P<opening>\.\s*(?P<method>\w+)\s*\(|[(\[{{])|(?P<closing>[)\]}}])"
    r"|(?P<operator>[-+*/%<>=!&|?:,]|in\b)|\w+|.",
    re.S,
)


def normalised(source: str) -> str:
    """Without comments, and with U+FFFF for U+0000."""
    source = _COMMENT.sub(lambda match: match[1] or "", source)
    return _NUL_ESCAPE.sub(lambda match: match[1] or "\uffff", source)


def with_counts(source: str) -> str:
    """`size(results.NAME)` becomes `_counts.NAME`."""
    if {"results", COUNTS} & set(_MACRO_VARIABLE.findall(source)):
        return source
    return _COUNTED.sub(lambda match: match[1] or f"{COUNTS}.{match[2]}", source)


def copying_once(source: str) -> str:
    """In `words.exists(w, text.lowerAscii().contains(w))`, one copy of the text serves all."""
    varying = set(_MACRO_VARIABLE.findall(source))
    names: dict[str, str] = {}

    def named(receiver: str, method: str, arguments: str) -> str | None:
        if method not in _COPYING or len(names) == _MOST_BOUND:
            return None
        call = f"{receiver.strip()}.{method}({arguments})"
        if varying.isdisjoint(re.findall(r"(?<![\w.])\w+", call)):
            return " " + names.setdefault(call, f"_once{len(names)}")
        return None

    source = _with_methods(source, named) if varying else source
    for call, name in reversed(names.items()):
        source = f"cel.bind({name}, {call}, {source})"
    return source


def in_chunks(source: str) -> str:
    """`map` and `filter` go through a list in slices, and through a map's keys in order."""
    return _with_methods(source, _chunked)


def _chunked(receiver: str, method: str, arguments: str) -> str | None:
    if method not in ("map", "filter"):
        return None
    start = f"_chunk * {_CHUNK}"
    chunk = f"_items.slice({start}, math.least({start} + {_CHUNK}, size(_items)))"
    numbers = f"lists.range((size(_items) + {_CHUNK - 1}) / {_CHUNK})"
    gathered = f"{numbers}.map(_chunk, {chunk}.{method}({arguments})).flatten()"
    # A chunk counts as an iteration. Only the innermost is spared it, or the text would explode.
    if "_chunk" not in arguments:
        gathered = f"size(_items) <= {_CHUNK} ? _items.{method}({arguments}) : {gathered}"
    items = f"cel.bind(_given, {receiver}, type(_given) == type([]) ? _given : _given.keys())"
    return f" cel.bind(_items, {items}, {gathered})"


def _with_methods(source: str, rewrite: Callable[[str, str, str], str | None]) -> str:
    """Each `receiver.method(arguments)`, innermost first, becomes what `rewrite` gives, if any."""
    outer: list[tuple[str, str, re.Match[str]]] = []
    before = operand = ""  # within the innermost bracket
    for token in _TOKEN.finditer(source):
        if token["opening"]:
            outer.append((before, operand, token))
            before = operand = ""
        elif token["closing"]:
            inside = before + operand
            before, operand, opening = outer.pop()
            rewritten = opening["method"] and rewrite(operand, opening["method"], inside)
            operand = rewritten or operand + opening[0] + inside + token[0]
        elif token["operator"]:
            before, operand = before + operand + token[0], ""
        else:
            operand += token[0]
    return before + operand
