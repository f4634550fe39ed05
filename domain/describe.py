"""Builds answers and views from the Loop's events and state."""

from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from operator import attrgetter
from typing import Literal

from brainloop.domain.envelope import Recorded
from brainloop.domain.events import Ruling, Settlement, TacticSettled
from brainloop.domain.judgement import unmet_tests
from brainloop.domain.loop import Loop, Result, newest
from brainloop.domain.policy import NO_POLICY, Policy, Versioned
from brainloop.domain.project import Project, Version
from brainloop.domain.requests import ViewQuery
from brainloop.domain.values import from_ns
from brainloop.domain.views import (
    Allowed,
    Answer,
    Done,
    IntentView,
    PolicyView,
    Rejection,
    Running,
    Wait,
)


def answer_to(intent_id: str, caused: Sequence[Recorded]) -> Answer:
    """From the events of one command, so that a repeat gets the very same answer."""
    last = caused[-1].head
    answer = Answer(id=intent_id, state=last.state or "running", version=last.version)
    for recorded in reversed(caused):  # the first to speak has the last word
        match event := recorded.event:
            case Ruling():
                answer.ruling, answer.step, answer.policy = event.ruling, event.step, event.policy
                answer.code, answer.message, answer.shadow = event.code, event.message, event.shadow
                answer.rule, answer.clause = event.rule, event.clause
                answer.contracts = event.contracts + answer.contracts
            case Settlement():
                answer.outcome, answer.next = event.outcome, event.next
                answer.code, answer.message = event.code, event.message
                if event.retry:
                    answer.ruling, answer.contracts = "approved", (event.retry,)
            case TacticSettled():
                answer.ruling = "rejected" if event.code else "approved"
                answer.choice, answer.code, answer.message = event.choice, event.code, event.message
    return answer


def view_of(loop: Loop, governing: Versioned | None, query: ViewQuery) -> IntentView:
    intent, no = loop.intent, loop.rejection
    version, policy = (governing.version, governing.policy) if governing else (None, NO_POLICY)
    stage = policy.stage_or_first(loop.stage) or loop.stage
    actions, news = loop.actions.values(), _results(loop, query.since)
    return IntentView(
        id=intent.id,
        state=loop.state,
        stage=stage,
        version=loop.version,
        goal=intent.goal,
        agent=loop.agent,
        observed=intent.observed,
        incomplete=intent.observed and loop.trace.incomplete,
        governed_by=loop.trace.governed_by,
        constraints=intent.constraints,
        tags=intent.tags,
        conversation=intent.conversation,
        deadline=intent.deadline,
        opened_at=from_ns(loop.opened_ns),
        cause=loop.cause,
        not_undone=loop.not_undone,
        verdict=loop.verdict.verdict if loop.verdict else None,
        policy=version,
        steps=loop.step_count,
        cost_usd=loop.cost_usd,
        unmet=[] if loop.ending else [it.message or it.test for it in unmet_tests(loop, policy)],
        waiting=list(_waits(loop)),
        running=[Running(it.contract, it.phase == "claimed") for it in actions if it.in_flight],
        unresolved=[it.contract for it in actions if it.phase == "dropped"],
        tactics=[it.request for it in loop.tactics.values()],
        rejection=Rejection(no.step, no.code, no.message, no.rule, no.clause) if no else None,
        inputs=loop.inputs,
        results={name: [it.output for it in its] for name, its in news.items()},
        done=_done(news),
        next_stages=policy.stage(stage).next,
        actions=None if version and version == query.known_policy else _allowed(policy),
    )


def _allowed(policy: Policy) -> dict[str, Allowed]:
    def stages(action: str) -> tuple[str, ...] | None:
        allowing = tuple(name for name in policy.stages if policy.allows(name, action))
        return allowing if policy.stages else None

    return {
        name: Allowed(
            it.effect,
            it.description,
            it.params,
            it.constraints,
            stages(name),
            bool(it.fallback_plan),
        )
        for name, it in policy.actions.items()
    }


def _results(loop: Loop, since: int) -> dict[str, list[Result]]:
    return {
        name: list(takewhile(lambda it: it.version > since, results))[::-1]
        for name, results in loop.results.items()
        if newest(results).version > since
    }


def _done(news: dict[str, list[Result]]) -> list[Done]:
    results = sorted(chain.from_iterable(news.values()), key=attrgetter("version"))
    contracts = filter(None, (it.contract for it in results))
    return [Done(it.step, it.action_type, it.params) for it in contracts]


def _waits(loop: Loop) -> Iterator[Wait]:
    for step, hold in loop.holds.items():
        ruling, decision = hold.ruling, hold.proposal.decision
        yield Wait(
            step=step,
            needs="approval",
            message=ruling.message or "",
            kind=decision.kind,
            reason=decision.reason,
            code=ruling.code,
            rule=ruling.rule,
            clause=ruling.clause,
            approvers=tuple(dict.fromkeys(name for ask in ruling.asks for name in ask.approvers)),
            actions=decision.actions,
            evidence=decision.evidence,
            risk=decision.risk,
            since=from_ns(hold.proposal.held_ns or loop.state_ns),
            expires_at=from_ns(ruling.expires_ns) if ruling.expires_ns else None,
        )
    for action_id, action in loop.actions.items():
        if action.phase == "escalated":
            doubt = " It may have had its effect." if action.effect_unknown else ""
            yield Wait(
                step=action_id,
                needs="recovery",
                message=f"{(action.message or 'The action failed').rstrip('.')}.{doubt}",
                reason=action.proposal.decision.reason,
                code=action.code,
                actions=(action.request,),
                since=from_ns(action.failed_ns or loop.state_ns),
            )
    for step, question in loop.questions.items():
        yield Wait(step=step, needs="input", message=question, since=from_ns(loop.state_ns))


def policy_view(project: Project, version: Version) -> PolicyView:
    change, _ = project.waiting.get(version.name, (None, None))
    waits = change.waits if change and change.version == version.version else None
    in_force = project.in_force
    rivals = [it for it in in_force if _compete(it, version)] if version in in_force else []
    newer = in_force[: in_force.index(version)] if rivals else []
    mode: Literal["shadow", "enforcing"] = "shadow" if version.source.in_shadow else "enforcing"
    return PolicyView(
        version=version.version,
        name=version.name,
        status=mode if version in in_force else "waiting" if waits else "retired",
        agents=version.source.agents,
        actor=version.stamp.actor,
        at=from_ns(version.stamp.at_ns),
        waits=waits,
        overridden_by=[it.version for it in rivals if it in newer],
        overrides=[it.version for it in rivals if it not in newer],
        text=version.source.text,
    )


def _compete(one: Version, other: Version) -> bool:
    ours, theirs = set(one.source.agents), set(other.source.agents)
    overlap = bool(ours & theirs) or not (ours or theirs)
    return one is not other and overlap and one.source.in_shadow == other.source.in_shadow
