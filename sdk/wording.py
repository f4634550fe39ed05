"""Figures and states in words, the same in the terminal and on the pages."""

import json
from datetime import UTC, datetime, tzinfo
from typing import Literal

from brainloop.domain.values import Json, Object
from brainloop.domain.views import Unit

Tone = Literal["good", "bad", "wait", "plain"]

UNKNOWN = "–"
STATE_TONES: dict[str, Tone] = {
    "completed": "good",
    "failed": "bad",
    **dict.fromkeys(("waiting_human", "needs_input", "paused", "rolling_back"), "wait"),
}
BLAMES = {
    "brain": "thought wrong",
    "harness": "did wrong",
    "policy": "a gap in the policy",
    "environment": "an outside fault",
    "unknown": "unclear",
}
_STATES = {"waiting_human": "waiting for a person", "waiting_external": "waiting for an action"}


def state_name(state: str) -> str:
    return _STATES.get(state) or state.replace("_", " ")


def figure(value: Json, unit: Unit) -> str:
    """Unknown is a dash, never a zero."""
    if value is None or value in ([], {}):
        return UNKNOWN
    if unit == "rates":
        return ", ".join(f"{rate:.3f}" for rate in value)
    if unit == "counts":
        return ", ".join(
            f"{name} {n:,}" for name, n in sorted(value.items(), key=lambda it: -it[1])
        )
    if unit == "rate":
        return _percent(value)
    if unit == "usd":
        return f"${value:,.2f}" if value >= 1 else f"${value:.4f}"
    return duration(value) if unit == "seconds" else f"{value:,.0f}"


def _percent(rate: float) -> str:
    """Never rounded to none or all."""
    if 0 < rate < 0.0001 or 0.9999 < rate < 1:
        return "<0.01%" if rate < 0.5 else ">99.99%"
    return f"{rate:.2%}" if 0 < rate < 0.01 or 0.99 < rate < 1 else f"{rate:.1%}"


def change(now: Json, before: Json, unit: Unit, better: str | None) -> tuple[str, Tone]:
    """A figure against an earlier one."""
    if now is None or before is None:
        return "nothing to compare", "plain"
    if figure(now, unit) == figure(before, unit):
        return "unchanged", "plain"
    words = f"{'▲' if now > before else '▼'} from {figure(before, unit)}"
    if better is None:
        return words, "plain"
    return words, "good" if (now > before) == (better == "higher") else "bad"


def duration(seconds: float) -> str:
    if 0 < seconds < 0.0001:
        return "<0.1 ms"
    if seconds < 1:
        return f"{seconds * 1000:.1f} ms" if 0 < seconds < 0.01 else f"{seconds * 1000:.0f} ms"
    if seconds < 600:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def freshness(kpis: Object, zone: tzinfo = UTC) -> str:
    behind = f", less the last {kpis['lag_events']:,} events" if kpis["lag_events"] else ""
    moment = datetime.fromisoformat(kpis["as_of"]).astimezone(zone)
    return f"As of {moment:%Y-%m-%d %H:%M:%S} {zone}{behind}."


def compact(value: Json) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
