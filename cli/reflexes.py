"""`reflex`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from brainloop.cli.base import Terminal, command
from brainloop.cli.reading import moment
from brainloop.domain.errors import BrainLoopError


def _filters(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--policy", metavar="NAME[@N]"),
        click.option("--agent", metavar="NAME"),
        click.option("--tz", default="UTC", show_default=True, help="The zone of dates and times."),
        click.option("--until", metavar="TIME"),
        click.option("--since", metavar="TIME", help="A date, a time, or an age such as 24h."),
        click.argument("name", required=False),
    ):
        function = option(function)
    return function


def _period(since: str | None, until: str | None, tz: str) -> dict[str, Any]:
    return {"since": since and moment(since, tz), "until": until and moment(until, tz)}


@command("list")
@_filters
@click.option("--by", type=click.Choice(["policy", "hour", "day", "month"]))
def list_reflexes(terminal: Terminal, since: str | None, until: str | None, **query: Any) -> None:
    """Show reaction time, share filtered and false alarms."""
    from brainloop.cli import render_reflexes

    rows = terminal.client.reflexes(**_period(since, until, query["tz"]), **query)
    terminal.show(rows, lambda it: render_reflexes.figures(it, query["by"]))


@command()
@_filters
@click.option("--verdict", type=click.Choice(["right", "wrong", "any", "none"]))
@click.option("--limit", type=int, default=50, show_default=True)
@click.option("--offset", type=int, default=0)
def firings(
    terminal: Terminal, since: str | None, until: str | None, tz: str, **query: Any
) -> None:
    """List firings with their samples, newest first."""
    from brainloop.cli import render_reflexes
    from brainloop.domain.values import zone_named

    zone, rows = zone_named(tz), terminal.client.firings(**_period(since, until, tz), **query)
    terminal.show(rows, lambda it: render_reflexes.firings(it, zone))


@command()
@click.argument("firing_id", metavar="ID")
@click.argument("finding", type=click.Choice(["right", "wrong"]))
@click.option("--reason", default="", help="Goes on the record.")
def verdict(terminal: Terminal, firing_id: str, finding: Any, reason: str) -> None:
    """Say whether a firing was right, or a false alarm."""
    given = terminal.client.judge_firing(firing_id, finding, reason=reason)
    terminal.show(given, lambda _: click.echo("Recorded."))


@command()
@click.argument("name")
@click.option("--agent", required=True, metavar="NAME")
@click.option("--apply", is_flag=True, help="Put it in force as a new version of the policy.")
@click.option("-o", "--output", metavar="FILE", help="Write the policy with the exception.")
def tune(terminal: Terminal, name: str, agent: str, apply: bool, output: str | None) -> None:
    """Find the condition behind false alarms, and propose an exception."""
    import msgspec

    from brainloop.cli import render_reflexes

    tuning = terminal.client.tune_reflex(name, agent=agent)
    if output and tuning.text:
        try:
            Path(output).write_text(tuning.text, "utf-8")
        except OSError as error:
            message = f"Cannot write {output}: {error.strerror}."
            raise BrainLoopError("ERR_INVALID", message) from None
    applied = terminal.client.apply_tuning(tuning) if apply and tuning.exception else None
    value = msgspec.structs.asdict(tuning) | {"applied": applied}
    terminal.show(value, lambda _: render_reflexes.tuning(tuning, applied))


reflex = click.Group(
    "reflex", [list_reflexes, firings, verdict, tune], help="Watch, judge and tune reflexes."
)

SECTIONS = {"Administer": [reflex]}
