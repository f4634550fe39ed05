"""Follows one step through the events that came after it."""

from collections.abc import Iterable

from brainloop.domain.events import Ruling, Settlement, StepDerived
from brainloop.domain.loop import Loop
from brainloop.domain.values import Event
from brainloop.domain.views import StepView


def step_view(loop: Loop, step: str, events: Iterable[Event]) -> StepView:
    view, before = StepView(phase="held", version=loop.version, step=step), None
    for event in events:
        action_id = view.contract and view.contract.action_id
        match event:
            case StepDerived(origin="amendment") if getattr(before, "step", None) == view.step:
                view.step = event.step
            case Ruling() if event.step == view.step:
                view.code, view.message = event.code, event.message
                view.rule, view.clause = event.rule, event.clause
                view.contract = next(iter(event.contracts), None)
                view.phase = "succeeded" if event.ruling == "approved" else event.ruling
            case Settlement() if event.action_id == action_id:
                view.code, view.message = event.code, event.message
                if event.outcome in ("succeeded", "reconciled"):
                    view.phase, view.output = "succeeded", getattr(before, "output", None)
                    return view
        before = event
    return _as_it_stands(loop, view)


def _as_it_stands(loop: Loop, view: StepView) -> StepView:
    if view.step in loop.holds:
        view.phase = "held"
    elif view.contract:
        action = loop.actions.get(view.contract.action_id)
        view.phase = "failed"
        if action and action.in_flight:
            view.contract = action.contract
            view.phase = "issued" if action.phase == "issued" else "claimed"
        elif view.code is None:
            view.code, view.message = "ERR_INTENT_ENDED", f"The intent is {loop.state}."
    elif view.phase == "held":  # its hold was closed with no ruling
        view.phase, view.rule, view.clause = "rejected", None, None
        view.code, view.message = "ERR_INTENT_ENDED", f"The intent is {loop.state}."
    return view
