"""All that a page shows follows from its address, so any view can be pasted to a colleague."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlencode

import streamlit as st

_SHARED = ("project", "agent", "period", "since", "until", "tz")


def get(name: str) -> str | None:
    return st.query_params.get(name) or None


def number(name: str, default: int, most: int) -> int:
    """From 1 to `most`."""
    text = get(name) or ""
    return min(max(int(text[:18]) if text.isdecimal() else default, 1), most)


def link(path: str, /, **params: object) -> str:
    """To another page, under the same filters. None takes a parameter away."""
    shared = st.session_state.get("implied", {}) | {it: get(it) for it in _SHARED if get(it)}
    return f"/{path}?{urlencode(_given(shared | params))}"


def here(**params: object) -> str:
    return f"?{urlencode(_given(_current() | params))}"


def change(**params: object) -> None:
    st.query_params.from_dict(_given(_current() | {"page": None} | params))


def imply(**params: str) -> None:
    """What the address left to a default. Links spell it out."""
    st.session_state["implied"] = st.session_state.get("implied", {}) | params


def bound(name: str, value: object, write: Callable[[Any], None] | None = None) -> dict[str, Any]:
    """The arguments of a widget that shows `value`, and writes its changes to the address."""
    key = f"address-{name}"
    st.session_state[key] = value
    store = write or (lambda it: change(**{name: it}))
    return {"key": key, "on_change": lambda: store(st.session_state[key])}


def _current() -> dict[str, object]:
    return {**st.session_state.get("implied", {}), **st.query_params.to_dict()}


def _given(params: Mapping[str, object]) -> dict[str, str]:
    return {name: str(value) for name, value in params.items() if value not in (None, "")}
