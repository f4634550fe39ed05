"""Finds the first step at which two intents part. Ids, times and prose are not compared."""

from collections.abc import Callable, Iterator
from itertools import islice, zip_longest
from typing import Literal

from brainloop.domain.incidents import Diff, Difference, Step
from brainloop.domain.values import Json

_DIFFERENCES_LISTED = 20


def _proposal(step: Step) -> Json:
    actions = [{"action": it.action_type, "params": it.params} for it in step.actions]
    for shown, request in zip(actions, step.actions, strict=True):
        shown["constraints"] = request.constraints
    return {"kind": step.kind, **_sole("actions", actions)}


def _ruling(step: Step) -> Json:
    return {"ruling": step.ruling or "approved", "code": step.code, "rule": step.rule}


def _result(step: Step) -> Json:
    attempts = [
        {"status": it.status, "outcome": it.outcome, "next": it.next, "output": it.output}
        for it in step.attempts
    ]
    return _sole("attempts", attempts)


def _sole(name: str, items: list[Json]) -> Json:
    return items[0] if len(items) == 1 else {name: items}


_PARTS: dict[Literal["proposal", "ruling", "result"], Callable[[Step], Json]] = {
    "proposal": _proposal,
    "ruling": _ruling,
    "result": _result,
}


def diff(one_id: str, one: list[Step], other_id: str, other: list[Step]) -> Diff:
    found = Diff(one_id=one_id, other_id=other_id, same_steps=0)
    for ours, theirs in zip_longest(one, other):
        for part, shown in _PARTS.items():
            if ours and theirs:
                unequal = differences("", shown(ours), shown(theirs))
                found.differences = list(islice(unequal, _DIFFERENCES_LISTED))
            if found.differences[:1] and found.differences[0].field in ("kind", "action"):
                del found.differences[1:]  # the params of different actions have nothing to tell
            if found.differences or not (ours and theirs):
                found.parts_in, found.one, found.other = part, ours, theirs
                return found
        found.same_steps += 1
    return found


def differences(path: str, one: Json, other: Json) -> Iterator[Difference]:
    """The innermost values that differ."""
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            yield from differences(f"{path}.{key}" if path else key, one.get(key), other.get(key))
    elif one != other:
        yield Difference(path, one, other)
