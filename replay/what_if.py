"""Runs one intent again under another policy or Brain, answered only from the record."""

from collections.abc import Sequence

from msgspec.structs import replace

from brainloop.domain.commands import StepDecision
from brainloop.domain.describe import view_of
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.incidents import Diff, Lack, WhatIf, WhatIfRequest
from brainloop.domain.loop import Loop
from brainloop.domain.policy import Versioned
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.requests import ViewQuery
from brainloop.replay.backtest import use_of_quotas
from brainloop.replay.diff import diff
from brainloop.replay.reading import Reader
from brainloop.replay.reproduce import as_draft
from brainloop.replay.steps import Case, governed_steps
from brainloop.replay.what_if_commands import ending_of
from brainloop.replay.what_if_loop import WhatIfLoop
from brainloop.store.world import StoredWorld


def what_if(reader: Reader, intent_id: str, request: WhatIfRequest) -> WhatIf:
    case, text, proposals = reader.case(intent_id), request.policy, request.proposals
    world = reader.world()
    policy = as_draft(parse_policy(text.text, text.file)) if text else _policy_then(case, world)
    used = request.used_by_others
    if used is None:
        used = use_of_quotas(reader, text, intent_id).get(intent_id, {}) if text else {}
    run = WhatIfLoop(case, policy, world, used, proposals is not None)
    if proposals is None:
        run.with_recorded_brain()
    else:
        run.with_proposals(proposals)
    steps, loop, recorded = governed_steps(run.events), run.loop, case.steps
    if ending := ending_of(case):
        [last] = governed_steps([(ending, case.history[-1].head.at_ns)])
        recorded = [*recorded, replace(last, number=len(recorded) + 1, version=len(case.history))]
    parting = diff(intent_id, recorded, intent_id, steps)
    stopped = None if loop.ending else _lack(loop)
    return WhatIf(
        intent_id=intent_id,
        recorded_state=case.state,
        stopped=stopped,
        summary=f"{_change(parting)} {_ending(case, loop, stopped, proposals)}",
        steps=steps,
        diff=parting,
        intent=view_of(loop, policy, ViewQuery()),
        environment=run.environment,
        used_by_others=used,
    )


def _policy_then(case: Case, world: StoredWorld) -> Versioned:
    """The version of the last ruling. An observed intent has none, and gets today's."""
    named = (it.policy for it in reversed(case.steps))
    policy = world.project.versions.get(next(filter(None, named), ""))
    if policy := policy or world.project.governing(case.intent.agent)[0]:
        return policy
    message = f"No policy has governed agent {case.intent.agent}: give one for the what-if."
    raise BrainLoopError("ERR_POLICY_MISSING", message)


def _lack(loop: Loop) -> Lack:
    if any(action.in_flight for action in loop.actions.values()):
        return "report"
    return "brain" if loop.state == "running" else "input" if loop.questions else "person"


def _change(parting: Diff) -> str:
    then, now = parting.one, parting.other
    if now is None:
        return "Every step goes as it did." if then is None else "So far it goes as it did."
    what = ", ".join(it.action_type for it in now.actions) or now.kind
    step = f"Step {now.number} ({what})"
    if parting.parts_in == "proposal":
        return f"{step} is not what was proposed then."
    if parting.parts_in == "ruling":
        ground = f" by {now.rule or now.code}. {_sentence(now.message)}" if now.code else "."
        held = now.ruling == "held" or (now.ruling == "approved" and now.code)
        return f"{step} would have been {'held' if held else now.ruling}{ground}"
    if not now.attempts:
        return f"{step} is approved as it was."
    last = now.attempts[-1]
    return (
        f"{step} would have {_FATES[last.next or last.outcome]}. {_sentence(last.message)}".strip()
    )


_FATES = {
    "retry": "been tried again",
    "alternative": "gone to its alternative",
    "person": "gone to a person",
    "brain": "gone back to the Brain",
    "progressed": "stayed open",
    **dict.fromkeys(("succeeded", "reconciled"), "succeeded"),
    **dict.fromkeys(("failed", "unknown", "false_success", "abandoned"), "been given up"),
}


def _sentence(text: str | None) -> str:
    return f"{text.rstrip('.')}." if text else ""


def _ending(
    case: Case, loop: Loop, stopped: Lack | None, proposals: Sequence[StepDecision] | None
) -> str:
    if stopped is None:
        same = "as it did" if loop.state == case.state else f"where it was {case.state}"
        return f"The intent ends {loop.state}, {same}."
    if stopped == "brain" and proposals is not None:
        return f"The what-if stops here, after {len(proposals)} proposals."
    out = [it for it in loop.actions.values() if it.in_flight]
    running = ", ".join(it.contract.action_type for it in out)
    retried = any(it.progressed or it.contract.attempt > 1 for it in out)
    lacks = {
        "report": f"no{' further' * retried} report of {running} with these params",
        "person": "no person's answer to this",
        "input": "no answer to this question",
        "brain": "nothing to show what the Brain would do next",
    }
    return f"The what-if stops here: the record has {lacks[stopped]}."
