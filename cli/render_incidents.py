"""Timelines and replays, for the terminal."""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich.table import Column
from rich.text import Text

from brainloop.cli.base import printable
from brainloop.cli.render import STYLES, console, say, short, state_text, table
from brainloop.domain import views
from brainloop.domain.values import SECOND, Object
from brainloop.sdk import wording
from brainloop.sdk.wording import compact

if TYPE_CHECKING:
    pass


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
    for event, after_ns in zip(events, wording.offsets_ns(events), strict=True):
        line = wording.line(event)
        title, detail = (it if full else short(it) for it in (line.title, line.detail))
        text = Text(printable(title), STYLES[line.tone])
        if detail:
            text.append(f"\n{printable(detail)}", "not bold dim default")
        after = "" if after_ns is None else f"+{wording.duration(after_ns / SECOND)}"
        yield [str(event["version"]), after, line.lane, text]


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


def replayed(report: views.ReplayReport) -> None:
    for it in report.divergences:
        what = "the record was changed" if it.cause == "chain" else "it is ruled otherwise"
        say(f"{it.intent_id}, event {it.version} ({it.event}): {what}", "red")
        then, now = short(compact(it.recorded)), short(compact(it.recomputed))
        say(f"  {it.field}: recorded {then}, recomputed {now}")
        if it.message and it.cause == "ruling":
            say(f"  {short(it.message)}", "dim")
    outcome = f"{report.diverged:,} diverged" if report.diverged else "no divergence"
    say(
        f"Replayed {report.replayed:,} intents, {report.events:,} events: {outcome}.",
        "" if report.diverged else "green",
    )
