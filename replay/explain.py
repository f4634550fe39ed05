"""Says which step went wrong first, who is to blame, and what would prevent it."""

from collections import Counter
from collections.abc import Callable, Iterable

from brainloop.domain.events import Ruling
from brainloop.domain.incidents import Cause, Evidence, Explanation, Step
from brainloop.domain.loop import fingerprint
from brainloop.domain.policy import NO_POLICY, Policy
from brainloop.replay.diff import diff, differences
from brainloop.replay.fields import shown
from brainloop.replay.signs import brain, failures, harness
from brainloop.replay.signs.incident import Incident, Sign
from brainloop.replay.steps import Case, History

# Of two signs on one step, the one whose rule stands first explains it.
_RULES = (
    brain.stale_requests,
    brain.wrong_requests,
    harness.drifts,
    harness.overruns,
    brain.loose_requests,
    failures.failures,
    failures.rulings,
    failures.missed_deadlines,
    failures.silences,
    brain.empty_claims,
)
_EXAMPLES = 5
_NO_CAUSE = "The record shows no cause"
_ERASED = "Its content cannot be read"


def explain(
    history: History,
    policy_of: Callable[[str], Policy],
    right_runs: Callable[[], Iterable[Case]] = tuple,
) -> Explanation:
    """`right_runs` of the same task are asked for only where no sign is direct."""
    case = Case(history)
    intent_id = case.intent.id
    if why := next((it.withheld for it in history if it.withheld), None):
        summary = f"Its content is {why}, so it cannot be diagnosed."
        bad = case.verdict == "wrong" or case.state == "failed"
        return Explanation(intent_id=intent_id, incident=bad, cause=_ERASED, summary=summary)
    named = (it.event.policy for it in reversed(history) if isinstance(it.event, Ruling))
    version = next(filter(None, named), None)
    incident = Incident(case, policy_of(version) if version else NO_POLICY)
    sound = case.verdict == "right" and not incident.wrong
    signs = [] if sound else _signs(incident)
    right_run = None
    if incident.went_badly and not any(sign.direct for sign in signs):
        right_run = closest(case, right_runs())
    if right_run and signs:  # what a right run shows too is not what went wrong
        harmless = {
            it.cause for it in _signs(Incident(right_run, incident.policy, as_if_wrong=True))
        }
        signs = [sign for sign in signs if sign.cause not in harmless]
    judged = [
        Evidence(at, f"It is judged wrong{f': {shown(it.reason)}' if it.reason else '.'}")
        for at, it in case.verdicts.values()
        if it.verdict == "wrong"
    ]
    if sign := min(signs, key=lambda it: (not it.direct, it.step.number), default=None):
        return Explanation(
            intent_id=intent_id,
            incident=True,
            blame=sign.blame,
            pattern=sign.pattern,
            cause=sign.cause,
            summary=sign.summary,
            step=sign.step.number,
            version=sign.step.version,
            span=_span(sign.step),
            action=sign.action,
            evidence=sign.evidence + judged,
            fix=sign.fix,
        )
    if not incident.went_badly:
        summary = "It was judged right." if sound else "Nothing in the record says it went wrong."
        return Explanation(intent_id=intent_id, incident=False, cause="None", summary=summary)
    found = Explanation(
        intent_id=intent_id,
        incident=True,
        cause=_NO_CAUSE,
        summary=f"{_NO_CAUSE}, and there is no right run of the same task to compare it with.",
        evidence=judged or [Evidence(len(history), f"It is {case.state}.")],
    )
    if right_run:
        _compare(incident, right_run, found)
    elif incident.effects:
        step, attempt = incident.effects[-1]
        found.action = attempt.action
        last = f"Its last change is {attempt.action} {shown(attempt.params)}"
        found.evidence.insert(0, Evidence(step.version, last, attempt.span))
        found.cause = f"No cause shows, and its last change is {found.action}"
    else:
        found.cause = "No cause shows, and it changes nothing"
    return found


def _span(step: Step) -> str | None:
    return step.id if step.origin == "observed" else None


def _signs(incident: Incident) -> list[Sign]:
    return [sign for rule in _RULES for sign in rule(incident)]


def closest(case: Case, others: Iterable[Case]) -> Case | None:
    """The one that has most of its requests in common."""
    ours = _requests(case.steps)

    def distance(other: Case) -> int:
        theirs = _requests(other.steps)
        return (ours - theirs).total() + (theirs - ours).total()

    return min(others, key=distance, default=None)


def _requests(steps: list[Step]) -> Counter[str]:
    return Counter(fingerprint(it.action_type, it.params) for step in steps for it in step.actions)


def _compare(incident: Incident, right_run: Case, found: Explanation) -> None:
    """Runs look things up in any order, so what they changed tells most."""
    case, name = incident.case, right_run.intent.id
    found.comparison = parting = diff(case.intent.id, case.steps, name, right_run.steps)
    ours, theirs = incident.effects, [it for _, it in Incident(right_run, incident.policy).effects]
    done = {fingerprint(it.action, it.params) for _, it in ours}
    due = {fingerprint(it.action, it.params) for it in theirs}
    extra = [it for it in ours if fingerprint(it[1].action, it[1].params) not in due]
    missing = [it for it in theirs if fingerprint(it.action, it.params) not in done]
    step = parting.one
    if extra:
        step, attempt = extra[0]
        found.action = action = attempt.action
        if instead := next((it for it in missing if it.action == action), None):
            at = next(differences("params", attempt.params, instead.params), None)
            found.cause = f"{action} has other params than in a right run"
            how = f"gives {action} " + (
                f"{at.field} = {shown(at.other)}, not {shown(at.one)}" if at else "other params"
            )
        else:
            found.cause, how = (
                f"{action} is done where a right run does not",
                f"does not do this {action}",
            )
    elif missing:
        found.action = action = missing[0].action
        found.cause = f"{action} is left out where a right run does it"
        how = f"also does {action} {shown(missing[0].params)}"
    elif parting.parts_in:
        found.cause = "It changes the same things as a right run"
        how = f"changes the same things, and first differs in step {parting.same_steps + 1}"
    else:
        found.cause, how = "It takes the same steps as a right run", "takes the very same steps"
    found.summary = f"{_NO_CAUSE}. The right run {name} {how}."
    if step:
        found.step, found.version, found.span = step.number, step.version, _span(step)
        found.evidence.insert(
            0, Evidence(step.version, f"Here it differs from {name}.", found.span)
        )


def grouped(explained: Iterable[Explanation]) -> list[Cause]:
    """Most frequent first."""
    causes: dict[str, Cause] = {}
    for it in explained:
        new = Cause(
            label=it.cause, blame=it.blame, pattern=it.pattern, action=it.action, fix=it.fix
        )
        cause = causes.setdefault(it.cause, new)
        cause.intents += 1
        cause.examples += [it.intent_id] * (cause.intents <= _EXAMPLES)
    return sorted(causes.values(), key=lambda it: -it.intents)
