"""What can be said of an intent from its facts alone."""

from typing import Any, cast

from msgspec.structs import replace

from brainloop.domain.commands import StepDecision, Verdict
from brainloop.domain.envelope import Recorded
from brainloop.domain.events import IntentEnded, IntentEvent, Ruling, Settlement, TurnLinked
from brainloop.domain.evolve import evolve
from brainloop.domain.lifecycle import ENDINGS
from brainloop.domain.loop import Loop


def evolve_erased(loop: Loop | None, recorded: Recorded) -> Loop:
    """The Loop has its state, counts and verdict. It has no results, and waits for nothing."""
    event, state = cast(IntentEvent, recorded.event), recorded.head.state
    changes: dict[str, Any] = {"version": recorded.head.version, "state": state, "results": {}}
    if (
        loop is None
        or loop.intent.observed
        or isinstance(event, Verdict | TurnLinked | IntentEnded)
    ):
        loop = evolve(loop, event, recorded.stamp)
    elif isinstance(event, StepDecision):
        changes["cost_usd"] = loop.cost_usd + (event.cost_usd or 0)
    elif isinstance(event, Ruling) and event.ruling == "approved" and "/" not in event.step:
        changes |= {"stage": event.stage, "step_count": loop.step_count + 1}  # a Brain's step
    elif isinstance(event, Settlement):
        changes["action_ids"] = loop.action_ids.insert(event.action_id)
    return replace(loop, ending=cast(Any, state) if state in ENDINGS else None, **changes)
