"""Filter, search, page and export."""

from typing import get_args

import streamlit as st

from brainloop.dashboards import address, look
from brainloop.dashboards.figures import intent_table, no_intents
from brainloop.dashboards.look import tag
from brainloop.dashboards.report.spreadsheet import to_csv
from brainloop.dashboards.visit import Visit
from brainloop.domain.lifecycle import State
from brainloop.domain.limits import LIST_ROWS
from brainloop.domain.values import Object, counted
from brainloop.sdk.wording import state_name

_PAGE = 25
_CHOICES = {
    "state": {"": "Any state"} | {it: state_name(it).capitalize() for it in get_args(State)},
    "verdict": {"": "Any verdict", "right": "Right", "wrong": "Wrong", "none": "No verdict"},
    "order": {"": "Newest first", "oldest": "Oldest first", "slowest": "Slowest first"},
}
_VIEWS = {
    "": "All",
    "false_successes": "False successes",
    "waiting_for_people": "Waiting",
    "action_failures": "Failed actions",
    "rejections": "Rejected steps",
}
_FROM_LINKS = ("action", "code", "rule", "policy", "model", "conversation", "tag")


def draw(visit: Visit) -> None:
    given = {it: address.get(it) for it in ("search", "having", *_CHOICES, *_FROM_LINKS)}
    picked = visit.filters | {name: value for name, value in given.items() if value}
    if "tag" in picked:
        picked["tag"] = [picked["tag"]]
    with look.card("", key="intents"):
        _controls()
        count = visit.client.count_intents(**picked)
        _summary(visit, picked, count)
        if count:
            offset = look.offset(count, _PAGE)
            intent_table(visit, visit.client.intents(**picked, limit=_PAGE, offset=offset))
            look.pager(count, _PAGE)
        elif any(given.values()):
            look.empty("No intents match", tag("a", "Clear these", href=address.link("intents")))
        else:
            no_intents(visit)


def _controls() -> None:
    with st.container(horizontal=True):
        st.text_input(
            "Search",
            placeholder="Search goals, messages, params, ids and tags",
            icon=":material/search:",
            label_visibility="collapsed",
            **address.bound("search", address.get("search") or ""),
        )
        for name, labels in _CHOICES.items():
            value = address.get(name)
            st.selectbox(
                name.capitalize(),
                list(labels),
                format_func=labels.__getitem__,
                label_visibility="collapsed",
                width=180,
                **address.bound(name, value if value in labels else ""),
            )


def _summary(visit: Visit, picked: Object, count: int) -> None:
    having, views = address.get("having") or "", dict(_VIEWS)
    if having not in views:
        labels = {it.name: it.label for it in visit.client.kpi_definitions()}
        views[having] = f"Counted in: {labels[having]}"
    tabs = [
        look.linked(
            label, address.here(having=name, page=None), "chip on" if name == having else "chip"
        )
        for name, label in views.items()
    ]
    tabs += [
        look.linked(f"{name}: {value} ×", address.here(**{name: None}, page=None), "chip on")
        for name in _FROM_LINKS
        if (value := address.get(name))
    ]
    with st.container(horizontal=True, vertical_alignment="center"):
        look.show(tag("div", *tabs, cls="chips"))
        st.html(tag("span", counted(count, "intent"), cls="quiet"), width="content")
        st.download_button(
            "Export CSV" if count <= LIST_ROWS else f"Export the first {LIST_ROWS:,}",
            lambda: _csv(visit, picked),
            "intents.csv",
            "text/csv",
            on_click="ignore",
            icon=":material/download:",
            disabled=not count,
        )


def _csv(visit: Visit, picked: Object) -> bytes:
    head = ("id", "goal", "state", "verdict", "agent", "actions", "latency_s", "conversation")
    rows = (
        (
            *(getattr(it, name) for name in head),
            it.started_at.astimezone(visit.zone).isoformat(timespec="seconds"),
            "; ".join(f"{name}={value}" for name, value in it.tags.items()),
        )
        for it in visit.client.intents(**picked, limit=LIST_ROWS)
    )
    return to_csv([(*head, "started_at", "tags"), *rows])
