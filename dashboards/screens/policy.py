"""Which rules fire, the versions, a draft with its backtest, and the stop button."""

from difflib import unified_diff

import streamlit as st

from brainloop.dashboards import address, deeds, drafts, look
from brainloop.dashboards.deeds import deed
from brainloop.dashboards.figures import Figures, show_bars, to_incident, top
from brainloop.dashboards.look import tag
from brainloop.dashboards.visit import Visit
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.figures import PolicyChangeView
from brainloop.domain.incidents import Backtest, IntentCounts, RuleFigures
from brainloop.domain.requests import Halt
from brainloop.domain.views import PolicyView

_TONES = {"enforcing": "good", "shadow": "wait", "waiting": "wait", "retired": "plain"}
_HEADLINE = {
    "rejections": "Proposals turned down",
    "holds": "Steps that waited for a person",
    "refused_finishes": "Untrue claims to be done",
    "approval_wait_p50_s": "From a hold to its answer",
}
_RULES = {
    "rejections_by_rule": ("Rules that denied", "bad", "No rule denied a step."),
    "holds_by_rule": ("Rules that asked a person", "wait", "No rule held a step."),
    "shadow_findings": ("Rules in shadow that fired", "quiet", "No rule in shadow fired."),
}


def draw(visit: Visit) -> None:
    policies = [it for it in reversed(visit.client.policies()) if visit.concerns(it.agents)]
    policies.sort(key=lambda it: it.status == "retired")
    tabs = {"": "Rules and versions", "draft": "Try a draft", "stop": "Stop button"}
    match look.tabs("view", tabs):
        case "draft":
            _draft(visit, policies)
        case "stop":
            _stop(visit)
        case _:
            with look.guarded():
                _rules(visit)
            _versions(visit, policies)


def _rules(visit: Visit) -> None:
    kpis = Figures(visit, list(_RULES), compared=list(_HEADLINE))
    kpis.tiles(_HEADLINE)
    for column, (name, (title, tone, nothing)) in zip(st.columns(3), _RULES.items(), strict=True):
        with column, look.card(title):
            show_bars(top(kpis.tally(name, tone, "rule"), 12), nothing)


def _chosen(policies: list[PolicyView]) -> PolicyView:
    return next((it for it in policies if it.version == address.get("version")), policies[0])


def _versions(visit: Visit, policies: list[PolicyView]) -> None:
    if not policies:
        with look.card("Versions"):
            how = tag("code", "brainloop policy apply FILE")
            return look.empty("No policy yet", "Try a draft on your history, then run ", how, ".")
    chosen = _chosen(policies)
    versions, text = st.columns([2, 3])
    with versions, look.card("Versions"):
        undone = {it.version: it for it in visit.client.policy_changes() if it.do == "roll_back"}
        rows = (
            tag(
                "a",
                tag("div", it.version, " ", look.pill(it.status, _TONES[it.status])),
                _by(visit, "Written", it),
                _by(visit, "Rolled back", undone[it.version]) if it.version in undone else None,
                href=address.here(version=it.version),
                cls="chosen" if it is chosen else "",
            )
            for it in policies
        )
        look.show(tag("div", *rows, cls="events versions"))
    governs = ", ".join(chosen.agents) or "every agent that has no other policy"
    with text, look.card(chosen.version, f"For {governs}", key="version"):
        _waiting(visit, chosen)
        older = [it for it in policies if it.name == chosen.name and it.at < chosen.at]
        before = max(older, key=lambda it: it.at, default=None)
        shown = {"": f"Changes since {before.version}", "text": "Whole text"} if before else {}
        if before and not look.tabs("show", shown, "chips"):
            look.show(_changes(before.text, chosen.text))
        else:
            look.show(tag("div", chosen.text, cls="code tall"))
    return None


def _by(visit: Visit, done: str, it: PolicyView | PolicyChangeView) -> object:
    when = visit.when(it.at, "%Y-%m-%d %H:%M")
    return tag("div", f"{done} {when} by {it.actor}", cls="quiet small")


def _waiting(visit: Visit, policy: PolicyView) -> None:
    def confirm() -> str:
        return f"{policy.version} is now {visit.client.approve_policy(policy.version).status}."

    if policy.waits:
        look.notice("A second person must approve this change: ", policy.waits)
        key = f"confirm-{policy.version}"
        st.button("Approve the change", key=key, type="primary", **deed(confirm, visit.may_decide))


def _changes(old: str, new: str) -> object:
    lines = list(unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[2:]
    tones = {"+": "good", "-": "bad", "@": "quiet"}
    rows = (tag("div", "⋯" if it[0] == "@" else it, cls=tones.get(it[0], "")) for it in lines)
    return tag("div", *rows, cls="code tall diff") if lines else "The text is the same."


def _draft(visit: Visit, policies: list[PolicyView]) -> None:
    editing, outcome = st.columns(2)
    draft = None
    with editing, look.card("Draft", "Nothing is run, recorded or applied."):
        if policies:
            start, versions = _chosen(policies), [it.version for it in policies]
            st.selectbox("Start from", versions, **address.bound("version", start.version))
            draft = drafts.editor(start.version, start.text, "Backtest")
        else:
            groups = visit.client.kpis(**visit.filters, by="action", only=["actions"])
            text = drafts.starter([it["group"] for it in groups if it["group"]])
            draft = drafts.editor("new", text, "Backtest")
    with outcome, look.card("What it would have done"):
        if draft is None:
            return look.empty("Try it on this period", "Edit the draft, and backtest it.")
        with st.spinner("Judging history"):
            result = visit.client.backtest(draft, **visit.filters)
        _backtest(result)
        st.download_button("Download the draft", draft.text, "policy.yaml", on_click="ignore")
    return None


def _backtest(result: Backtest) -> None:
    def counts(it: IntentCounts | Backtest | RuleFigures) -> list[str]:
        return [f"{n:,}" for n in (it.intents, it.wrong, it.right)]

    tallies: dict[str, IntentCounts | Backtest] = {
        "Judged": result,
        "A step is denied": result.denied,
        "A person is asked": result.asked,
        "A reported success is refused": result.contradicted,
        "Stopped, though it went through": result.newly_denied,
        "Let through, though it was stopped": result.newly_allowed,
    }
    heads = ("Intents", "Were wrong", "Were right")
    look.show(
        look.table(("", *heads), ((name, *counts(it)) for name, it in tallies.items()), "trrr")
    )
    rows = [
        (
            tag("div", it.id, " ", look.pill(f"{it.effect} in shadow" if it.shadow else it.effect))
            + tag(
                "div",
                look.joined((to_incident(at.intent_id) for at in it.examples[:2]), ", "),
                cls="small",
            ),
            *counts(it),
        )
        for it in (*result.rules, *result.unevaluable, *result.loosened)
        if it.intents
    ]
    if rows:
        look.show(look.table(("By rule", *heads), rows, "trrr"))
    if result.never_fired:
        look.show(tag("div", "Never fired: ", ", ".join(result.never_fired), cls="quiet"))
    if result.erased:
        look.show(tag("div", f"Left out as erased: {result.erased:,}", cls="quiet"))
    if result.unreadable:
        look.notice(f"Left out for a missing key or archive file: {result.unreadable:,}.")


def _stop(visit: Visit) -> None:
    def halt() -> str:
        agent, action, reason = (
            st.session_state[f"halt-{it}"] for it in ("agent", "action", "why")
        )
        if not agent:
            raise BrainLoopError("ERR_INVALID", "Choose the agent to halt.")
        visit.client.halt(agent, action=action.strip() or None, reason=reason)
        return f"Halted {action.strip() or 'every action'} of {agent}."

    deeds.only_looking(visit)
    agents = [it for policy in visit.client.policies() for it in policy.agents]
    agents += visit.agents()
    form, halts = st.columns(2)
    note = "Its steps are rejected, in new intents too, until you let it go on."
    with (
        form,
        look.card("Halt an agent", note),
        st.form("halt", border=False, enter_to_submit=False),
    ):
        st.selectbox(
            "Agent to halt",
            sorted({*agents}),
            None,
            key="halt-agent",
            placeholder="Choose an agent",
            accept_new_options=True,
        )
        st.text_input("Only this action", placeholder="All of its actions", key="halt-action")
        st.text_input("Your reason", key="halt-why")
        st.form_submit_button("Halt", key="stop", type="primary", **deed(halt, visit.may_decide))
    with halts, look.card("Halted now"):
        if not (halted := visit.client.halts()):
            look.empty("Nothing is halted")
        for it in halted:
            _halted(visit, it)


def _halted(visit: Visit, halt: Halt) -> None:
    def lift() -> str:
        visit.client.halt(halt.agent, action=halt.action, lift=True)
        return f"{halt.agent} can go on."

    with st.container(horizontal=True, vertical_alignment="center"):
        what = look.joined((halt.agent, halt.action or "all actions"), " · ")
        look.show(tag("strong", what), tag("div", halt.reason, cls="quiet"))
        st.button("Let it go on", key=f"lift-{halt.id}", **deed(lift, visit.may_decide))
