"""How a span changes an intent."""

from typing import Any

from brainloop.domain.loop import Loop, fingerprint
from brainloop.domain.spans import Span


def observed(loop: Loop, span: Span) -> dict[str, Any]:
    changes: dict[str, Any] = {"cost_usd": loop.cost_usd + (span.cost_usd or 0)}
    if span.hand_off:
        changes["ending"] = "handed_off"
    elif span.kind == "run" and loop.ending != "handed_off":
        changes["ending"] = "failed" if span.failed else "completed"
    if span.kind == "tool":
        name = span.name or ""
        key = fingerprint(name, span.params)
        changes["repeats"] = loop.repeats.insert(key, loop.repeats.get(key, 0) + 1)
        changes["step_count"] = loop.step_count + 1
        changes["action_ids"] = loop.action_ids.insert(span.id)
        if not (span.failed or span.unanswered):
            changes["results"] = loop.with_result(name, span.output)
    return changes
