"""A draft policy against all history, governed and observed."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from functools import lru_cache, partial

from msgspec.structs import asdict

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import Ruling
from brainloop.domain.incidents import Backtest, Effect, Example, RuleFigures
from brainloop.domain.policy import Policy
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.requests import PolicyText
from brainloop.domain.retention import ContentUnavailable
from brainloop.domain.values import Object
from brainloop.replay.backtest_intent import Rejudged, enforcing
from brainloop.replay.backtest_totals import Batch, Counts, Totals
from brainloop.replay.batches import Watcher, in_batches
from brainloop.replay.reading import Reader, agent_of, no_intent_of, with_content
from brainloop.replay.steps import Case


def backtest(
    reader: Reader,
    text: PolicyText,
    picked: Collection[str] | None,
    watcher: Watcher | None,
    *,
    any_agent: bool,
) -> Backtest:
    """Of the `picked` intents, or of all. The others still use up quotas.

    A draft that names no agents leaves out those that have another policy, unless that is all.
    """
    draft = parse_policy(text.text, text.file)
    others = frozenset[str]() if any_agent else _governed_by_others(reader, draft)
    for left_out in [others, frozenset[str]()] if others else [others]:
        with _totals(reader, text, picked, left_out, watcher) as totals:
            if totals.counts.any or not totals.counts.ungoverned:
                return _report(reader, draft, totals)
    raise no_intent_of(draft)


def _governed_by_others(reader: Reader, draft: Policy) -> frozenset[str]:
    rivals = [it.source for it in reader.world().project.in_force if it.name != draft.name]
    named = (agent for it in rivals if not it.in_shadow for agent in it.agents)
    return frozenset(() if draft.agents else named)


def _report(reader: Reader, draft: Policy, totals: Totals) -> Backtest:
    totals.settle()
    figures = totals.rules()
    _illustrate(reader, enforcing(draft), totals, figures)
    fired = {it.id for it in figures if it.effect != "allow"}
    idle = [it for it in _declared(draft) if it.id not in fired]
    counts: Object = asdict(totals.counts) | totals.overall()
    return Backtest(
        policy=draft.name,
        **counts,
        rules=[it for it in figures if it.effect not in ("allow", "unevaluable")] + idle,
        never_fired=[it.id for it in idle],
        unevaluable=[it for it in figures if it.effect == "unevaluable"],
        loosened=[it for it in figures if it.effect == "allow"],
    )


def use_of_quotas(
    reader: Reader, text: PolicyText, intent_id: str | None
) -> dict[str, dict[str, float]]:
    """What other intents had used of a draft's quotas, where the record may not have seen it."""
    quotas = set(parse_policy(text.text, text.file).quotas)
    if intent_id and quotas:
        events = [it.event for it in reader.history(intent_id)]
        named = {it.policy for it in events if isinstance(it, Ruling) and it.policy}
        known = [set(reader.world().policy(version).quotas) for version in named]
        quotas -= set.intersection(*known) if known else set()
    if not quotas:
        return {}
    picked = {intent_id} if intent_id else None
    with _totals(reader, text, picked, frozenset(), None) as totals:
        if intent_id and (count := totals.counts.unreadable):
            message = (
                f"What others had used of the quotas is not known: the key or archive file of "
                f"{count:,} of them is missing. `brainloop verify` says which."
            )
            raise BrainLoopError("ERR_RECORD_UNREADABLE", message)
        return totals.used_by_others(intent_id)


@contextmanager
def _totals(
    reader: Reader,
    text: PolicyText,
    picked: Collection[str] | None,
    left_out: frozenset[str],
    watcher: Watcher | None,
) -> Iterator[Totals]:
    """Intents that are not `picked` are read only for their use of quotas, and not counted."""
    draft = parse_policy(text.text, text.file)
    passes = [(picked, True)]
    if picked is not None and draft.quotas:
        passes.append(([it for it in reader.intent_ids() if it not in picked], False))
    with closing(Totals(draft)) as totals:
        for ids, counted in passes:
            job = partial(_judge_batch, text.text, left_out, counted)
            for batch in in_batches(reader, job, ids, watcher):
                totals.add(batch)
        yield totals


@lru_cache(maxsize=2)
def _enforcing(text: str) -> Policy:
    return enforcing(parse_policy(text))


def _judge_batch(
    text: str, left_out: frozenset[str], counted: bool, reader: Reader, ids: list[str]
) -> Batch:
    draft, batch = _enforcing(text), Batch(Counts())
    for intent_id in ids:
        history = reader.history(intent_id)
        agent = agent_of(history)
        if agent in left_out or (draft.agents and agent not in draft.agents):
            batch.counts.ungoverned += 1
            continue
        try:
            case = Case(with_content(intent_id, history))
            if not (case.story and case.story.governed_by):  # else the gate's intent stands for it
                _note(batch, case, Rejudged(case, draft, reader.world()), counted)
        except ContentUnavailable as error:
            batch.counts.erased += error.erased
            batch.counts.unreadable += not error.erased
    return (
        batch if counted else Batch(Counts(unreadable=batch.counts.unreadable), draws=batch.draws)
    )


def _note(batch: Batch, case: Case, judged: Rejudged, counted: bool) -> None:
    verdict, opened_ns = case.verdict, case.history[0].head.at_ns
    for key, at_ns, amount, place in judged.draws:
        where = place[:3] if place and counted else (None, None, None)
        batch.draws.append((key, at_ns, opened_ns, amount, case.intent.id, verdict, *where))
    batch.counts.intents += 1
    batch.counts.right += verdict == "right"
    batch.counts.wrong += verdict == "wrong"
    batch.counts.steps += judged.steps
    hits = Counter((*it.place[:3], it.effect, it.rule, it.clause) for it in judged.hits)
    batch.hits += [(case.intent.id, verdict, *hit, times) for hit, times in hits.items()]


def _illustrate(reader: Reader, draft: Policy, totals: Totals, figures: list[RuleFigures]) -> None:
    """The totals hold no content, so the few intents that serve as examples are read again."""

    @lru_cache(maxsize=1)
    def again(intent_id: str) -> Rejudged:
        return Rejudged(reader.case(intent_id), draft, reader.world())

    by_rule = {(it.id, it.effect): it for it in figures}
    for intent_id, verdict, version, step, rule, effect, note in totals.examples():
        judged = again(intent_id)
        places = [it.place for it in judged.hits] + [it.place for it in judged.draws]
        hits = (
            it for it in judged.hits if (it.place.step, it.rule, it.effect) == (step, rule, effect)
        )
        example = Example(
            intent_id=intent_id,
            version=version,
            verdict=verdict,
            actions=next(it.actions for it in places if it and it.step == step),
            message=note or next(hits).message,
        )
        by_rule[rule, effect].examples.append(example)


def _declared(draft: Policy) -> Iterator[RuleFigures]:
    for rule in draft.rules:
        effect: Effect = "ask" if rule.deny is None else "deny"
        yield RuleFigures(id=rule.id, effect=effect, clause=rule.clause, shadow=rule.shadow)
    for quota in draft.quotas:
        yield RuleFigures(id=quota.id, effect="deny", clause=quota.clause, shadow=quota.shadow)
    for test in draft.tests:
        if test.id:
            yield RuleFigures(id=test.id, effect="deny", clause=test.clause)
