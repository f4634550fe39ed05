"""Is the agent keeping its promises?"""

from datetime import UTC, datetime, timedelta
from typing import Any

import altair as alt
import pandas as pd
import streamlit as st

from brainloop.dashboards import look
from brainloop.domain.values import Object
from brainloop.domain.views import KpiDefinition
from brainloop.sdk.client import Client
from brainloop.sdk.wording import UNKNOWN, figure, freshness

Definitions = dict[str, KpiDefinition]

_PERIODS = {"All time": None, "Last 24 hours": 1, "Last 7 days": 7, "Last 30 days": 30}
_LISTS: dict[str, Object] = {
    "All": {},
    "False successes": {"false_success": True},
    "Waiting for a person": {"state": "waiting_human"},
    "Failed": {"state": "failed"},
    "Handed off": {"state": "handed_off"},
}
_ROWS = 200


def page(client: Client) -> None:
    agents = [row["group"] for row in client.kpis(by="agent")]
    title, agent_box, period_box = st.columns([3, 1.3, 1], vertical_alignment="bottom")
    title.header("BrainLoop", anchor=False)
    agent = agent_box.selectbox("Agent", agents, index=None, placeholder="All agents")
    days = _PERIODS[period_box.selectbox("Period", list(_PERIODS))]
    picked = {"agent": agent, "since": days and datetime.now(UTC) - timedelta(days=days)}
    kpis = client.kpis(**picked)
    if not kpis["intents"]:
        st.info("No intents here. Run `brainloop demo`, or `brainloop import FILE`.")
        return
    definitions = {it.name: it for it in client.kpi_definitions()}
    _headline(kpis, definitions)
    charts = (_outcomes, _time, _trouble)
    for column, chart in zip(st.columns(3, border=True), charts, strict=True):
        with column:
            chart(kpis)
    _intents(client, picked)
    st.caption(freshness(kpis))


def _headline(kpis: Object, definitions: Definitions) -> None:
    def shown(name: str) -> str:
        return figure(kpis[name], definitions[name].unit)

    interval = f"95%: {shown('false_success_rate_low')} to {shown('false_success_rate_high')}"
    notes = {
        "intents": f"{shown('completed')} completed, {shown('open')} open",
        "false_success_rate": "No verdicts yet" if kpis["false_success_rate"] is None else interval,
        "wrong_rate": f"of {shown('verified')} with a verdict",
        "latency_p50_s": f"p95 {shown('latency_p95_s')}" if kpis["latency_p95_s"] else "Not timed",
        "action_failures": f"of {shown('actions')} actions",
    }
    for column, (name, note) in zip(
        st.columns(len(notes), border=True), notes.items(), strict=True
    ):
        column.metric(definitions[name].label, shown(name), help=definitions[name].meaning)
        column.caption(note)


def _outcomes(kpis: Object) -> None:
    st.markdown("**Reported, and what verdicts found**")
    verified = round((kpis["verified_share"] or 0) * kpis["completed"])
    _bars(
        [
            ("Completed, right", verified - kpis["false_successes"], look.GOOD),
            ("Completed, wrong", kpis["false_successes"], look.BAD),
            ("Completed, unverified", kpis["completed"] - verified, look.QUIET),
            ("Handed off", kpis["handed_off"], look.QUIET),
            ("Failed or cancelled", kpis["failed"] + kpis["cancelled"], look.QUIET),
            ("Open", kpis["open"], look.WAIT),
        ]
    )


def _time(kpis: Object) -> None:
    st.markdown("**Where an intent's time goes**, on average")
    parts = [
        (lane, kpis[f"{lane.lower()}_mean_s"]) for lane in ("Brain", "Loop", "Harness", "People")
    ]
    known = [(lane, seconds, look.ACCENT) for lane, seconds in parts if seconds is not None]
    _bars(known, "seconds", "These intents do not say when their steps happened.")


def _trouble(kpis: Object) -> None:
    st.markdown("**Most frequent rejections and errors**")
    found = [(name, count, look.WAIT) for name, count in kpis["rejections_by_code"].items()]
    found += [(name, count, look.BAD) for name, count in kpis["error_codes"].items()]
    _bars(
        sorted(found, key=lambda it: -it[1])[:6],
        empty="Nothing was rejected, and no action failed.",
    )


def _bars(bars: list[tuple[str, Any, str]], unit: Any = "count", empty: str = "") -> None:
    if not bars:
        st.caption(empty)
        return
    frame = pd.DataFrame(bars, columns=["name", "value", "colour"])
    frame["label"] = [figure(value, unit) for value in frame["value"]]
    room = alt.Scale(domain=[0, 1.3 * frame["value"].max() or 1])
    base = alt.Chart(frame).encode(
        x=alt.X("value:Q", axis=None, scale=room),
        y=alt.Y(
            "name:N", sort=None, title=None, axis=alt.Axis(labelLimit=170, labelColor="#334155")
        ),
        tooltip=["name", "label"],
    )
    marks = base.mark_bar(size=16, cornerRadiusEnd=3).encode(
        color=alt.Color("colour:N", scale=None)
    )
    labels = base.mark_text(align="left", dx=4).encode(text="label:N")
    st.altair_chart((marks + labels).properties(height=alt.Step(28)))


def _intents(client: Client, picked: Object) -> None:
    lists, search_box = st.columns([2.6, 1], vertical_alignment="bottom")
    chosen = lists.segmented_control(
        "Intents: pick one for its timeline", list(_LISTS), default="All"
    )
    search = search_box.text_input("Search", placeholder="Search", label_visibility="collapsed")
    rows = client.intents(**picked, **_LISTS[chosen or "All"], search=search or None, limit=_ROWS)
    if not rows:
        st.caption("No intents match.")
        return
    frame = pd.DataFrame(
        {
            "ID": row.id,
            "Goal": row.goal,
            "State": row.state.replace("_", " "),
            "Verdict": row.verdict or UNKNOWN,
            "Latency": figure(row.latency_s, "seconds"),
            "Actions": row.actions,
            "Agent": row.agent,
            "Started (UTC)": f"{row.started_at:%Y-%m-%d %H:%M:%S}",
        }
        for row in rows
    )
    colours = {
        "wrong": look.BAD,
        "failed": look.BAD,
        "right": look.GOOD,
        "waiting human": look.WAIT,
    }
    styled = frame.style.map(
        lambda value: f"color: {colours[value]}" if value in colours else "", ["State", "Verdict"]
    )
    event: Any = st.dataframe(
        styled,
        hide_index=True,
        on_select="rerun",
        selection_mode="single-cell",
        column_config={"Goal": st.column_config.TextColumn(width=400)},
    )
    if len(rows) == _ROWS:
        st.caption(f"These are the newest {_ROWS}. Search to find others.")
    for row, _ in event.selection.cells:
        st.query_params["intent"] = rows[row].id
        st.rerun()
