"""Signs a visitor in by key: from the link, a cookie or a form."""

import json
import re
from typing import NoReturn

import streamlit as st

from brainloop.domain.errors import BrainLoopError, Kind
from brainloop.sdk.client import Client


def signed_in() -> Client:
    """Ends the script at the sign-in form unless there is a key that can read."""
    cookie = "brainloop_" + re.sub(r"\D", "", str(st.get_option("server.port")))
    if "key" in st.query_params:  # off the address bar, so that a pasted link gives nothing away
        st.session_state["key"] = st.query_params.pop("key")
    key = st.session_state.get("key") or st.context.cookies.get(cookie)
    if key and (client := _client(key)):
        value = json.dumps(f"{cookie}={key}; path=/; SameSite=Strict")
        st.html(f"<script>document.cookie = {value}</script>", unsafe_allow_javascript=True)
        return client
    return _ask_for_key(refused=bool(key))


def _ask_for_key(*, refused: bool) -> NoReturn:
    _, middle, _ = st.columns([1, 2, 1])
    with middle, st.form("sign-in"):
        st.subheader("Sign in to BrainLoop", anchor=False)
        st.text_input("Key", type="password", key="typed")
        st.caption("Make one with `brainloop keys create NAME --role viewer`.")
        st.form_submit_button("Sign in", type="primary", on_click=_take_typed_key)
        if refused:
            st.error("That key is unknown, revoked or an agent's.")
    st.stop()


def _take_typed_key() -> None:
    st.session_state["key"] = st.session_state["typed"].strip()


def _client(key: str) -> Client | None:
    try:
        client = Client(key=key)
        return client if client.caller().role != "agent" else None
    except BrainLoopError as error:
        if error.kind is not Kind.UNAUTHENTICATED:
            raise
        return None
