"""Constraints can be added or tightened, never dropped or loosened."""

from collections.abc import Iterator

from brainloop.domain import limits
from brainloop.domain.values import Json, Object, digest

# These reach an executor whatever the policy says, so they are always bounded.
_BOUNDS = {"timeout_s": limits.TIMEOUT_S, "max_memory_mb": limits.MEMORY_MB}
_BOUNDS |= dict.fromkeys(("max_disk_mb", "max_processes", "max_concurrency"), 10**9)


def is_number(value: Json) -> bool:
    return type(value) in (int, float)


def within(name: str, value: Json, limit: Json) -> bool:
    """Whether `value` is at least as tight as `limit`. The name tells which way is tighter."""
    if is_number(value) and is_number(limit):
        if name.startswith("min_"):
            return bool(value >= limit)
        if name.startswith(("max_", "timeout_")):
            return bool(value <= limit)
        return bool(value == limit)
    if isinstance(value, list) and isinstance(limit, list):
        if name.startswith("allowed_"):
            return all(item in limit for item in value)
        if name.startswith("forbidden_"):
            return all(item in value for item in limit)
    return digest(value) == digest(limit)


def merge(ceilings: Object, of_intent: Object, proposed: Object) -> tuple[Object, list[str]]:
    """The constraints that bind, and the names of those that the proposal tried to loosen."""
    binding = ceilings | {
        name: value
        for name, value in of_intent.items()
        if name not in ceilings or within(name, value, ceilings[name])
    }
    loosened = [
        name
        for name, value in proposed.items()
        if name in binding and not within(name, value, binding[name])
    ]
    return proposed | binding if loosened else binding | proposed, loosened


def out_of_bounds(constraints: Object) -> Iterator[tuple[str, int]]:
    for name, most in _BOUNDS.items():
        if name in constraints:
            value = constraints[name]
            if not (is_number(value) and 0 < value <= most):
                yield name, most
