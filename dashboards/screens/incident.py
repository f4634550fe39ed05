"""One intent: the diagnosis, its events in time, the state at each, and a what-if."""

import streamlit as st

from brainloop.dashboards import address, deeds, drafts, look, moments, timeline, waits
from brainloop.dashboards.figures import intent_table, to_incident
from brainloop.dashboards.look import tag
from brainloop.dashboards.visit import Visit
from brainloop.domain.incidents import Explanation, Step
from brainloop.domain.views import IntentView
from brainloop.sdk.timeline import Entry, entries_of
from brainloop.sdk.wording import BLAMES

Numbers = dict[int | str | None, int]  # of entries, by their version and by their span
_TABS = {"": "Timeline", "what-if": "What if", "verdict": "Verdict"}


def draw(visit: Visit) -> None:
    if (intent_id := address.get("intent")) is None:
        return _choose(visit)
    client = visit.client
    intent, entries = client.intent(intent_id), entries_of(client.events(intent_id))
    numbers: Numbers = {}
    for number, it in enumerate(entries, start=1):
        numbers[it.version] = numbers[it.record.get("id")] = number
    found = None  # if the diagnosis fails, the timeline still stands
    with look.card("", key="intent"):
        _heading(visit, intent, erased="withheld" in entries[0].record)
        found = client.explain(intent_id)
        if found.incident:
            _diagnosis(found, numbers)
    if intent.waiting:
        deeds.only_looking(visit)
    for wait in intent.waiting:
        waits.draw(visit, intent, wait)
    match look.tabs("view", _TABS):
        case "what-if":
            _what_if(visit, intent)
        case "verdict":
            _verdict(visit, intent)
        case _:
            first_fault = numbers.get(found.span or found.version or 0) if found else None
            chosen = address.number("at", first_fault or len(entries), len(entries))
            _timeline(visit, intent, entries, chosen)
    return None


def _choose(visit: Visit) -> None:
    st.text_input(
        "Open an intent by its id", icon=":material/search:", **address.bound("intent", "")
    )
    for title, having in (
        ("Latest false successes", "false_successes"),
        ("Latest failures", "failed"),
    ):
        with look.card(title):
            if rows := visit.client.intents(fresh=visit.fresh, having=having, limit=8):
                intent_table(visit, rows)
            else:
                look.empty("None so far")


def _heading(visit: Visit, intent: IntentView, *, erased: bool) -> None:
    about = (
        intent.id,
        f"agent {intent.agent}",
        intent.policy and f"policy {intent.policy}",
        ("observed, and recorded " if intent.observed else "") + visit.when(intent.opened_at),
    )
    pairs = (f"{name}={value}" for name, value in intent.tags.items())
    row = tag(
        "div",
        look.state_pill(intent.state),
        look.pill("incomplete", "wait") if intent.incomplete else None,
        look.verdict_pill(intent.state, intent.verdict),
        tag("span", look.joined(about, " · "), cls="quiet"),
        *(look.linked(it, address.link("intents", tag=it), "chip small") for it in pairs),
        cls="row",
    )
    with st.container(horizontal=True):
        look.show(tag("div", look.cut(intent.goal, 300), cls="lead"), row)
        st.download_button(
            "Download bundle",
            lambda: visit.client.export(intent.id),
            "incident.bundle.json",
            "application/json",
            help="The whole record with its proof. Anyone can verify and replay it.",
            on_click="ignore",
            disabled=erased,
            icon=":material/download:",
        )


def _diagnosis(found: Explanation, numbers: Numbers) -> None:
    kind = look.joined(
        (BLAMES[found.blame].capitalize(), (found.pattern or "").replace("_", " ")), ": "
    )
    evidence = (
        tag(
            "div",
            tag("a", f"Event {number}", href=address.here(at=number, view=None)),
            " ",
            look.cut(it.text, 400),
        )
        for it in found.evidence
        if (number := numbers.get(it.span or it.version))
    )
    right_run = found.comparison and to_incident(found.comparison.other_id)
    details = {
        "Evidence": look.joined(evidence),
        "Fix": look.advice(found.fix),
        "A right run": right_run,
    }
    summary = tag("div", tag("strong", kind, ". "), look.cut(found.summary, 600))
    look.notice(summary, look.facts(details), tone="bad")


def _timeline(visit: Visit, intent: IntentView, entries: list[Entry], chosen: int) -> None:
    with look.card("", key="lanes"):
        timed = bool(timeline.length_ns(entries))
        if timed:
            timed = not look.tabs("axis", {"": "By time", "order": "In order"}, "chips")
        look.show(timeline.lanes(entries, chosen, timed=timed))
        if len(entries) > 1:
            bound = address.bound("at", chosen)
            st.slider("Event", 1, len(entries), **bound)
    events, moment = st.columns([3, 2])
    with events, look.card("Events"):
        look.show(timeline.with_turns(visit.client, intent, entries, chosen))
    with moment, look.card(f"At event {chosen:,} of {len(entries):,}", key="moment"):
        entry = entries[chosen - 1]
        look.show(moments.happening(entry))
        # Spans that came in one event have no states between them.
        if sum(it.version == entry.version for it in entries) == 1:
            past = entry.version < intent.version
            then = visit.client.intent(intent.id, at=entry.version) if past else intent
            look.show(moments.state(then))
        look.show(moments.record(entry))


def _what_if(visit: Visit, intent: IntentView) -> None:
    policies = visit.client.policies()
    text = next((it.text for it in policies if it.version == intent.policy), None)
    if text is None:
        steps = visit.client.steps(intent.id)
        text = drafts.starter([*{it.action_type: 0 for step in steps for it in step.actions}])
    editing, outcome = st.columns(2)
    with editing, look.card("Change the policy", "Nothing is run, recorded or applied."):
        draft = drafts.editor(intent.id, text, "Replay under this policy")
    with outcome, look.card("What would have happened"):
        if draft is None:
            return look.empty("Would a fix have helped?", "Edit the policy, and replay.")
        result = visit.client.what_if(intent.id, policy=draft)
        look.notice(result.summary, tone="wait" if result.diff.parts_in else "plain")
        if result.diff.parts_in:
            sides = {"As recorded": result.diff.one, "Under the draft": result.diff.other}
            look.show(look.facts({name: _step(it) for name, it in sides.items()}))
    return None


def _step(step: Step | None) -> object:
    if step is None:
        return "It had ended by then."
    calls = look.data((it.action_type, it.params) for it in step.actions)
    ruling = look.joined((step.ruling, step.rule or step.code, step.clause), " · ")
    outcomes = (
        tag("div", look.joined((it.outcome.replace("_", " "), it.code, it.message), " · "))
        for it in step.attempts
    )
    proposal = tag("div", f"Step {step.number}: {step.kind.replace('_', ' ')}", calls)
    return look.joined((proposal, tag("strong", ruling), tag("div", step.message), *outcomes))


def _verdict(visit: Visit, intent: IntentView) -> None:
    deeds.only_looking(visit)
    so_far = f"The latest verdict is {intent.verdict}. A new one replaces it."
    with look.card("Was it really right?", so_far if intent.verdict else "It has no verdict yet."):
        deeds.verdict_form(visit, intent.id, "complaint")
