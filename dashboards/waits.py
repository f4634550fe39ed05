"""What an intent waits for, with the evidence, and the ways to answer it."""

from collections.abc import Callable
from typing import Any

import msgspec
import streamlit as st

from brainloop.dashboards import look
from brainloop.dashboards.deeds import deed
from brainloop.dashboards.figures import to_incident
from brainloop.dashboards.look import tag
from brainloop.dashboards.visit import Visit
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json
from brainloop.domain.views import Answer, IntentView, Wait
from brainloop.sdk.wording import state_name

_ASKS = {"approval": "needs approval", "recovery": "an action failed", "input": "needs input"}
_LATEST = 3


def draw(visit: Visit, intent: IntentView, wait: Wait, title: object = None) -> None:
    key = f"{intent.id}/{wait.step}"  # so that an answer reaches this proposal and no other
    with look.card("", key=key):
        about = tag("span", f"{intent.agent} · {intent.id}", cls="quiet small") if title else None
        heading = tag("div", title or "Waiting for a person", cls="lead")
        look.show(heading, tag("div", look.pill(_ASKS[wait.needs], "wait"), about, cls="row"))
        evidence, answer = st.columns([3, 2], gap="large")
        with evidence:
            look.show(_evidence(visit, intent, wait))
        with answer, st.form(key, border=False, enter_to_submit=False):
            _Answering(visit, intent.id, wait, key).form()


def _evidence(visit: Visit, intent: IntentView, wait: Wait) -> object:
    ground = look.joined((wait.rule or wait.code, wait.clause), " · ")
    results = ((name, it) for name, each in intent.results.items() for it in each[-_LATEST:])
    limits = [it for it in (intent.constraints, *(it.constraints for it in wait.actions)) if it]
    return look.facts(
        {
            "Action": look.data((it.action_type, it.params) for it in wait.actions),
            "Why it waits": wait.message,
            "Rule" if wait.rule else "Code": ground,
            "The Brain's reason": wait.reason != wait.message and wait.reason,
            "It cites": ", ".join(wait.evidence),
            "Latest results": look.data(results, brief=True),
            "Constraints": look.data(("", it) for it in limits),
            "Risk": wait.risk != "low" and wait.risk,
            "Who may approve": ", ".join(wait.approvers),
            "Waiting since": wait.since and visit.when(wait.since),
            "Expires": wait.expires_at and visit.when(wait.expires_at),
        }
    )


class _Answering:
    def __init__(self, visit: Visit, intent_id: str, wait: Wait, key: str) -> None:
        self._client, self._allowed = visit.client, visit.may_decide
        self._target, self._wait, self._key = (intent_id, wait.step), wait, key

    def form(self) -> None:
        needs = self._wait.needs
        label = "Your answer" if needs == "input" else "Your reason"
        st.text_input(label, key=f"{self._key}/text", disabled=not self._allowed)
        with st.container(horizontal=True):
            if needs == "input":
                self._button("Send", "Sent", self._supply, type="primary")
            elif needs == "approval":
                self._button("Approve", "Approved", self._approve, type="primary")
                self._button("Deny", "Denied", self._deny)
            else:
                self._button("It had its effect", "Recorded", lambda: self._reconcile(True))
                self._button("It had no effect", "Recorded", lambda: self._reconcile(False))
                self._button("Try again", "Ordered", self._approve)
                self._button("Let it go", "Let go", self._deny)
        if needs == "recovery":
            st.caption("Look before you try again: an effect that it did have would be repeated.")
        if needs == "approval" and self._wait.actions:
            params = [it.params for it in self._wait.actions]
            with st.expander("Amend the params"):
                st.text_area(
                    "Params",
                    look.pretty(params if len(params) > 1 else params[0]),
                    key=f"{self._key}/params",
                    height="content",
                    disabled=not self._allowed,
                )
                st.caption("The policy judges an amended step again.")
                self._button("Amend", "Amended", self._amend)

    def _button(self, label: str, done: str, send: Callable[[], Answer], **style: Any) -> None:
        def do() -> str:
            answer = send()
            if answer.ruling == "rejected" and send != self._deny:
                message = f"{done}, but the policy then rejected it: {answer.message}"
                raise BrainLoopError(answer.code or "ERR_INVALID", message)
            held = f" It is held again: {answer.message}" if answer.ruling == "held" else ""
            now = f" is now {state_name(str(answer.state))}.{held}"
            return look.joined((f"{done}. ", to_incident(answer.id), now))

        st.form_submit_button(label, **style, **deed(do, self._allowed))

    @property
    def _text(self) -> str:
        return str(st.session_state[f"{self._key}/text"])

    def _approve(self) -> Answer:
        if self._params() not in (None, [it.params for it in self._wait.actions]):
            message = "You changed the params. Press Amend, or put them back to approve."
            raise BrainLoopError("ERR_INVALID", message)
        return self._client.approve(*self._target, reason=self._text)

    def _amend(self) -> Answer:
        return self._client.approve(*self._target, reason=self._text, params=self._params())

    def _deny(self) -> Answer:
        return self._client.deny(*self._target, reason=self._text)

    def _reconcile(self, happened: bool) -> Answer:
        return self._client.reconcile(*self._target, happened=happened, reason=self._text)

    def _supply(self) -> Answer:
        if not self._text.strip():
            raise BrainLoopError("ERR_INVALID", "Type an answer first.")
        return self._client.supply(self._target[0], self._text, step=self._wait.step)

    def _params(self) -> list[Json] | None:
        """As typed, one for each action."""
        if (typed := st.session_state.get(f"{self._key}/params")) is None:
            return None
        try:
            params = msgspec.json.decode(typed)
        except msgspec.DecodeError as error:
            raise BrainLoopError("ERR_INVALID", f"The params are not JSON: {error}") from None
        return params if isinstance(params, list) else [params]
