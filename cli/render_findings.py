"""Diagnoses, differences, what-ifs and backtests, for the terminal."""

import shlex

from rich.table import Column
from rich.text import Text

from brainloop.cli.render import STYLES, say, short, table
from brainloop.cli.render_incidents import parts, unread
from brainloop.domain.incidents import (
    Backtest,
    Causes,
    Diff,
    Explanation,
    RuleFigures,
    Step,
    WhatIf,
)
from brainloop.domain.values import counted
from brainloop.sdk.wording import compact

_BLAMES = {
    "brain": "The Brain thought wrong",
    "harness": "The Harness did wrong",
    "policy": "The policy is at fault",
    "environment": "The environment failed",
    "unknown": "The cause is unknown",
}
_EFFECTS = {"allow": "lifted", "unevaluable": "cannot be evaluated"}
_OVER_LIMIT = {
    "--max-right": "Right intents that would be newly denied",
    "--max-allowed": "Intents that would have a rejection or hold lifted",
    "--max-unevaluable": "Intents that meet a rule that cannot be evaluated",
}
_RULES_ILLUSTRATED = 20


def _numbers(*headings: str) -> list[Column]:
    return [Column(it, justify="right", no_wrap=True) for it in headings]


def _labelled(rows: list[tuple[str, str]]) -> None:
    columns = [Column(style="dim", no_wrap=True), Column(overflow="fold")]
    table(columns, ([f"  {label}", short(text, 400)] for label, text in rows), header=False)


def explanation(it: Explanation) -> None:
    if not it.incident:
        say(f"{it.intent_id}: {it.summary}", "green")
        return
    pattern = f": {it.pattern.replace('_', ' ')}" if it.pattern else ""
    say(f"{it.intent_id}  {_BLAMES[it.blame]}{pattern}", "bold red")
    say(f"Step {it.step}. {it.summary}" if it.step else it.summary)
    if it.evidence:
        say()
        _labelled([(f"event {each.version}", each.text) for each in it.evidence])
    if it.fix:
        say(f"\nTo prevent it: {it.fix}", "green")
    own = shlex.quote(it.intent_id)
    hints = [f"show {own} --step {it.step}" if it.step else f"show {own}"]
    hints += [f"diff {own} {shlex.quote(it.comparison.other_id)}"] if it.comparison else []
    for n, hint in enumerate(hints):
        say(("" if n else "\n") + f"  brainloop {hint}", "dim")


def causes(found: Causes) -> None:
    if not found.incidents:
        say("No incident: no intent was judged wrong, failed, or had a false success.", "green")
        return
    rows = (
        [
            f"{it.intents:,}",
            it.blame,
            (it.pattern or "").replace("_", " "),
            it.label,
            it.examples[0],
        ]
        for it in found.causes
    )
    folded = [Column(it, overflow="fold") for it in ("Blame", "Pattern", "Cause", "For example")]
    table([*_numbers("Intents"), *folded], rows)
    incidents = counted(found.incidents, "incident")
    newest = f"The newest {found.examined:,} of " if found.examined < found.incidents else ""
    say(f"\n{newest}{incidents}. `brainloop explain ID` tells more.", "dim")


def diff(it: Diff) -> None:
    if it.parts_in is None:
        say(f"{it.one_id} and {it.other_id} take the same steps.", "green")
        return
    say(f"They part at step {it.same_steps + 1}, in its {it.parts_in}.", "bold")
    _side(it.one_id, it.one)
    _side(it.other_id, it.other)
    if it.differences:
        say()
        columns = [Column(Text(name), overflow="fold") for name in ("", it.one_id, it.other_id)]
        rows = ([d.field, short(compact(d.one)), short(compact(d.other))] for d in it.differences)
        table(columns, rows)


def _side(name: str, step: Step | None) -> None:
    say(f"\n{name}" + ("" if step else " has no such step."))
    if step:
        _labelled(list(parts(step)))


def what_if(it: WhatIf) -> None:
    say(it.summary, "bold")
    if it.diff.other:
        _side(f"Step {it.diff.other.number} as recorded", it.diff.one)
        for step in it.steps[it.diff.other.number - 1 :]:
            _side(f"Step {step.number} would be", step)
    say("\nNothing was executed or written.", "dim")


def backtest(it: Backtest, over_limit: dict[str, int]) -> None:
    if not it.intents:
        unread(it.erased, it.unreadable)
        say(f"Fails: {it.policy} was tried on no intent. Check the filters and the data.", "red")
        return
    judged = f"{it.right:,} right, {it.wrong:,} wrong"
    intents, steps = counted(it.intents, "intent"), counted(it.steps, "step")
    say(f"{it.policy} on {intents} ({judged}), {steps}\n", "bold")
    totals = [("Denied", it.denied), ("Held for a person", it.asked)]
    others = {
        "A success contradicted": it.contradicted,
        "Given another fallback": it.rerouted,
        "Newly allowed": it.newly_allowed,
    }
    totals += [(name, n) for name, n in others.items() if n.intents]
    if it.denied.intents and it.newly_denied != it.denied:
        totals.insert(1, ("Newly denied", it.newly_denied))
    rows = ([name, f"{n.intents:,}", f"{n.wrong:,}", f"{n.right:,}"] for name, n in totals)
    table(["", *_numbers("Intents", "Wrong", "Right")], rows)
    fired = [rule for rule in (*it.rules, *it.unevaluable, *it.loosened) if rule.intents]
    if fired:
        say()
        columns = [Column(name, overflow="fold") for name in ("Rule", "Clause", "Effect")]
        table([*columns, *_numbers("Intents", "Wrong", "Right", "Actions")], map(_figures, fired))
    for rule in fired[:_RULES_ILLUSTRATED]:
        _examples(rule)
    if it.never_fired:
        say(f"\nNever fired: {short(', '.join(it.never_fired), 2000)}", "yellow")
    if it.ungoverned:
        say(
            f"\nLeft out, as it would not govern the agent: {counted(it.ungoverned, 'intent')}.",
            "dim",
        )
    unread(it.erased, it.unreadable)
    for option, count in over_limit.items():
        say(f"\nFails. {_OVER_LIMIT[option]}: {count:,}. To accept that: {option} {count}", "red")


def _effect(rule: RuleFigures) -> str:
    return _EFFECTS.get(rule.effect, rule.effect) + (" (in shadow)" if rule.shadow else "")


def _figures(rule: RuleFigures) -> list[str]:
    counts = (rule.intents, rule.wrong, rule.right, rule.actions)
    return [rule.id, rule.clause or "", _effect(rule), *(f"{n:,}" for n in counts)]


def _examples(rule: RuleFigures) -> None:
    """One for each verdict."""
    say(f"\n{rule.id}, {_effect(rule)}: {short(rule.examples[0].message)}")
    rows = (
        (
            f"  {it.intent_id}",
            Text(it.verdict or "no verdict", STYLES[it.verdict or "plain"]),
            f"event {it.version}",
            short("; ".join(f"{to.action_type} {compact(to.params)}" for to in it.actions), 90),
        )
        for it in {it.verdict: it for it in reversed(rule.examples)}.values()
    )
    columns = [Column(overflow="fold"), Column(no_wrap=True), Column(style="dim", no_wrap=True)]
    table([*columns, Column(overflow="fold")], rows, header=False)
