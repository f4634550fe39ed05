"""What people do to an intent."""

from collections.abc import Sequence

from msgspec.structs import replace

from brainloop.domain import settlement
from brainloop.domain.commands import Approval, Control, Input, Reconciliation, Verdict
from brainloop.domain.ending import end, roll_back
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import Finding, StepDerived
from brainloop.domain.hearing import Hearing
from brainloop.domain.loop import Hold, OpenAction, Proposal
from brainloop.domain.ruling import refuse, rule


def answer(hearing: Hearing, approval: Approval) -> None:
    loop = hearing.loop
    if approval.approve and loop.paused:
        raise BrainLoopError("ERR_WRONG_STATE", "The intent is paused: resume it first.")
    if hold := loop.holds.get(approval.step):
        _answer_hold(hearing, hold, approval)
        return
    escalated = [
        action
        for action in loop.actions.values()
        if action.phase == "escalated" and _is_named(action, approval.step)
    ]
    if len(escalated) != 1:
        ids = [key for key, action in loop.actions.items() if action.phase == "escalated"]
        waiting = ", ".join([*loop.holds, *ids]) or "nothing"
        message = f"{approval.step!r} is not one thing that waits for a person. Waiting: {waiting}."
        raise BrainLoopError("ERR_NOT_WAITING", message)
    _answer_failure(hearing, escalated[0], approval)


def reconcile(hearing: Hearing, found: Reconciliation) -> None:
    action = hearing.loop.open_action(found.action_id)
    if action.phase not in ("escalated", "dropped"):
        raise BrainLoopError("ERR_NOT_WAITING", f"Action {found.action_id} is still under way.")
    _check_not_own(hearing, action.proposal)
    hearing.record(found)
    settlement.reconcile(hearing, action, found)


def supply(hearing: Hearing, supplied: Input) -> None:
    if supplied.step is not None and supplied.step not in hearing.loop.questions:
        raise BrainLoopError("ERR_NOT_WAITING", f"Step {supplied.step!r} is not asking for input.")
    hearing.record(supplied)


def control(hearing: Hearing, command: Control) -> None:
    loop = hearing.loop
    if command.do == ("pause" if loop.paused else "resume"):
        message = f"The intent is {loop.state}, so there is nothing to {command.do}."
        raise BrainLoopError("ERR_WRONG_STATE", message)
    if command.do == "cancel" and command.undo and loop.rollback:
        message = "The intent is being rolled back. To stop that, cancel it without undo."
        raise BrainLoopError("ERR_WRONG_STATE", message)
    hearing.record(command)
    if command.do == "take_over":
        end(hearing, "handed_off", "take_over")
    elif command.do == "cancel":
        (roll_back if command.undo else end)(hearing, "cancelled", "cancel")


def give_verdict(hearing: Hearing, verdict: Verdict) -> None:
    if verdict.action_id is not None and verdict.action_id not in hearing.loop.action_ids:
        raise BrainLoopError("ERR_NOT_FOUND", f"The intent has no action {verdict.action_id!r}.")
    hearing.record(verdict)


def _is_named(action: OpenAction, name: str) -> bool:
    """A late answer to a step's hold must not be taken as an order to run its action again."""
    never_held = action.proposal.origin == "brain" and action.proposal.held_ns is None
    return name == action.contract.action_id or (never_held and name == action.contract.step)


def _check_named(hearing: Hearing, asks: Sequence[Finding]) -> None:
    actor = hearing.context.stamp.actor
    if asks and not any(ask.admits(actor) for ask in asks):
        named = ", ".join(dict.fromkeys(name for ask in asks for name in ask.approvers))
        raise BrainLoopError("ERR_APPROVER_NOT_NAMED", f"Only {named} may approve, not {actor}.")


def _check_not_own(hearing: Hearing, proposal: Proposal) -> None:
    actor = hearing.context.stamp.actor
    if actor in proposal.proposers:
        message = f"{actor} proposed or amended this step, so someone else must answer."
        raise BrainLoopError("ERR_SELF_APPROVAL", message)


def _answer_hold(hearing: Hearing, hold: Hold, approval: Approval) -> None:
    if not approval.approve:  # anyone who may answer at all can say no
        hearing.record(approval)
        refuse(hearing, hold, "ERR_DENIED", approval.reason or "A person denied it.")
        return
    _check_not_own(hearing, hold.proposal)
    _check_named(hearing, hold.ruling.asks)
    amendment = None if approval.params is None else _amendment(hold, approval)
    hearing.record(approval)
    if amendment:
        hearing.record(amendment)
    ruling = rule(hearing)
    if amendment and ruling.ruling == "held":
        _check_answerable(hearing.loop.holds[ruling.step])


def _check_answerable(hold: Hold) -> None:
    for ask in hold.ruling.asks:
        if ask.approvers and set(ask.approvers) <= set(hold.proposal.proposers):
            message = (
                f"As amended, {ask.rule} would hold the step again, and it names nobody who may "
                "approve it but those who amended it. Approve it as it is, or deny it and say why."
            )
            raise BrainLoopError("ERR_SELF_APPROVAL", message)


def _amendment(hold: Hold, approval: Approval) -> StepDerived:
    """A new step under the approval's id, so no answer meant for the old one can reach it."""
    asked = hold.proposal.decision.actions
    given = (approval.params,) if isinstance(approval.params, dict) else approval.params or ()
    if len(given) != len(asked) or not asked:
        message = f"The step has {len(asked)} actions, and `params` is for {len(given)}."
        raise BrainLoopError("ERR_INVALID", message)
    actions = tuple(
        replace(action, params=action.params | params)
        for action, params in zip(asked, given, strict=True)
    )
    return StepDerived(step=approval.id, origin="amendment", actions=actions)


def _answer_failure(hearing: Hearing, action: OpenAction, approval: Approval) -> None:
    if approval.params is not None:
        message = "A failed action cannot be amended. Deny it, and the Brain can propose another."
        raise BrainLoopError("ERR_INVALID", message)
    _check_not_own(hearing, action.proposal)
    if approval.approve:
        hearing.check_may_run(action.contract.action_type)
        if action.effect_unknown:  # the first approval may be spent
            _check_named(hearing, [ask for ask, _ in action.proposal.granted if ask.approvers])
    hearing.record(approval)
    settlement.settle_by_person(hearing, action, again=approval.approve, reason=approval.reason)
