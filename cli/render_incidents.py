"""Timelines and replays, for the terminal."""

import shlex
from collections.abc import Iterator

from rich.table import Column
from rich.text import Text

from brainloop.cli.base import printable
from brainloop.cli.render import STYLES, console, say, short, state_text, table
from brainloop.domain import views
from brainloop.domain.incidents import Step
from brainloop.domain.values import SECOND, Object, counted
from brainloop.sdk import wording
from brainloop.sdk.timeline import entries_of
from brainloop.sdk.wording import compact


def intent(view: views.IntentView, turns: dict[str, list[Object]], full: bool) -> None:
    facts = [
        view.agent,
        view.stage and f"stage {view.stage}",
        view.verdict and f"verdict: {view.verdict}",
    ]
    heading = Text.assemble((printable(view.id), "bold"), "  ", state_text(view.state))
    console.print(heading + printable("".join(f" · {it}" for it in facts if it)))
    for turn, events in turns.items():
        say(f"\nTurn {turn}" if len(turns) > 1 else "", "bold")
        columns = [
            Column(justify="right", style="dim"),
            Column(justify="right", style="dim", no_wrap=True),
            Column(no_wrap=True),
            Column(overflow="fold"),
        ]
        table(columns, _timeline(events, full), header=False)
    for test in view.unmet:
        say(f"\nNot done yet: {test}")
    for wait in view.waiting:
        _waiting(view.id, wait)
    for contract in view.unresolved:
        say(
            f"\n{contract.action_type} may have had its effect: see `brainloop reconcile`.",
            "yellow",
        )


def _timeline(events: list[Object], full: bool) -> Iterator[list[str | Text]]:
    for entry in entries_of(events):
        line, after_ns = entry.line, entry.at_ns
        title, detail = (it if full else short(it) for it in (line.title, line.detail))
        text = Text(printable(title), STYLES[line.tone])
        if detail:
            text.append(f"\n{printable(detail)}", "not bold dim default")
        after = "" if after_ns is None else f"+{wording.duration(after_ns / SECOND)}"
        yield [str(entry.version), after, line.lane, text]


def _waiting(intent_id: str, wait: views.Wait) -> None:
    say(f"\nWaiting for a person: {wait.message}", "yellow")
    for action in wait.actions:
        say(f"  {action.action_type} {compact(action.params)}")
    target = f"{shlex.quote(intent_id)} {shlex.quote(wait.step)}"
    hints = {
        "approval": [f"approve {target}", f"deny {target} --reason TEXT"],
        "recovery": [
            f"reconcile {target} --happened|--not-happened",
            f"approve {target}  # try it again",
            f"deny {target}  # let the Brain go on",
        ],
        "input": [f"supply {shlex.quote(intent_id)} VALUE"],
    }
    for hint in hints[wait.needs]:
        say(f"  brainloop {hint}", "dim")


def unread(erased: int, unreadable: int) -> None:
    if erased:
        say(f"Erased, and so left out: {counted(erased, 'intent')}.", "dim")
    if unreadable:
        count = counted(unreadable, "intent")
        say(f"Fails. Left out for a missing key or archive file: {count}.", "red")
        say("`brainloop verify` says what is missing.", "dim")


def step(it: Step, of: int, shown: views.IntentView | None, full: bool) -> None:
    say(f"Step {it.number} of {of}, at version {it.version}, {it.at:%Y-%m-%d %H:%M:%S} UTC", "bold")
    briefed = _briefed(shown, it) if shown else ()
    rows = (
        [Text(label, "dim"), text if full else short(text)]
        for label, text in (*briefed, *parts(it))
    )
    table([Column(no_wrap=True), Column(overflow="fold")], rows, header=False)


def _briefed(view: views.IntentView, it: Step) -> Iterator[tuple[str, str]]:
    shown = {
        "goal": view.goal,
        "stage": view.stage,
        "constraints": view.constraints,
        "environment": it.environment,
        "inputs": view.inputs,
        **{f"results.{name}": outputs for name, outputs in view.results.items()},
        "not done yet": view.unmet,
        "last rejection": view.rejection and view.rejection.message,
    }
    for n, (name, value) in enumerate(item for item in shown.items() if item[1]):
        yield "" if n else "Shown", f"{name}: {compact(value)}"


def parts(it: Step) -> Iterator[tuple[str, str]]:
    """Labels and texts: the proposal, the ruling, and each attempt."""
    label = {"brain": "Proposed", "observed": "Called"}.get(it.origin, it.origin.capitalize())
    for action in it.actions:
        limits = f" under {compact(action.constraints)}" if action.constraints else ""
        yield label, f"{action.action_type} {compact(action.params)}{limits}"
    if not it.actions:
        yield label, it.kind.replace("_", " ")
    if it.reason:
        yield "Because", it.reason
    if it.ruling:
        ground = " · ".join(filter(None, [it.rule or it.code, it.clause, it.message]))
        held = "after a hold for " if it.ruling == "approved" else ""
        yield "Ruled", f"{it.ruling} under {it.policy}" + (f", {held}{ground}" if ground else "")
    for attempt in it.attempts:
        said = [
            attempt.status,
            attempt.code,
            None if attempt.output is None else compact(attempt.output),
        ]
        follows = f", next: {attempt.next}" if attempt.next else ""
        outcome = f"{attempt.outcome.replace('_', ' ')}{follows}"
        yield "Came back", " · ".join(filter(None, [outcome, *said, attempt.message]))


def replayed(report: views.ReplayReport) -> None:
    for it in report.divergences:
        what = "the record was changed" if it.cause == "chain" else "it is ruled otherwise"
        say(f"{it.intent_id}, event {it.version} ({it.event}): {what}", "red")
        if it.recorded != it.recomputed:
            then, now = short(compact(it.recorded)), short(compact(it.recomputed))
            say(f"  {it.field}: recorded {then}, recomputed {now}")
        if it.message:
            say(f"  {short(it.message)}", "dim")
    unread(report.erased, report.unreadable)
    outcome = f"{report.diverged:,} diverged" if report.diverged else "no divergence"
    read = f"{counted(report.replayed, 'intent')}, {counted(report.events, 'event')}"
    say(f"Replayed {read}: {outcome}.", "" if report.diverged or report.unreadable else "green")
