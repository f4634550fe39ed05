"""The state of the parts that an event passes through."""

from typing import Literal

from msgspec import Struct


class Component(Struct, kw_only=True):
    name: Literal["store", "relay", "projector"]
    kind: str
    ok: bool
    detail: str
    position: int | None = None  # it has every event up to this one
    lag_events: int | None = None
    lag_s: float | None = None  # the age of the oldest event that it lacks
    set_aside: int | None = None
