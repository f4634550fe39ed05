"""Reflexes as a person reads them in a terminal."""

import json
from zoneinfo import ZoneInfo

from rich.table import Column
from rich.text import Text

from brainloop.cli import render
from brainloop.domain.reflexes import Firing, ReflexFigures, Tuning
from brainloop.domain.views import PolicyView


def figures(rows: list[ReflexFigures], by: str | None) -> None:
    if not rows:
        render.say("No reflex has reported.")
        return
    numbers = ("Samples", "Filtered", "Firings", "False alarms", "Reaction p50", "p99")
    columns: list[str | Column] = [
        "Reflex",
        "Agent",
        (by or "").title(),
        *(Column(it, justify="right") for it in numbers),
    ]
    render.table(columns, map(_row, rows))
    for it in rows:
        for count, what in (
            (it.failures, "Firings whose action failed"),
            (it.unreadable, "Samples that the rule could not read"),
            (it.unrecorded, "Firings that found the buffer full, and were only counted"),
        ):
            if count:
                render.say(f"{what}, of {it.name} {it.group}".rstrip() + f": {count:,}.", "red")


def _row(it: ReflexFigures) -> list[str]:
    false = (
        f"{it.false_alarms:,} of {it.judged:,} ({it.false_alarm_rate:.0%})" if it.judged else "–"
    )
    filtered = "–" if it.filtered_share is None else f"{it.filtered_share:.1%}"
    reaction = [_ms(it.reaction_p50_ms), _ms(it.reaction_p99_ms)]
    return [
        it.name,
        it.agent,
        it.group,
        f"{it.samples:,}",
        filtered,
        f"{it.firings:,}",
        false,
        *reaction,
    ]


def firings(rows: list[Firing], zone: ZoneInfo) -> None:
    if not rows:
        render.say("No firing matches.")
        return
    render.table(
        [Column("ID", no_wrap=True), f"At ({zone})", "Reflex", "Action", "Verdict", "Sample"],
        (
            [
                it.id,
                f"{it.at.astimezone(zone):%Y-%m-%d %H:%M:%S}",
                it.name,
                f"{it.action_type} {it.status} {it.message}".rstrip(),
                Text(it.verdict or "–", render.STYLES[it.verdict or "plain"]),
                render.short(json.dumps(it.sample, ensure_ascii=False)),
            ]
            for it in rows
        ),
    )


def tuning(it: Tuning, applied: PolicyView | None) -> None:
    if it.exception:
        render.say(f"An exception for reflex {it.name} in {it.policy}:")
        render.say(f"  unless: {it.exception}", "green")
    render.say(it.message)
    if applied:
        render.policy(applied)
        render.say(f"Update your own file from: brainloop policy show {applied.version}", "dim")
    elif it.exception:
        render.say("Nothing has changed. Add --apply to put it in force.", "dim")


def _ms(value: float | None) -> str:
    return "–" if value is None else f"{value:.2f} ms"
