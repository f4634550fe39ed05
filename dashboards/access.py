"""Signs a visitor in by key: from the link, a cookie or a form. A key opens one project."""

import json
from typing import NoReturn

import streamlit as st

from brainloop.dashboards import address, look
from brainloop.dashboards.look import tag
from brainloop.domain.errors import BrainLoopError, Kind
from brainloop.domain.views import Caller
from brainloop.sdk.client import Client

Projects = dict[str, tuple[Client, Caller]]


def signed_in() -> Projects:
    """The projects that the visitor's keys open. Each key is checked on every run."""
    cookie = f"brainloop_{st.get_option('server.port')}"
    if "keys" not in st.session_state:
        st.session_state["keys"] = st.context.cookies.get(cookie, "").split("|")
    if "key" in st.query_params:  # off the address bar, so that a pasted link gives nothing away
        _take(st.query_params.pop("key"), switch=address.get("project") is None)
    projects, keys = {}, {}
    for key in st.session_state["keys"]:
        if caller := _caller(key):
            projects[caller.project], keys[caller.project] = (_client(key), caller), key
    st.session_state["keys"] = list(keys.values())
    value = json.dumps(f"{cookie}={'|'.join(keys.values())}; path=/; SameSite=Strict")
    look.script(f"document.cookie = {value} + (location.protocol == 'https:' ? '; Secure' : '')")
    return projects


def ask_for_key(project: str | None, others: list[str]) -> NoReturn:
    _, middle, _ = st.columns([1, 1.2, 1])
    with middle:
        look.show(tag("div", tag("div", "BrainLoop", cls="brand"), cls="door"))
        with look.card("Sign in", project and f"This link is to the project {project}."):
            key_form("sign-in")
            how = tag("code", "brainloop keys create NAME --role viewer")
            look.show(tag("div", "Make a key with ", how, cls="quiet small"))
        for other in others:
            look.show(tag("a", f"Go to the project {other}", href=f"/?project={other}"))
    st.stop()


def key_form(name: str, button: str = "Sign in") -> None:
    def submit() -> None:
        try:
            taken = _take(st.session_state[f"{name}-key"].strip())
            problem = None if taken else "That key is unknown, revoked or an agent's."
        except BrainLoopError as error:
            problem = error.message
        st.session_state[f"{name}-problem"] = problem

    with st.form(name, border=False, clear_on_submit=True):
        st.text_input("Key", type="password", key=f"{name}-key", autocomplete="off")
        st.form_submit_button(button, type="primary", on_click=submit, width="stretch")
    if problem := st.session_state.pop(f"{name}-problem", None):
        look.notice(problem, tone="bad")


def sign_out() -> None:
    st.session_state.clear()
    st.session_state["keys"] = []
    st.query_params.clear()


def _take(key: str, *, switch: bool = True) -> bool:
    st.session_state["keys"].append(key)  # first, so that it outlasts an API that is down
    caller = _caller(key)
    if caller and switch:
        if address.get("project") not in (None, caller.project):
            st.session_state.pop("implied", None)
            st.query_params.clear()  # the filters were another project's
        st.query_params["project"] = caller.project
    return caller is not None


def _caller(key: str) -> Caller | None:
    try:
        caller = _client(key).caller() if key else None  # with none, a client would look for one
    except BrainLoopError as error:
        if error.kind is not Kind.UNAUTHENTICATED:
            raise
        return None
    return caller if caller and caller.role != "agent" else None


@st.cache_resource(max_entries=256, show_spinner=False)
def _client(key: str) -> Client:
    return Client(key=key)
