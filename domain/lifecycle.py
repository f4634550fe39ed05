"""The states of an intent, and the moves between them."""

from typing import Literal, get_args

Ending = Literal["completed", "failed", "cancelled", "handed_off"]
State = Literal[
    "running",
    "waiting_external",
    "waiting_human",
    "needs_input",
    "retrying",
    "rolling_back",
    "paused",
    "completed",
    "failed",
    "cancelled",
    "handed_off",
]

STATES: tuple[State, ...] = get_args(State)
ENDINGS: frozenset[State] = frozenset(get_args(Ending))
WAITING_FOR_PEOPLE: frozenset[State] = frozenset({"waiting_human", "needs_input", "paused"})
WAITING_FOR_HARNESS: frozenset[State] = frozenset({"waiting_external", "retrying", "rolling_back"})

_ANY = frozenset(STATES)
_STOPPED: frozenset[State] = frozenset({"failed", "cancelled", "handed_off"})

# Steps can be open in parallel, so any kind of wait can follow another. An observed intent is
# outside this table: a late span may change its ending.
LEGAL: dict[State, frozenset[State]] = {
    "running": _ANY - {"retrying"},
    "waiting_external": _ANY - {"completed"},
    "waiting_human": _ANY,
    "needs_input": _ANY - {"completed"},
    "retrying": _ANY - {"completed"},
    "rolling_back": _STOPPED | {"rolling_back", "waiting_human", "paused"},
    "paused": _ANY - {"completed"},
    "completed": frozenset({"completed"}),
    "failed": frozenset({"failed"}),
    "cancelled": frozenset({"cancelled"}),
    "handed_off": frozenset({"handed_off"}),
}
