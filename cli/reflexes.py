"""`reflex`."""

from pathlib import Path
from typing import Any

import click

from brainloop.cli.base import Terminal, command
from brainloop.cli.filters import options, period
from brainloop.domain.errors import BrainLoopError

_filters = options(
    click.argument("name", required=False),
    period,
    click.option("--agent", metavar="NAME", help="Only this agent's reflexes."),
    click.option("--policy", metavar="NAME[@N]", help="Only under this policy."),
)


@command("list")
@_filters
@click.option("--by", type=click.Choice(["policy", "hour", "day", "month"]), help="A row for each.")
def list_reflexes(terminal: Terminal, **query: Any) -> None:
    """Show reaction time, share filtered and false alarms."""
    from brainloop.cli import render_reflexes

    rows = terminal.client.reflexes(**query)
    terminal.show(rows, lambda it: render_reflexes.figures(it, query["by"]))


@command()
@_filters
@click.option(
    "--verdict",
    type=click.Choice(["right", "wrong", "any", "none"]),
    help="Only those with this verdict, with any verdict, or with none.",
)
@click.option("--limit", type=int, metavar="N", default=50, show_default=True, help="At most N.")
@click.option("--offset", type=int, metavar="N", default=0, help="Skip the newest N.")
def firings(terminal: Terminal, tz: str, **query: Any) -> None:
    """List firings with their samples, newest first."""
    from brainloop.cli import render_reflexes
    from brainloop.domain.values import zone_named

    zone, rows = zone_named(tz), terminal.client.firings(**query)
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
@click.option("--agent", required=True, metavar="NAME", help="Whose reflex it is.")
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
