"""One intent, event by event."""

import streamlit as st

from brainloop.dashboards import look
from brainloop.dashboards.look import tag
from brainloop.domain.values import SECOND, Object
from brainloop.domain.views import IntentView
from brainloop.sdk import wording
from brainloop.sdk.client import Client

_FOLDED_FROM = 320
_LONGEST = 20_000
_PAGE = 500


def page(client: Client, intent_id: str) -> None:
    st.button("← Overview", type="tertiary", on_click=st.query_params.clear)
    intent = client.intent(intent_id)
    _heading(intent)
    turns = client.turns(intent)
    for turn in turns:
        if len(turns) > 1:
            st.html(tag("strong", f"Turn {turn}"))
        _events(turn, client.events(turn))


def _heading(intent: IntentView) -> None:
    pills = look.state_pill(intent.state)
    if intent.verdict:
        tone = "good" if intent.verdict == "right" else "bad"
        false = intent.state == "completed" and intent.verdict == "wrong"
        pills += tag(
            "span", "false success" if false else f"verdict: {intent.verdict}", f"pill {tone}"
        )
    facts = [
        intent.id,
        intent.agent,
        "observed" if intent.observed else intent.stage and f"stage {intent.stage}",
        *(f"{name}={value}" for name, value in intent.tags.items()),
    ]
    goal = intent.goal if len(intent.goal) < 200 else intent.goal[:200] + "…"
    st.html(tag("div", goal, "headline"))
    st.html(pills + tag("span", " · ".join(filter(None, facts)), "quiet"))
    for wait in intent.waiting:
        look.notice(f"Waiting for a person: {wait.message} To answer: brainloop show {intent.id}")


def _events(turn: str, events: list[Object]) -> None:
    first = 0
    if len(events) > _PAGE:
        starts = range(0, len(events), _PAGE)
        first = st.selectbox("Events", starts, format_func=lambda n: f"from {n + 1}", key=turn)
    offsets = wording.offsets_ns(events)
    rows = "".join(map(_row, events[first : first + _PAGE], offsets[first:]))
    widths = {"#": "3.2rem", "After": "6rem", "Who": "5.5rem", "What": "auto", "State": "9.5rem"}
    head = "".join(f'<th style="width: {width}">{name}</th>' for name, width in widths.items())
    st.html(f'<table class="timeline"><tr>{head}</tr>{rows}</table>')


def _row(event: Object, after_ns: int | None) -> str:
    line = wording.line(event)
    what = _folded(line.title, line.tone) + _folded(line.detail, "detail")
    cells = (
        tag("td", event["version"], "quiet"),
        tag("td", "" if after_ns is None else wording.duration(after_ns / SECOND), "quiet"),
        tag("td", line.lane, line.lane),
        f"<td>{what}</td>",
        tag("td", event["state"].replace("_", " "), "quiet"),
    )
    return f"<tr>{''.join(cells)}</tr>"


def _folded(text: str, classes: str) -> str:
    if len(text) < _FOLDED_FROM:
        return tag("div", text, classes)
    start = tag("span", " ".join(text[:200].split()) + " …")
    rest = tag("div", text[:_LONGEST] + " …" * (len(text) > _LONGEST))
    return f'<details class="{classes}"><summary>{start}</summary>{rest}</details>'
