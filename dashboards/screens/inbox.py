"""What needs a person: steps that wait, and a random sample of successes to check."""

from zlib import crc32

import streamlit as st

from brainloop.dashboards import address, deeds, look, timeline, waits
from brainloop.dashboards.figures import to_incident
from brainloop.dashboards.look import tag
from brainloop.dashboards.visit import Visit
from brainloop.sdk.timeline import entries_of

_PAGE = 10


def draw(visit: Visit) -> None:
    client, checking = visit.client, address.get("view") == "sample"
    waiting = client.count_intents(**visit.at_any_time, waiting=True)
    unchecked = client.count_intents(**visit.filters, having="completed_unverified")
    look.tabs(
        "view",
        {"": f"Waiting for you ({waiting:,})", "sample": f"Successes to check ({unchecked:,})"},
    )
    deeds.only_looking(visit)
    if checking:
        _sample(visit, unchecked)
    else:
        _waiting(visit, waiting)


def _waiting(visit: Visit, count: int) -> None:
    """Whatever the period: an old request must not drop out of sight."""
    if not count:
        advice = "A held step, a failed action with no fallback left, or a question comes here."
        return look.empty("Nothing is waiting", advice)
    look.show(tag("div", "Oldest first, whatever the period.", cls="quiet small"))
    offset = look.offset(count, _PAGE)
    picked = visit.at_any_time | {"waiting": True, "order": "oldest"}
    for row in visit.client.intents(**picked, limit=_PAGE, offset=offset):
        intent = visit.client.intent(row.id)
        for wait in intent.waiting:
            waits.draw(visit, intent, wait, to_incident(row.id, look.cut(intent.goal, 200)))
    return look.pager(count, _PAGE)


def _sample(visit: Visit, count: int) -> None:
    place = address.number("page", 1, max(count, 1))
    rows = visit.client.intents(
        **visit.filters,
        having="completed_unverified",
        order="random",
        seed=crc32(visit.caller.name.encode()),  # so that two reviewers draw apart
        limit=1,
        offset=place - 1,
    )
    if not rows:
        return look.empty("Nothing to check", "No success of this period lacks a verdict.")
    [row] = rows
    intent, entries = visit.client.intent(row.id), entries_of(visit.client.events(row.id))
    record, judgement = st.columns([3, 2])
    with record, look.card("", key="sampled"):
        about = look.joined((row.agent, row.id, visit.when(row.started_at)), " · ")
        title = tag("div", to_incident(row.id, look.cut(row.goal, 200)), cls="lead")
        look.show(title, tag("div", about, cls="quiet small"))
        look.show(timeline.with_turns(visit.client, intent, entries))
    why = "Drawn at random, so that complaints alone do not set the false-success rate."
    with judgement, look.card("The agent says this is done. Was it right?", why):
        deeds.verdict_form(visit, row.id, "sample")
        if count > 1:
            look.show(tag("a", "I cannot tell: skip it", href=address.here(page=place % count + 1)))
    return None
