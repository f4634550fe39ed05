"""One event in full, and the state of its intent just after."""

from markupsafe import Markup

from brainloop.dashboards import look
from brainloop.dashboards.look import tag
from brainloop.domain.values import SECOND
from brainloop.domain.views import IntentView
from brainloop.sdk.timeline import Entry
from brainloop.sdk.wording import duration

_SPEND = ("model", "input_tokens", "output_tokens", "cost_usd")


def happening(entry: Entry) -> Markup:
    line, record = entry.line, entry.record
    content = record.get("content", {})
    it = record | record.get("facts", {}) | content
    calls = [(at["action_type"], at.get("params", {})) for at in content.get("actions", ())]
    calls += (
        [(it["name"], it.get("params", {}))] if it.get("kind") == "tool" and "name" in it else []
    )
    title = ("calls" if "name" in it else "proposes") if calls else look.cut(line.title, 2000)
    who = tag(
        "div", tag("strong", line.lane, cls=line.lane), " ", tag("span", title, cls=line.tone)
    )
    used = {name: it[name] for name in _SPEND if name in it} | it.get("resource_usage", {})
    took_ns = (entry.end_ns or 0) - (entry.start_ns or 0)
    grounds = {
        "Took": took_ns and "verdict" not in it and duration(took_ns / SECOND),
        "It cites": ", ".join(it.get("evidence", ())),
        "Success means": it.get("success_criteria"),
        "It was shown": it.get("environment") and look.data([("", it["environment"])], brief=True),
        "Suggested": it.get("suggested_action"),
        "Used": used and look.data([("", used)]),
    }
    detail = line.detail and tag("div", look.cut(line.detail), cls="in-full")
    if line.detail[:1] in ("{", "["):
        detail = look.code(line.detail)
    parts = who, look.data(calls, brief=True), detail, look.facts(grounds)
    return tag("div", *parts, cls="stack")


def state(then: IntentView) -> Markup:
    latest = ((name, each[-1]) for name, each in then.results.items())
    known = {
        "State": look.state_pill(then.state),
        "Stage": then.stage,
        "Steps taken": str(then.steps),
        "Under way": ", ".join(it.contract.action_type for it in then.running),
        "Waiting for": "\n".join(it.message for it in then.waiting),
        "Not done yet": "\n".join(then.unmet),
        "Constraints": then.constraints and look.data([("", then.constraints)]),
        "Latest results": look.data(latest, brief=True),
    }
    return tag("hr") + look.facts(known)


def record(entry: Entry) -> Markup:
    whole = look.code(look.pretty(entry.record))
    return tag("hr") + tag("details", tag("summary", "As recorded"), whole)
