"""Ends an intent, first undoing its finished steps in reverse order."""

from brainloop.domain.events import IntentEnded, RollbackStarted, StepDerived
from brainloop.domain.hearing import Hearing
from brainloop.domain.lifecycle import Ending
from brainloop.domain.loop import OpenAction, newest
from brainloop.domain.ruling import rule
from brainloop.domain.settlement import declared, write_off


def end(hearing: Hearing, ending: Ending, cause: str, *, owing: bool = False) -> None:
    """Ends it at once. In a rollback, or if `owing`, the ending lists what was not undone."""
    _write_off_failures(hearing)
    loop = hearing.loop
    left: list[str] = []
    if loop.rollback or owing:
        left += [*loop.not_undone, *(undo.request.action_type for undo in loop.undos)]
        held = (it.ruling for it in loop.holds.values() if it.proposal.origin == "undo")
        left += [name for ruling in held for name in ruling.actions]
        left += [name for it in loop.actions.values() if (name := _undo_owed(hearing, it))]
    hearing.record(IntentEnded(ending=ending, cause=cause, not_undone=tuple(left)))


def roll_back(hearing: Hearing, ending: Ending, cause: str) -> None:
    _write_off_failures(hearing)
    loop = hearing.loop
    if loop.undos or any(_undo_owed(hearing, action) for action in loop.actions.values()):
        hearing.record(RollbackStarted(ending=ending, cause=cause))
    else:
        end(hearing, ending, cause)


def fail(hearing: Hearing, cause: str) -> None:
    """The agent has stopped. A gate stops after any turn of a chat, whose work must stand."""
    if hearing.loop.intent.gated:
        end(hearing, "failed", cause, owing=True)
    else:
        roll_back(hearing, "failed", cause)


def continue_rollback(hearing: Hearing) -> None:
    """Proposes the next undo once nothing is open, so that undos run one at a time."""
    loop = hearing.loop
    if loop.rollback is None or loop.ending or loop.paused or loop.holds:
        return
    if any(action.phase != "dropped" for action in loop.actions.values()):
        return
    if not loop.undos:
        end(hearing, loop.rollback.ending, loop.rollback.cause)
        return
    request = newest(loop.undos).request
    hearing.record(StepDerived(step=f"undo/{loop.version}", origin="undo", actions=(request,)))
    rule(hearing)


def _write_off_failures(hearing: Hearing) -> None:
    """Nobody will answer for these now, and they would hold their quota for ever."""
    for action in hearing.loop.actions.values():
        if action.phase in ("escalated", "replaced") and not action.effect_unknown:
            write_off(hearing, action, "It had failed, and the intent is ending.")


def _undo_owed(hearing: Hearing, action: OpenAction) -> str | None:
    """The undo that an unsettled action may still need."""
    if action.proposal.origin == "undo":
        return action.contract.action_type
    undo = declared(hearing, action)[1].undo
    return undo.action if undo and not action.contract.shadow else None
