"""A policy that the visitor edits, to try on one incident or on history. Nothing is applied."""

import json

import streamlit as st

from brainloop.domain.requests import PolicyText

_START = """\
name: draft
rules:
  - id: my-rule
    action: {first}
    ask: "true" # a condition over params, intent and results
    message: A person looks first.
actions:
{actions}
"""


def starter(actions: list[str]) -> str:
    """For runs that no policy governed."""
    names = [json.dumps(it, ensure_ascii=False) for it in actions or ["my_action"]]
    return _START.format(
        actions="\n".join(f"  {it}: {{effect: write}}" for it in names), first=names[-1]
    )


def editor(name: str, text: str, button: str) -> PolicyText | None:
    """The draft, in the run that follows the press of the button."""
    with st.form(f"draft-{name}", border=False):
        typed = st.text_area("Draft policy", text, height=340, label_visibility="collapsed")
        pressed = st.form_submit_button(button, type="primary")
    return PolicyText(text=typed, file="draft") if pressed else None
