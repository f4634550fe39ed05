"""What is round every page: sign-in, the sidebar, the heading and the shared filters."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

import streamlit as st
from msgspec import Struct
from streamlit.delta_generator import DeltaGenerator

from brainloop.dashboards import access, address, deeds, look, status, visit
from brainloop.dashboards.look import tag
from brainloop.dashboards.screens import actions, inbox, incident, intents, overview, policy, sla
from brainloop.dashboards.visit import Visit
from brainloop.domain.errors import BrainLoopError, Kind

_LINKS = Path(__file__).with_name("links.js").read_text()
_ALL = (visit.agent_filter, visit.period_filter, visit.zone_filter)


class Screen(Struct, frozen=True):
    path: str
    title: str
    icon: str
    question: str
    draw: Callable[[Visit], None]
    filters: tuple[Callable[[Visit], None], ...] = _ALL


# fmt: off
SCREENS = (
    Screen("", "Overview", "monitoring", "Is the agent keeping its promises?", overview.draw),
    Screen("intents", "Intents", "list", "Every unit of work, and how it ended.", intents.draw),
    Screen("incident", "Incident", "troubleshoot", "What was decided, and on what grounds?",
           incident.draw, (visit.zone_filter,)),
    Screen("inbox", "Inbox", "inbox", "What needs a person?", inbox.draw),
    Screen("actions", "Actions", "bolt", "Do the tools do what they report?", actions.draw),
    Screen("policy", "Policy", "gavel", "What is allowed, and what was stopped?", policy.draw),
    Screen("sla", "SLA", "verified", "Is the SLA being met?", sla.draw, (visit.zone_filter,)),
)
# fmt: on


def run() -> None:
    pages = [
        st.Page(partial(_page, it), title=it.title, url_path=it.path or None, default=not it.path)
        for it in SCREENS
    ]
    st.navigation(pages, position="hidden").run()


def _page(screen: Screen) -> None:
    st.set_page_config(
        f"{screen.title} · BrainLoop", look.ICON, layout="wide", initial_sidebar_state=216
    )
    st.html(look.STYLE)
    scripts, heading = st.container(key="scripts"), None
    try:
        with scripts:
            look.script(_LINKS)
            projects = access.signed_in()
        project = address.get("project") or next(iter(projects), None)
        if project is None or project not in projects:
            access.ask_for_key(project, list(projects))
        with (heading := _heading(screen)):
            here = visit.begin(*projects[project])
            _project_filter(list(projects), project)
            for widget in screen.filters:
                widget(here)
    except BrainLoopError as error:
        if heading is None:
            _heading(screen)
        _stuck(screen, error)
    _sidebar(screen, here)
    with st.container(key="warnings"), suppress(BrainLoopError):
        deeds.tell()
        status.warnings(here)
    with st.container(key=f"page-{screen.title}"), look.guarded():
        screen.draw(here)


def _heading(screen: Screen) -> DeltaGenerator:
    row = st.container(horizontal=True, vertical_alignment="bottom")
    row.html(tag("h1", screen.title) + tag("div", screen.question, cls="quiet"))
    return row


def _project_filter(projects: list[str], project: str) -> None:
    def switch(name: str) -> None:
        st.session_state.pop("implied", None)
        st.query_params.from_dict({"project": name})

    if len(projects) > 1:
        st.selectbox("Project", projects, width=150, **address.bound("project", project, switch))


def _navigation(screen: Screen, waiting: int | None = None) -> None:
    links = (
        tag(
            "a",
            look.icon(it.icon),
            it.title,
            look.pill(f"{waiting:,}", "wait") if waiting and it.path == "inbox" else None,
            href=address.link(it.path),
            aria_current="page" if it is screen else None,
        )
        for it in SCREENS
    )
    look.show(tag("div", "BrainLoop", cls="brand"), tag("nav", *links, cls="nav"))


def _sidebar(screen: Screen, here: Visit) -> None:
    with st.sidebar:
        _navigation(screen, here.count(waiting=True))
        status.in_brief(here)
        caller = here.caller
        who = tag("div", f"{caller.role} in {caller.project}", cls="quiet")
        look.show(tag("div", tag("div", tag("strong", caller.name), who), cls="status"))
        with st.popover("Keys", icon=":material/key:", width="stretch"):
            st.caption("A key opens one project. Add one for another project or another role.")
            access.key_form("another", "Add this key")
            st.button("Sign out", on_click=access.sign_out, width="stretch")


def _stuck(screen: Screen, error: BrainLoopError) -> NoReturn:
    with st.sidebar:
        _navigation(screen)
    if error.kind is Kind.UNAVAILABLE:
        with look.card("", key="out-of-reach"):
            advice = tag("div", "Check that ", tag("code", "brainloop up"), " is running.")
            look.empty("BrainLoop's API is not answering", error.message, advice)
            st.container(horizontal_alignment="center").button("Try again", type="primary")
    else:
        afresh = address.link(screen.path, period=None, since=None, until=None, tz=None)
        look.notice(error.message, " ", tag("a", "Start afresh", href=afresh), tone="bad fault")
    st.stop()
