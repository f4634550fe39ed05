"""Approves, rejects or holds the proposal that is before the Loop."""

from collections.abc import Iterator
from hashlib import blake2b

from msgspec.structs import replace

from brainloop.domain.contracts import Contract
from brainloop.domain.events import SEMANTICS, Finding, Ruling
from brainloop.domain.hearing import Hearing
from brainloop.domain.judgement import Judgement, handed_back
from brainloop.domain.loop import Hold, Loop, Proposal
from brainloop.domain.policy import NO_POLICY
from brainloop.domain.terms import Terms, carries_credential
from brainloop.domain.values import SECOND

Objection = tuple[Finding, str]

# A gate in shadow runs the call as the model made it, so no masked value reaches the tool.
_WAIVED_IN_SHADOW = ("ERR_POLICY_MISSING", "ERR_CREDENTIAL_IN_PARAMS")


def rule(hearing: Hearing) -> Ruling:
    """Records the ruling, and returns it."""
    context, proposal = hearing.context, hearing.loop.proposal
    if proposal is None:
        raise RuntimeError("There is no proposal to rule on")
    policy = context.policy.policy if context.policy else NO_POLICY
    watching = hearing.loop.intent.in_shadow
    waived = watching and proposal.decision.kind != "finish"  # only work that is done completes
    judged = Judgement(hearing, proposal, policy.in_shadow if waived else policy)
    trial = Judgement(hearing, proposal, context.trial.policy) if context.trial else None
    found = [*_unconditional(hearing, proposal, judged.terms), *judged.findings]
    if watching:
        judged.shadow[:0] = [it for it, _ in found if it.code in _WAIVED_IN_SHADOW]
        found = [it for it in found if it[0].code not in _WAIVED_IN_SHADOW]
    objections = [it for it in found if it[0].effect == "deny"] or [
        it for it in found if not proposal.is_granted(it[0])
    ]
    shadow = judged.shadow + trial.shadow if trial else judged.shadow
    ruling = _ruling(hearing, proposal, objections, shadow)
    expires_ns = hearing.at_ns + int(policy.approval_expires_s * SECOND)
    if not objections:
        at_once = proposal.handed_over or (
            proposal.origin == "alternative" and not proposal.held_ns
        )
        ruling = _with_contracts(hearing, proposal, ruling, judged, trial)
        if ruling.contracts and not at_once:
            ruling = replace(ruling, expires_ns=expires_ns)
    elif ruling.ruling == "held" or proposal.origin == "undo":  # a blocked undo goes to a person
        asks = tuple(dict.fromkeys(finding for finding, _ in objections))
        ruling = replace(ruling, ruling="held", asks=asks, expires_ns=expires_ns)
    if seen := hearing.take_seen():
        ruling = replace(ruling, seen=seen)
    hearing.record(ruling)
    return ruling


def refuse(hearing: Hearing, hold: Hold, code: str, message: str) -> None:
    """Ends a hold without judging it again."""
    finding = Finding(effect="deny", code=code, rule=hold.ruling.rule, clause=hold.ruling.clause)
    hearing.record(_ruling(hearing, hold.proposal, [(finding, message)], []))


def action_id_of(opened_ns: int, intent_id: str, step: str, place: int) -> str:
    """Unique beyond this store, so that it can serve as an idempotency key."""
    return blake2b(f"{opened_ns}/{intent_id}/{step}/{place}".encode(), digest_size=12).hexdigest()


def _ruling(
    hearing: Hearing, proposal: Proposal, objections: list[Objection], shadow: list[Finding]
) -> Ruling:
    context, decision = hearing.context, proposal.decision
    ruling = Ruling(
        ruling="approved",
        step=decision.id,
        kind=decision.kind,
        actions=tuple([action.action_type for action in decision.actions]),
        shadow=tuple(dict.fromkeys(shadow)),
        waited_ns=proposal.held_ns and hearing.at_ns - proposal.held_ns,
        policy=context.policy.version if context.policy else None,
        trial=context.trial.version if context.trial else None,
        semantics=SEMANTICS,
    )
    if not objections:
        return ruling
    first, message = objections[0]
    return replace(
        ruling,
        ruling="rejected" if first.effect == "deny" else "held",
        code=first.code,
        rule=first.rule,
        clause=first.clause,
        message=message,
    )


def _unconditional(hearing: Hearing, proposal: Proposal, terms: list[Terms]) -> Iterator[Objection]:
    """What no policy, in shadow or not, can switch off."""
    for code, message in _obstacles(hearing, proposal, terms):
        yield Finding(effect="deny", code=code), message
    decision = proposal.decision
    if decision.kind == "ask_human":
        yield Finding(effect="ask", code="ASK_BRAIN"), decision.reason
    elif decision.needs_confirmation:
        yield Finding(effect="ask", code="ASK_BRAIN"), "A person must approve this step."


def _obstacles(
    hearing: Hearing, proposal: Proposal, terms: list[Terms]
) -> Iterator[tuple[str, str]]:
    loop, decision = hearing.loop, proposal.decision
    if hearing.halted():
        yield "ERR_HALTED", f"Agent {loop.agent} is halted."
    if hearing.context.policy is None:
        yield "ERR_POLICY_MISSING", f"No policy governs agent {loop.agent}: apply one."
    if loop.paused:
        yield "ERR_PAUSED", "The intent is paused."
    if loop.rollback and proposal.origin == "brain":
        yield "ERR_ROLLING_BACK", "The intent is being rolled back."
    if (decision.kind == "act") != bool(decision.actions):
        yield "ERR_STEP_MALFORMED", "A step has actions if its kind is `act`, and only then."
    if not (decision.reason.strip() or decision.inferred or proposal.origin != "brain"):
        yield "ERR_STEP_MALFORMED", "A step needs a `reason`."
    if decision.inferred and not loop.intent.gated:
        yield "ERR_STEP_MALFORMED", "Only an intent that was opened as `gated` has inferred steps."
    if loop.intent.in_shadow and not decision.inferred:
        yield "ERR_STEP_MALFORMED", "An intent in shadow takes only a gate's steps."
    if decision.kind == "finish" and (waiting := _still_open(loop)):
        yield "ERR_STEPS_OPEN", f"Step {waiting} is still open."
    for it in terms:
        if hearing.halted(it.action_type):
            yield "ERR_HALTED", f"Action {it.action_type} is halted."
        if carries_credential(it):
            message = "holds a credential, which is masked. Let the action fetch it itself."
            yield "ERR_CREDENTIAL_IN_PARAMS", f"The input of {it.action_type} {message}"
        if proposal.origin != "undo" and _awaits_person(loop, it.action_type):
            yield "ERR_ACTION_UNRESOLVED", f"An earlier {it.action_type} waits for a person."


def _still_open(loop: Loop) -> str | None:
    steps = [it.contract.step for it in loop.actions.values() if it.phase != "dropped"]
    return next(iter([*steps, *loop.holds, *loop.questions]), None)


def _awaits_person(loop: Loop, action_type: str) -> bool:
    return any(
        it.phase == "escalated" and it.contract.action_type == action_type
        for it in loop.actions.values()
    )


def _with_contracts(
    hearing: Hearing, proposal: Proposal, ruling: Ruling, judged: Judgement, trial: Judgement | None
) -> Ruling:
    loop = hearing.loop
    step = loop.actions[proposal.replaces].contract.step if proposal.replaces else ruling.step
    contracts, draws, stand_ins = [], {}, {}
    tallies = hearing.add(handed_back(loop, proposal)) if proposal.replaces else {}
    for n, terms in enumerate(judged.terms):
        contract = Contract(
            action_id=action_id_of(loop.opened_ns, loop.intent.id, ruling.step, n),
            intent_id=loop.intent.id,
            action_type=terms.action_type,
            params=terms.params,
            constraints=terms.constraints,
            fallback_plan=terms.plan,
            step=step,
            attempt=1,
            effect=terms.action.effect,
            level=terms.action.level,
            isolation=terms.action.isolation,
            shadow=loop.intent.in_shadow,
        )
        contracts.append(contract)
        if terms.stand_in:
            stand_ins[contract.action_id] = terms.stand_in
        if drawn := judged.apart(trial.terms[n]) | terms.draws if trial else terms.draws:
            draws[contract.action_id] = drawn
            tallies |= hearing.add(drawn)
    return replace(
        ruling,
        stage=judged.stage,
        actions=tuple([contract.action_type for contract in contracts]),
        contracts=tuple(contracts),
        aliases={name: it for terms in judged.terms for name, it in terms.aliases.items()},
        stand_ins=stand_ins,
        draws=draws,
        tallies=tallies,
    )
