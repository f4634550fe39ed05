"""What a visitor does, as against reads: each deed is one SDK call, and is answered in words."""

from collections.abc import Callable
from typing import Any, Literal

import streamlit as st

from brainloop.dashboards import look
from brainloop.dashboards.look import tag
from brainloop.dashboards.visit import Visit
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Object


def deed(do: Callable[[], str], allowed: bool = True) -> dict[str, Any]:
    """The arguments of a button. It runs `do` as the page stood when the visitor saw it."""

    def attempt() -> None:
        try:
            st.session_state["said"] = do(), "good"
        except BrainLoopError as error:
            st.session_state["said"] = error.message, "bad"

    return {"on_click": attempt, "disabled": not allowed}


def tell() -> None:
    if said := st.session_state.pop("said", None):
        text, tone = said
        look.show(tag("div", text, cls=f"notice said {tone}", role="status"))


def only_looking(visit: Visit) -> None:
    if not visit.may_decide:
        project = visit.caller.project
        how = "brainloop keys create NAME --role approver"
        how += f" --project {project}" if project != "default" else ""
        advice = ("To decide, make an approver's key with ", tag("code", how))
        look.notice("A viewer can only look. ", *advice, " and add it under Keys.", tone="plain")


def verdict_form(visit: Visit, intent_id: str, basis: Literal["sample", "complaint"]) -> None:
    key = f"verdict-{basis}-{intent_id}"

    def give(verdict: Literal["right", "wrong"]) -> Object:
        def do() -> str:
            visit.client.verdict(intent_id, verdict, basis=basis, reason=st.session_state[key])
            return f"Recorded: {intent_id} was {verdict}."

        return deed(do, visit.may_decide)

    with st.form(f"{key}-form", border=False, enter_to_submit=False, clear_on_submit=True):
        st.text_input("What you found", key=key, disabled=not visit.may_decide)
        with st.container(horizontal=True):
            st.form_submit_button("It was right", icon=":material/check:", **give("right"))
            st.form_submit_button("It was wrong", icon=":material/close:", **give("wrong"))
