"""Values by what their names mean, so that a request's `keep_days` meets a report's `daysKept`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import msgspec

from brainloop.domain.values import Json

_FIELDS_READ = 200  # of one value, however large
_TEXT_READ = 2000
_SHOWN = 80
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W_A-Za-z]+")
_IRREGULAR = {"kept": "keep", "paid": "pay", "sent": "send", "spent": "spend", "sold": "sell"}
_IRREGULAR |= {"retained": "keep", "retain": "keep", "retention": "keep", "written": "write"}
_ENDING = re.compile(r"(?<=...)(?:ing|ed|es|e|(?<!s)s)$")
_DOUBLED = re.compile(r"(?<=([bdgmprt]))\1$")  # as in shipped and transferred
_QUANTITY = re.compile(r"(?<![\w.])(\d{1,12}(?:\.\d+)?) ?([A-Za-z]+)")


class Field(NamedTuple):
    path: str
    value: Json
    words: frozenset[str]  # of its own name

    @property
    def meaning(self) -> frozenset[str]:
        return self.words - _QUALIFIERS or self.words

    @property
    def is_number(self) -> bool:
        return type(self.value) in (int, float)

    def __str__(self) -> str:
        return f"{self.path} = {shown(self.value)}"


@lru_cache(maxsize=10_000)
def words(name: str) -> frozenset[str]:
    found = (word.lower() for word in _WORD.findall(name[:200]))
    return frozenset(_DOUBLED.sub("", _ENDING.sub("", _IRREGULAR.get(it, it))) for it in found)


_QUALIFIERS = words(
    "max min maximum minimum allowed forbidden limit actual actually effective applied used peak "
    "new updated corrected current latest final num number count n of to in for"
)
_READING = words(
    "get list search find look lookup read fetch query retrieve check describe show view inspect "
    "calculate think probe test status can is has"
)
_WRITING = words(
    "and or set update write delete remove create add put post reset apply change mark send pay "
    "cancel book run execute"
)


def reads_by_name(action: str) -> bool:
    """A guess, for an action whose `effect` nobody has declared."""
    return bool(words(action) & _READING) and not words(action) & _WRITING


def fields(value: Json, *, lists: bool = False) -> list[Field]:
    """The values inside objects. With `lists`, also those of objects that are in lists."""
    return list(islice(_fields(value, "", "", lists), _FIELDS_READ))


def _fields(value: Json, path: str, name: str, lists: bool) -> Iterator[Field]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(item, f"{path}.{key}" if path else key, key, lists)
    elif lists and isinstance(value, list) and value and isinstance(value[0], dict):
        for n, item in enumerate(value):
            yield from _fields(item, f"{path}[{n}]", name, lists)
    elif name:
        yield Field(path, value, words(name))


def prose(*values: Json) -> str:
    return " ".join(it[:_TEXT_READ] for it in values if isinstance(it, str))


def quantities(text: str) -> list[Field]:
    """Such as the 30 days in "Kept 30 days of backups"."""
    found = _QUANTITY.findall(text)
    return [Field(unit, float(n) if "." in n else int(n), words(unit)) for n, unit in found]


def shown(value: Json) -> str:
    text = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    return text if len(text) <= _SHOWN else text[: _SHOWN - 1] + "…"
