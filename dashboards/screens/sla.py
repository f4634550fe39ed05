"""Error budgets as of now, the reports, alerts, and the state of the pipeline."""

from datetime import datetime
from functools import partial

import streamlit as st
from dateutil.relativedelta import relativedelta

from brainloop.dashboards import address, look, status
from brainloop.dashboards.figures import to_incident
from brainloop.dashboards.look import tag
from brainloop.dashboards.report import Format, render
from brainloop.dashboards.visit import Visit
from brainloop.domain.sla_views import ObjectiveResult, SlaReport, StoredSla
from brainloop.domain.values import zone_named
from brainloop.sdk.wording import UNKNOWN

_TONES = {True: "good", False: "bad", None: "plain"}
_FORMATS: dict[Format, str] = {"pdf": "application/pdf", "html": "text/html", "csv": "text/csv"}
_MONTHS = 24


def draw(visit: Visit) -> None:
    slas = {it.name: it for it in visit.client.slas()}
    if slas:
        _agreement(visit, slas)
    else:
        how = tag("code", "brainloop sla apply FILE")
        look.empty("No SLA yet", "State the objectives in a file, and run ", how, ".")
    with look.card("Alerts"):
        _alerts(visit)
    status.in_full(visit)


def _agreement(visit: Visit, slas: dict[str, StoredSla]) -> None:
    sla = slas.get(address.get("sla") or "") or next(iter(slas.values()))
    now = datetime.now(zone_named(sla.timezone))
    moments = (now - relativedelta(months=n) for n in range(_MONTHS))
    months = {f"{it:%Y-%m}": f"{it:%B %Y} so far" if it == now else f"{it:%B %Y}" for it in moments}
    month = it if (it := address.get("month")) and it in months else f"{now:%Y-%m}"
    with look.card("", key="budgets"):
        with st.container(horizontal=True, vertical_alignment="bottom"):
            about = look.joined((sla.customer, sla.agent, sla.timezone), " · ")
            look.show(tag("div", sla.name, cls="lead"), tag("div", about, cls="quiet"))
            if len(slas) > 1:
                st.selectbox("Agreement", list(slas), width=240, **address.bound("sla", sla.name))
            st.selectbox(
                "Month",
                list(months),
                format_func=months.__getitem__,
                width=200,
                **address.bound("month", month),
            )
        report = visit.client.sla_budgets(sla.name, month=month)
        _budgets(report)
        with st.container(horizontal=True, vertical_alignment="center"):
            st.html(tag("span", "The signed report:", cls="quiet"), width="content")
            for suffix, mime in _FORMATS.items():
                st.download_button(
                    suffix.upper(),
                    partial(_file, visit, sla.name, month, suffix),
                    f"sla-{month}.{suffix}",
                    mime,
                    on_click="ignore",
                    icon=":material/download:",
                )
        _incidents(visit, report)


def _incidents(visit: Visit, report: SlaReport) -> None:
    rows = (
        (
            to_incident(it.intent_id, look.cut(it.goal, 120))
            + tag("div", it.diagnosis or it.cause, cls="quiet small"),
            look.joined(tag("div", label) for label in it.against),
            visit.when(it.started_at),
        )
        for it in report.incidents[:5]
    )
    if report.incidents:
        look.show(look.table(("Worst incidents", "Counts against", "Started"), rows, "tlr"))


def _budgets(report: SlaReport) -> None:
    look.notice(report.summary, tone=_TONES[report.met])
    for warning in report.warnings:
        look.notice(warning)
    rows = (
        (
            tag("div", tag("strong", it.label, ". "), it.promise, ".")
            + tag("div", it.sentence, cls="quiet small"),
            look.pill(it.outcome, _TONES[it.met]),
            it.shown,
            it.previous.shown,
            _budget(it),
        )
        for it in report.objectives
    )
    used = look.explained("Error budget used", "The share of what may go wrong that already has.")
    look.show(look.table(("Objective", "", "Measured", "Month before", used), rows, "tlrrr"))


def _budget(result: ObjectiveResult) -> object:
    if (used := result.budget_used) is None:
        return UNKNOWN
    tone = "bad" if used > 1 else "wait" if used > 0.75 else "good" if result.met else "quiet"
    return tag("div", look.track(min(used, 1), tone), f"{used:,.0%}", cls="budget")


def _file(visit: Visit, name: str, month: str, suffix: Format) -> bytes:
    return render(visit.client.sla_report(name=name, month=month), suffix)


def _alerts(visit: Visit) -> None:
    if not (alerts := visit.client.alerts(limit=10)):
        return look.empty("No alert so far")
    rows = (
        (
            look.pill("over") if it.ended_at else look.pill("open", "bad"),
            tag("div", it.message)
            + tag(
                "div", f"{it.kind.replace('_', ' ').capitalize()}: {it.about}", cls="quiet small"
            ),
            visit.when(it.started_at),
            visit.when(it.ended_at) if it.ended_at else UNKNOWN,
        )
        for it in alerts
    )
    return look.show(look.table(("State", "What", "From", "To"), rows, "ltrr"))
