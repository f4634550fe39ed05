"""How each event changes the Loop. It never judges: what happened, happened."""

from typing import Any, TypeVar, assert_never, cast, get_args

from msgspec.structs import replace

from brainloop.domain.commands import (
    Approval,
    Claim,
    Command,
    Control,
    Input,
    Intent,
    ModelCall,
    Reconciliation,
    StatusReport,
    StepDecision,
    TacticalAnswer,
    TacticalRequest,
    Tick,
    Traced,
    Verdict,
)
from brainloop.domain.events import (
    IntentEnded,
    IntentEvent,
    LoopEvent,
    RollbackStarted,
    Ruling,
    Settlement,
    StepDerived,
    TacticSettled,
    TurnLinked,
)
from brainloop.domain.lifecycle import WAITING_FOR_PEOPLE
from brainloop.domain.loop import (
    Hold,
    Loop,
    OpenAction,
    OpenTactic,
    Proposal,
    Stamp,
    fingerprint,
    newest,
    state_of,
)
from brainloop.domain.observed import with_revision, with_spans
from brainloop.domain.spans import Spans, TraceRevised

Changes = dict[str, Any]
T = TypeVar("T")
_OWN = frozenset(get_args(LoopEvent))


def evolve(loop: Loop | None, event: IntentEvent, stamp: Stamp) -> Loop:
    if isinstance(event, Intent):
        return Loop(intent=event, opened_ns=stamp.at_ns, state_ns=stamp.at_ns)
    if loop is None:
        raise ValueError(f"A history cannot start with {event.type}")
    version = loop.version + 1
    if type(event) in _OWN:
        after = replace(loop, version=version, **_concluded(loop, cast(LoopEvent, event), stamp))
    else:
        commands = loop.commands.insert(cast(Command, event).id, version)
        changes = _told(loop, event, stamp)
        after = replace(loop, version=version, commands=commands, heard_ns=stamp.at_ns, **changes)
    # While a proposal awaits its ruling, the intent keeps the state it had.
    state = loop.state if after.proposal else state_of(after)
    if state == loop.state:
        return after
    waited_ns = stamp.at_ns - loop.state_ns if loop.state in WAITING_FOR_PEOPLE else 0
    return replace(after, state=state, state_ns=stamp.at_ns, people_ns=loop.people_ns + waited_ns)


def _told(loop: Loop, command: Any, stamp: Stamp) -> Changes:
    match command:
        case StepDecision():
            proposal = Proposal(decision=command, proposers=(stamp.actor, loop.agent))
            return {"proposal": proposal, "cost_usd": loop.cost_usd + (command.cost_usd or 0)}
        case StatusReport() | Reconciliation():
            return {"reported": command.output}
        case Spans():
            return with_spans(loop, command)
        case Claim():
            action = loop.actions[command.action_id]
            taken = replace(action, phase="claimed", due_ns=action.contract.overdue_ns(stamp.at_ns))
            return {"actions": {**loop.actions, command.action_id: taken}}
        case Approval() if command.step in loop.holds:
            return _answered(loop, command, stamp.actor)
        case TacticalRequest():
            return {"tactics": {**loop.tactics, command.id: OpenTactic(command, stamp.at_ns)}}
        case TacticalAnswer():
            return {"cost_usd": loop.cost_usd + (command.cost_usd or 0)}
        case ModelCall():
            priced = command.cost_usd is not None and loop.priced is not False
            return {"cost_usd": loop.cost_usd + (command.cost_usd or 0), "priced": priced}
        case Input():
            answered = [command.step] if command.step else list(loop.questions)
            return {
                "inputs": (*loop.inputs, command.value),
                "questions": _without(loop.questions, *answered),
                "steps": loop.steps.update(dict.fromkeys(answered, 0)),
            }
        case Control(do="pause" | "resume"):
            return {"paused": command.do == "pause"}
        case Verdict() if command.action_id is None:
            return {"verdict": command}
        case Approval() | Control() | Verdict() | Tick() | Traced():
            return {}
    raise TypeError(f"{command!r} is not a command")


def _concluded(loop: Loop, event: LoopEvent, stamp: Stamp) -> Changes:
    match event:
        case Ruling():
            return {} if loop.intent.observed else _ruled(loop, event, stamp.at_ns)
        case Settlement():
            return _settled(loop, event, stamp.at_ns)
        case StepDerived():
            return _derived(loop, event, stamp.actor)
        case TacticSettled():
            return {} if event.open else {"tactics": _without(loop.tactics, event.request)}
        case TraceRevised():
            return with_revision(loop, event)
        case TurnLinked():
            return {"previous_turn": event}
        case RollbackStarted():
            paused = loop.paused and event.ending != "cancelled"
            return {**_closed(loop, keep="claimed"), "rollback": event, "paused": paused}
        case IntentEnded():
            ended = {"ending": event.ending, "cause": event.cause, "not_undone": event.not_undone}
            return {**_closed(loop, keep=None), **ended, "tactics": {}}
        case _:
            assert_never(event)


def _answered(loop: Loop, approval: Approval, actor: str) -> Changes:
    hold = loop.holds[approval.step]
    granted = tuple((ask, actor) for ask in hold.ruling.asks if ask.admits(actor))
    proposal = replace(hold.proposal, granted=hold.proposal.granted + granted)
    return {"proposal": proposal, "holds": _without(loop.holds, approval.step)}


def _derived(loop: Loop, event: StepDerived, actor: str) -> Changes:
    if event.origin == "amendment" and (held := loop.proposal):
        decision = replace(held.decision, id=event.step, actions=event.actions)
        proposers = (*held.proposers, actor)
        amended = replace(held, decision=decision, proposers=proposers, granted=())
        return {"proposal": amended}
    source = loop.actions[event.replaces].proposal if event.replaces else None
    if source:  # rules see the step that the alternative serves
        decision = replace(source.decision, id=event.step, actions=event.actions)
    else:
        unsure = not newest(loop.undos).complete
        decision = StepDecision(
            id=event.step, kind="act", actions=event.actions, needs_confirmation=unsure
        )
    proposal = Proposal(
        decision=decision,
        proposers=source.proposers if source else (loop.agent,),
        origin="alternative" if source else "undo",
        replaces=event.replaces,
    )
    undos = loop.undos.drop_first() if event.origin == "undo" else loop.undos
    return {"proposal": proposal, "undos": undos}


def _ruled(loop: Loop, ruling: Ruling, at_ns: int) -> Changes:
    proposal = loop.proposal or loop.holds[ruling.step].proposal
    changes: Changes = {"proposal": None}
    if ruling.ruling == "approved":
        return changes | _approved(loop, proposal, ruling, at_ns)
    if ruling.ruling == "held":
        hold = Hold(replace(proposal, held_ns=at_ns), ruling)
        return changes | {"holds": {**loop.holds, ruling.step: hold}}
    changes["holds"] = _without(loop.holds, ruling.step)
    if proposal.replaces:
        escalated = replace(loop.actions[proposal.replaces], phase="escalated", tier="person")
        changes["actions"] = {**loop.actions, proposal.replaces: escalated}
    elif proposal.origin == "undo":
        changes["not_undone"] = (*loop.not_undone, *ruling.actions)
    else:
        changes["rejection"] = ruling
    return changes


def _approved(loop: Loop, proposal: Proposal, ruling: Ruling, at_ns: int) -> Changes:
    decision = proposal.decision
    original = loop.actions[proposal.replaces] if proposal.replaces else None
    actions = _without(loop.actions, proposal.replaces)
    repeats, action_ids = loop.repeats, loop.action_ids
    due_ns = ruling.expires_ns or at_ns
    for contract, request in zip(ruling.contracts, decision.actions, strict=True):
        due_ns = contract.overdue_ns(due_ns)  # a step's actions may run one after another
        action = OpenAction(
            contract=contract,
            request=ruling.stand_ins.get(contract.action_id, request),
            fingerprint=fingerprint(request.action_type, request.params),
            policy=ruling.policy or "",
            proposal=proposal,
            phase="claimed" if proposal.handed_over else "issued",
            due_ns=due_ns,
            draws=ruling.draws.get(contract.action_id, {}),
        )
        if original:
            tier = "person" if proposal.held_ns else "alternative"
            failed_type, failed_ns = original.failed_type, original.failed_ns
            action = replace(action, failed_type=failed_type, failed_ns=failed_ns, tier=tier)
        actions[contract.action_id] = action
        action_ids = action_ids.insert(contract.action_id)
        repeats = repeats.insert(action.fingerprint, repeats.get(action.fingerprint, 0) + 1)
    changes: Changes = {"actions": actions, "repeats": repeats, "action_ids": action_ids}
    if proposal.origin == "brain":
        outstanding = 1 if decision.kind == "ask_input" else len(ruling.contracts)
        changes["steps"] = loop.steps.insert(ruling.step, outstanding)
        changes["step_count"] = loop.step_count + 1
        changes["stage"] = ruling.stage
        changes["rejection"] = None
    if decision.kind == "ask_input":
        changes["questions"] = {**loop.questions, ruling.step: decision.reason}
    elif decision.kind == "finish" or decision.kind == "give_up":
        changes["proposal"] = proposal  # the state holds until the ending that follows
    return changes


def _settled(loop: Loop, event: Settlement, at_ns: int) -> Changes:
    action = loop.actions[event.action_id]
    changes: Changes = {"reported": None}
    if loop.intent.gated:
        changes["timed_out"] = _timed_out(loop, action, event)
    if event.outcome == "progressed":
        kept = replace(action, progressed=True)
    elif event.outcome in ("succeeded", "reconciled"):
        kept, step = None, action.contract.step
        changes["results"] = loop.with_result(event.action_type, loop.reported, action.contract)
        changes["steps"] = loop.steps.insert(step, loop.steps.get(step, 1) - 1)
        if event.undo:
            changes["undos"] = loop.undos.push_front(event.undo)
    else:
        kept = _fallen_back(action, event, at_ns)
        if kept is None and action.proposal.origin == "undo" and not loop.ending:
            changes["not_undone"] = (*loop.not_undone, event.action_type)
    if kept:
        return changes | {"actions": {**loop.actions, event.action_id: kept}}
    changes["actions"] = _without(loop.actions, event.action_id)
    if loop.tactics:
        moot = [key for key, it in loop.tactics.items() if it.request.action_id == event.action_id]
        changes["tactics"] = _without(loop.tactics, *moot)
    return changes


def _timed_out(loop: Loop, action: OpenAction, event: Settlement) -> dict[str, str]:
    """A success that comes late keeps its entry, since the model never hears of it."""
    if event.status == "TIMEOUT" or event.code == "ERR_ACTION_OVERDUE":
        return {**loop.timed_out, event.action_id: action.fingerprint}
    if event.outcome in ("failed", "abandoned"):
        return _without(loop.timed_out, event.action_id)
    return loop.timed_out


def _fallen_back(action: OpenAction, event: Settlement, at_ns: int) -> OpenAction | None:
    failed = replace(
        action.after(event.outcome),
        due_ns=None,
        progressed=False,
        outcome=event.outcome,
        code=event.code,
        message=event.message,
        failed_type=action.failed_type or event.action_type,
        failed_ns=action.failed_ns or at_ns,
        tier="person" if action.tier == "person" else event.next,
    )
    if event.retry:
        due_ns = event.retry.overdue_ns(event.expires_ns or at_ns)
        return replace(failed, contract=event.retry, phase="issued", due_ns=due_ns)
    if event.next == "alternative":
        return replace(failed, phase="replaced")
    if event.next == "person":
        return replace(failed, phase="escalated")
    found_harmless = event.outcome == "abandoned" and event.next is None
    doubtful = failed.effect_unknown and action.contract.effect != "read" and not found_harmless
    return replace(failed, phase="dropped") if doubtful else None


def _closed(loop: Loop, *, keep: str | None) -> Changes:
    """Nothing waits any longer. An action that may have had an effect can still be reported."""
    actions = {key: it if it.phase == keep else _dropped(it) for key, it in loop.actions.items()}
    return {"actions": actions, "holds": {}, "questions": {}, "proposal": None}


def _dropped(action: OpenAction) -> OpenAction:
    doubted = action.after("unknown") if action.in_flight else action
    return replace(doubted, phase="dropped", due_ns=None)


def _without(mapping: dict[str, T], *keys: str | None) -> dict[str, T]:
    rest = mapping.copy()
    for key in keys:
        rest.pop(key or "", None)
    return rest
