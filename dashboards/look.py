"""One theme, and the few pieces of HTML. Users' text is escaped here and nowhere else."""

from html import escape

import streamlit as st

from brainloop.sdk.wording import STATE_TONES

GOOD, BAD, WAIT, QUIET, ACCENT = "#15803d", "#dc2626", "#b45309", "#64748b", "#2563eb"
THEME = {
    "theme.base": "light",
    "theme.primaryColor": ACCENT,
    "theme.textColor": "#0f172a",
    "theme.secondaryBackgroundColor": "#f1f5f9",
    "theme.baseFontSize": "15",
}
STYLE = f"""<style>
.stMainBlockContainer {{ max-width: 1320px; padding-top: 3rem }}
.good {{ color: {GOOD} }} .bad {{ color: {BAD} }} .wait {{ color: {WAIT} }}
.quiet {{ color: {QUIET} }}
.headline {{ font-size: 1.5rem; font-weight: 600; line-height: 1.3; overflow-wrap: anywhere }}
.pill {{ border: 1px solid; border-radius: 1rem; padding: .1rem .6rem; margin-right: .4rem;
  white-space: nowrap }}
.notice {{ background: #fffbeb; border-left: 3px solid {WAIT}; padding: .6rem .9rem;
  overflow-wrap: anywhere }}
.timeline {{ width: 100%; border-collapse: collapse; table-layout: fixed }}
.timeline td, .timeline th {{ padding: .4rem .6rem; border-bottom: 1px solid #e2e8f0;
  text-align: left; vertical-align: top; overflow-wrap: anywhere }}
.timeline th {{ color: {QUIET}; font-weight: 400 }}
.timeline .detail {{ color: #475569; font-size: .92rem; white-space: pre-wrap }}
.timeline summary {{ cursor: pointer }}
.timeline details[open] summary span {{ display: none }}
.Brain {{ color: #7c3aed }} .Loop {{ color: {ACCENT} }} .Harness {{ color: #0f766e }}
.People {{ color: #475569 }}
</style>"""


def tag(name: str, text: object, classes: str = "") -> str:
    return f'<{name} class="{classes}">{escape(str(text))}</{name}>'


def state_pill(state: str) -> str:
    return tag("span", state.replace("_", " "), f"pill {STATE_TONES.get(state, 'quiet')}")


def notice(text: str) -> None:
    st.html(tag("div", text, "notice"))
