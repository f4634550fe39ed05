"""An intent's events: as lanes on an axis, and as a list."""

from collections.abc import Callable, Sequence
from functools import partial

from markupsafe import Markup

from brainloop.dashboards import address, look
from brainloop.dashboards.look import tag
from brainloop.domain.values import SECOND
from brainloop.domain.views import IntentView
from brainloop.sdk.client import Client
from brainloop.sdk.timeline import Entry, entries_of
from brainloop.sdk.wording import duration

LANES = ("Brain", "Loop", "Harness", "People")
_SLOTS = 200  # marks in a lane at most, however long the intent is
_LISTED = 120
_NEAR = 5  # turns on each side
_WEIGHTS = {"bad": 2, "wait": 1}

Place = Callable[[int], str]  # the link to the entry of that number


def length_ns(entries: Sequence[Entry]) -> int:
    """A verdict can come weeks later, and would squeeze all else into a corner."""
    ends = (it.end_ns or 0 for it in entries if it.record.get("type") != "verdict.given")
    return max(ends, default=0)


def lanes(entries: Sequence[Entry], chosen: int, *, timed: bool) -> Markup:
    whole = length_ns(entries) if timed else len(entries)
    marks: dict[str, dict[int, tuple[int, int, float, float]]] = {lane: {} for lane in LANES}
    for number, it in enumerate(entries, start=1):
        start, end = number - 1, number
        if timed:
            unknown = 0 if number == 1 else whole
            start, end = (unknown if at is None else at for at in (it.start_ns, it.end_ns))
        left, right = min(start / whole, 1), min(end / whole, 1)
        weight = 3 if number == chosen else _WEIGHTS.get(it.line.tone, 0)
        slots, slot = marks[it.line.lane], int(left * _SLOTS)
        if slot not in slots or (weight, right) > (slots[slot][0], slots[slot][3]):
            slots[slot] = weight, number, left, right

    def mark(_: int, number: int, left: float, right: float) -> Markup:
        line = entries[number - 1].line
        return tag(
            "a",
            href=address.here(at=number),
            cls=f"{line.tone} chosen" if number == chosen else line.tone,
            title=f"{number}. {look.cut(line.title, 120)}",
            style=f"left:{left:.3%};width:{right - left:.3%}",
        )

    rows = (
        tag("div", lane, cls=lane)
        + tag("div", *(mark(*it) for it in slots.values()), cls=f"lane {lane}")
        for lane, slots in marks.items()
    )
    ticks = [duration(whole * n / 4 / SECOND) for n in range(5)] if timed else ["first", "last"]
    axis = tag("div") + tag("div", *(tag("span", it) for it in ticks), cls="axis")
    return tag("div", *rows, axis, cls="lanes")


def with_turns(
    client: Client, intent: IntentView, entries: Sequence[Entry], chosen: int | None = None
) -> Markup:
    """The list of events, among those of the nearest turns of the same conversation."""
    turns = client.turns(intent)
    ours, parts = turns.index(intent.id), []
    for n, id in list(enumerate(turns))[max(0, ours - _NEAR) : ours + _NEAR + 1]:
        if len(turns) > 1:
            parts.append(tag("div", f"Turn {n + 1:,} of {len(turns):,}", cls="turn"))
        if n == ours and chosen:
            parts.append(_rows(entries, chosen, lambda at: address.here(at=at)))
        else:
            its = entries if n == ours else entries_of(client.events(id))
            parts.append(_rows(its, None, partial(_elsewhere, id)))
    return tag("div", *parts, cls="events")


def _elsewhere(intent_id: str, at: int) -> str:
    return address.link("incident", intent=intent_id, at=at)


def _rows(entries: Sequence[Entry], chosen: int | None, place: Place) -> Markup:
    """Those round the chosen one, or else the last, with links to the rest."""
    first = max(0, min((chosen or len(entries)) - _LISTED // 2, len(entries) - _LISTED))
    last = min(first + _LISTED, len(entries))
    listed = [_row(n, entries[n - 1], n == chosen, place) for n in range(first + 1, last + 1)]
    if first:
        listed.insert(0, tag("a", f"{first:,} earlier", href=place(first), cls="more"))
    if last < len(entries):
        listed.append(tag("a", f"{len(entries) - last:,} later", href=place(last + 1), cls="more"))
    return look.joined(listed)


def _row(number: int, entry: Entry, chosen: bool, place: Place) -> Markup:
    line = entry.line
    after = None if entry.at_ns is None else f"+{duration(entry.at_ns / SECOND)}"
    title, more = (line.detail, "") if line.title == "says" else (line.title, line.detail)
    what = tag("div", look.cut(title, 400), cls=f"clamp {line.tone}")
    detail = tag("div", look.cut(more, 400), cls="clamp quiet small")
    return tag(
        "a",
        tag("span", number, cls="quiet small"),
        tag("span", line.lane, cls=f"small {line.lane}"),
        tag("div", what, detail),
        tag("span", after, cls="quiet small"),
        href=place(number),
        cls="chosen" if chosen else "",
    )
