"""The state of the pipeline and the last verification: in brief on every page, and in full."""

from contextlib import suppress

import streamlit as st

from brainloop.dashboards import address, look
from brainloop.dashboards.deeds import deed
from brainloop.dashboards.look import tag
from brainloop.dashboards.visit import Visit
from brainloop.domain.errors import BrainLoopError


def in_brief(visit: Visit) -> None:
    broken = [it.name for it in visit.pipeline if not it.ok]
    lines = [(f"Trouble in the {broken[0]}", "bad") if broken else ("Pipeline is running", "good")]
    with suppress(BrainLoopError):
        if (checked := visit.client.last_verification()) is None:
            lines.append(("Record not verified yet", "quiet"))
        elif checked.ok:
            lines.append((f"Verified {visit.when(checked.at, '%b %d, %H:%M')}", "good"))
        else:
            lines.append(("Verification failed", "bad"))
    links = (
        tag("a", tag("i", cls=f"dot {tone}"), text, href=address.link("sla"))
        for text, tone in lines
    )
    look.show(tag("div", *links, cls="status"))


def warnings(visit: Visit) -> None:
    """What no reader of any page should miss."""
    said = [
        tag("div", f"Figures may be behind. The {it.name} says: {it.detail}", cls="notice wait")
        for it in visit.pipeline
        if not it.ok
    ]
    halted = [
        f"{it.action} of {it.agent}" if it.action else it.agent for it in visit.client.halts()
    ]
    if halted:
        review = tag("a", "Review", href=address.link("policy", view="stop"))
        said.append(tag("div", f"Halted: {', '.join(halted)}. ", review, cls="notice bad"))
    if said:
        look.show(tag("div", *said, cls="stack"))


def in_full(visit: Visit) -> None:
    pipeline, record = st.columns(2)
    with pipeline, look.card("Pipeline"):
        rows = (
            (
                tag("div", it.name.capitalize(), tag("span", f" · {it.kind}", cls="quiet"))
                + tag("div", it.detail, cls="quiet small"),
                look.pill("running", "good") if it.ok else look.pill("in trouble", "bad"),
            )
            for it in visit.pipeline
        )
        look.show(look.table(("Component", "State"), rows, "tr"))
    with record, look.card("The record"):
        _verification(visit)


def _verification(visit: Visit) -> None:
    def verify() -> str:
        checked = visit.client.verify()
        if checked.fault:
            raise BrainLoopError("ERR_RECORD_UNREADABLE", checked.fault.message)
        return f"All {checked.events:,} events are as they were recorded."

    if (checked := visit.client.last_verification()) is None:
        look.show(tag("div", "Nobody has checked yet that it is unchanged.", cls="quiet"))
    else:
        found = look.pill("unchanged", "good") if checked.ok else look.pill("changed", "bad")
        known = {
            "Found": found,
            "Fault": checked.fault and checked.fault.message,
            "Last verified": visit.when(checked.at),
            "Events": f"{checked.events:,}",
        }
        look.show(look.facts(known))
    st.button("Verify now", **deed(verify))
