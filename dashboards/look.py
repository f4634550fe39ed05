"""One theme, and the pieces that pages are made of.

Users' text reaches a page only through `tag`, which escapes it. Streamlit reads labels, captions
and alerts as Markdown, so those hold our own words alone.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from math import ceil
from pathlib import Path

import streamlit as st
from markupsafe import Markup, escape

from brainloop.dashboards import address
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json
from brainloop.sdk.wording import STATE_TONES, compact, state_name

GOOD, QUIET, ACCENT, PALE = "#15803d", "#64748b", "#2563eb", "#93c5fd"
THEME = {
    "theme.base": "light",
    "theme.primaryColor": ACCENT,
    "theme.textColor": "#0f172a",
    "theme.backgroundColor": "#f8fafc",
    "theme.secondaryBackgroundColor": "#ffffff",
    "theme.sidebar.backgroundColor": "#ffffff",
    "theme.borderColor": "#e2e8f0",
    "theme.showWidgetBorder": "true",
    "theme.showSidebarBorder": "true",
    "theme.baseFontSize": "15",
}
ICON = f"""<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 16 16">
<circle cx="8" cy="8" r="6" fill="none" stroke="{ACCENT}" stroke-width="3.5"/></svg>"""
STYLE = Path(__file__).with_name("style.css")
_LONGEST = 20_000

Bar = tuple[object, float, str, str, str | None]  # name, size, figure, tone, link


def tag(name: str, *children: object, cls: str = "", **attributes: object) -> Markup:
    """Children and attributes are escaped, unless `tag` made them. None is left out."""
    given = {"class": cls or None, **attributes}
    if "href" in given:
        given["data-link"] = ""
    listed = "".join(
        f' {key.replace("_", "-")}="{escape(it)}"' for key, it in given.items() if it is not None
    )
    return Markup(f"<{name}{listed}>{joined(children)}</{name}>")


def joined(parts: Iterable[object], separator: str = "") -> Markup:
    return Markup(separator).join(escape(it) for it in parts if it is not None and it != "")


def show(*parts: object) -> None:
    st.html(tag("div", *parts))


def script(source: str) -> None:
    st.html(f"<script>{source}</script>", unsafe_allow_javascript=True)


def linked(text: object, href: str | None, cls: str = "") -> Markup:
    return tag("a", text, href=href, cls=cls) if href else tag("span", text, cls=cls)


def icon(name: str) -> Markup:
    return tag("span", cls="icon", data_name=name, aria_hidden="true")


def explained(label: object, meaning: str) -> Markup:
    return tag("span", label, cls="explained", data_meaning=meaning.replace("`", ""))


def pill(text: str, tone: str = "plain") -> Markup:
    return tag("span", text, cls=f"pill {tone}")


def state_pill(state: str, observed: bool = False) -> Markup:
    """Green is kept for verdicts: `completed` is only what the agent says."""
    tone = "plain" if state == "completed" else STATE_TONES.get(state, "plain")
    return pill("incomplete" if observed and state == "running" else state_name(state), tone)


def verdict_pill(state: str, verdict: str | None) -> Markup | None:
    if verdict == "wrong":
        return pill("false success" if state == "completed" else "wrong", "bad")
    return pill("right", "good") if verdict else None


def cut(text: str, most: int = _LONGEST) -> str:
    return text if len(text) <= most else text[:most] + " …"


def pretty(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def code(text: str) -> Markup:
    return tag("div", cut(text), cls="code")


def advice(text: str | None) -> Markup:
    """Our own words, with what they put between backticks set as code."""
    parts = (text or "").split("`")
    return joined(tag("code", it) if n % 2 else it for n, it in enumerate(parts))


def data(named: Iterable[tuple[str, Json]], *, brief: bool = False) -> Markup | None:
    """Parameters or results, each under its action's name, without JSON's punctuation."""

    def pairs(value: Json) -> Iterator[Markup]:
        for key, it in value.items() if isinstance(value, dict) else [("", value)]:
            text = cut(compact(it), 500) if brief else compact(it)
            yield tag("span", tag("span", key, cls="quiet"), " ", text, cls="pair")

    rows = [tag("div", name and tag("b", name, cls="pair"), *pairs(it)) for name, it in named]
    return tag("div", *rows, cls="data brief" if brief else "data") if rows else None


def notice(*parts: object, tone: str = "wait") -> None:
    show(tag("div", *parts, cls=f"notice {tone}"))


def empty(title: str, *advice: object) -> None:
    show(tag("div", tag("strong", title), tag("div", *advice), cls="empty"))


def facts(pairs: Mapping[str, object]) -> Markup:
    """Names beside their values. One with no value is left out."""
    rows = (tag("dt", name) + tag("dd", it) for name, it in pairs.items() if it)
    return tag("dl", *rows, cls="facts")


def track(share: float, tone: str) -> Markup:
    width = f"max({share:.1%}, 4px)" if share else "0"  # one in a thousand must still show
    return tag("span", tag("i", cls=tone, style=f"width:{width}"), cls="track")


def bars(rows: Sequence[Bar], whole: float | None = None) -> Markup:
    longest = whole or max(size for _, size, *_ in rows) or 1
    links = (
        linked(
            tag("span", name, cls="name")
            + track(size / longest, tone)
            + tag("span", figure, cls="number"),
            href,
            "bar",
        )
        for name, size, figure, tone, href in rows
    )
    return tag("div", *links, cls="bars")


def table(heads: Sequence[object], rows: Iterable[Sequence[object]], align: str) -> Markup:
    """A letter of `align` for each column: left, right, wide and cut short, or text that wraps."""

    def row(cells: Sequence[object], name: str) -> Markup:
        return tag("tr", *(tag(name, it, cls=how) for it, how in zip(cells, align, strict=True)))

    body = tag("tbody", *(row(it, "td") for it in rows))
    return tag("div", tag("table", tag("thead", row(heads, "th")), body), cls="table")


@contextmanager
def guarded() -> Iterator[None]:
    """A call that fails says so in its place, and the rest of the page stands."""
    try:
        yield
    except BrainLoopError as error:
        notice(error.message, tone="bad fault")


@contextmanager
def card(title: str, note: object = None, *, key: str | None = None) -> Iterator[None]:
    with st.container(border=True, key=f"card-{key or title}", height="stretch"), guarded():
        if title:
            show(tag("h2", title), note and tag("div", note, cls="quiet small"))
        yield


def tabs(name: str, labels: Mapping[str, str], style: str = "tabs") -> str:
    """Returns the open one. The first is named by the empty string."""
    chosen = it if (it := address.get(name)) in labels and it else ""
    links = (
        tag(
            "a",
            label,
            href=address.here(**{name: tab}, page=None),
            cls="on" if tab == chosen else "",
        )
        for tab, label in labels.items()
    )
    show(tag("div", *links, cls=style))
    return chosen


def offset(count: int, size: int) -> int:
    """Of the first row on the page that the address names."""
    return (address.number("page", 1, ceil(count / size)) - 1) * size


def pager(count: int, size: int) -> None:
    if count > size:
        bound = address.bound("page", offset(count, size) // size + 1)
        st.container(horizontal_alignment="center").pagination(ceil(count / size), **bound)
