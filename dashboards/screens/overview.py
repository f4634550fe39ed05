"""Is the agent keeping its promises?"""

import streamlit as st

from brainloop.dashboards import look
from brainloop.dashboards.charts import Trend
from brainloop.dashboards.figures import (
    Figures,
    intent_table,
    no_intents,
    show_bars,
    to_incident,
    top,
)
from brainloop.dashboards.look import tag
from brainloop.dashboards.visit import Visit
from brainloop.sdk.wording import BLAMES, freshness

_HEADLINE = (
    "intents",
    "reported_success_rate",
    "verified_success_rate",
    "false_success_rate",
    "wrong_rate",
    "latency_p95_s",
)
_NOTES = ("verified", "false_success_rate_low", "false_success_rate_high", "latency_p50_s")
_LANES = {f"{lane.lower()}_mean_s": lane for lane in ("Brain", "Loop", "Harness", "People")}
_SUCCESS = {"reported_success_rate": look.PALE, "verified_success_rate": look.GOOD}
_LATENCY = {"latency_p50_s": look.PALE, "latency_p95_s": look.ACCENT}
_ENDINGS = {
    "completed_right": "good",
    "false_successes": "bad",
    "completed_unverified": "quiet",
    "failed": "bad",
    "handed_off": "quiet",
    "cancelled": "quiet",
    "open": "wait",
}
_COMPARED = dict.fromkeys((*_HEADLINE, "verified", "action_failure_rate", "cost_usd"))
_EXAMINED = 100
_TROUBLE = ("error_codes", "rejections_by_code")


def draw(visit: Visit) -> None:
    match look.tabs("view", {"": "Summary", "compare": "Compare", "all": "Every KPI"}):
        case "compare":
            _compare(visit)
        case "all":
            Figures(visit).every()
        case _:
            _summary(visit)


def _compare(visit: Visit) -> None:
    with look.card("", key="compare"):
        ways = {"": "By agent", "model": "By model", "policy": "By policy version"}
        by = look.tabs("by", ways, "chips") or "agent"
        groups = visit.client.kpis(**visit.filters, by=by, only=list(_COMPARED))
        if named := [it for it in groups if it["group"]]:
            Figures(visit, ["intents"]).groups(by, named, _COMPARED)
        else:
            look.empty(f"No intent of this period names its {by}")


def _summary(visit: Visit) -> None:
    names = [*_NOTES, *_LANES, *_ENDINGS, *_TROUBLE, "completed"]
    kpis = Figures(visit, names, compared=_HEADLINE)
    if not kpis.now["intents"]:
        return no_intents(visit)
    _headline(kpis)
    trend = Trend(visit, kpis, [*_SUCCESS, *_LATENCY])
    if len(trend) > 1:
        left, right = st.columns(2)
        with left, look.card("Reported and verified success"):
            trend.draw(_SUCCESS)
        with right, look.card("Latency"):
            trend.draw(_LATENCY)
    _causes(visit)
    endings, time, trouble = st.columns(3)
    with endings, look.card("How intents ended", "And what verdicts found"):
        kpis.bars(_ENDINGS, "")
    with time, look.card("Where the time goes", "In the average intent"):
        kpis.bars(_LANES, "These intents do not say when their steps happened.", **_LANES)
    with trouble, look.card("Rejections and errors", "Errors in red, recovered or not"):
        found = kpis.tally("error_codes", "bad", "code")
        found += kpis.tally("rejections_by_code", "wait", "code")
        show_bars(top(found), "Nothing was rejected, and no action failed.")
    if rows := visit.client.intents(**visit.filters, false_success=True, limit=5):
        every = tag("a", f"See all {kpis['false_successes']}", href=kpis.link("false_successes"))
        with look.card("Latest false successes", "Reported as done, and found wrong. " + every):
            intent_table(visit, rows)
    look.show(tag("div", freshness(kpis.now, visit.zone), cls="quiet small"))
    return None


def _headline(kpis: Figures) -> None:
    judged = f"of {kpis['verified']} with a verdict" if kpis.now["verified"] else "No verdicts yet"
    interval = f"95%: {kpis['false_success_rate_low']} to {kpis['false_success_rate_high']}"
    unjudged, untimed = (kpis.now[it] is None for it in ("false_success_rate", "latency_p50_s"))
    notes = (
        f"{kpis['open']} still open",
        f"{kpis['completed']} completed",
        judged,
        "No verdicts yet" if unjudged else interval,
        judged,
        "Not timed" if untimed else f"median {kpis['latency_p50_s']}",
    )
    kpis.tiles(dict(zip(_HEADLINE, notes, strict=True)))


def _examples(ids: list[str]) -> object:
    latest, *others = (tag("div", to_incident(it, look.cut(it, 24))) for it in ids)
    more = tag("details", tag("summary", f"{len(others)} more", cls="small"), *others)
    return latest + more if others else latest


def _causes(visit: Visit) -> None:
    with look.card("Top causes of failure"):
        found = visit.client.causes(**visit.filters, limit=_EXAMINED)
        if not found.causes:
            return look.empty("Nothing is known to have gone wrong")
        rows = (
            (
                tag("div", it.label) + tag("div", look.advice(it.fix), cls="quiet small"),
                look.pill(BLAMES[it.blame]),
                _examples([id for id, label in found.of.items() if label == it.label]),
                f"{it.intents:,}",
            )
            for it in found.causes[:5]
        )
        counted = "Incidents"
        if found.examined < found.incidents:
            counted = f"Of the newest {found.examined:,}"
        return look.show(look.table(("Cause", "Kind", "Latest", counted), rows, "tllr"))
