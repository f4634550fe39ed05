"""`kpi`, `list`, `show` and `replay`."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any

import click

from brainloop.cli.base import FOUND_SOMETHING, Terminal, command, pairs
from brainloop.domain.lifecycle import STATES

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_FILTERS = (
    click.option("--since", metavar="TIME", help="A date, a time, or an age such as 24h or 7d."),
    click.option("--until", metavar="TIME", help="Up to this moment, and not including it."),
    click.option("--tz", default="UTC", show_default=True, help="The zone of dates and times."),
    click.option("--agent", metavar="NAME"),
    click.option("--action", metavar="NAME"),
    click.option("--model", metavar="NAME"),
    click.option("--policy", metavar="NAME[@N]"),
    click.option("--conversation", metavar="ID"),
    click.option("--tag", "tags", multiple=True, callback=pairs, metavar="K=V"),
    click.option("--verdict-source", type=click.Choice(["person", "program", "check"])),
)


def _filters(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_FILTERS):
        function = option(function)
    return function


def moment(text: str, tz: str) -> datetime:
    from brainloop.domain.values import zone_named
    from brainloop.ingest.times import parse_time

    if age := re.fullmatch(r"(\d{1,4})([mhdw])", text):
        return datetime.now(UTC) - timedelta(**{_UNITS[age[2]]: int(age[1])})
    return parse_time(text + "-01" * bool(re.fullmatch(r"\d{4}-\d\d", text)), zone_named(tz))


@command()
@_filters
@click.option(
    "--by",
    metavar="DIM",
    help="agent, action, model, policy, state, conversation, verdict_source, tag, tag:KEY, minute, "
    "hour, day, week or month.",
)
@click.option("--explain", is_flag=True, help="Say what each figure means.")
def kpi(
    terminal: Terminal, since: str | None, until: str | None, explain: bool, **query: Any
) -> None:
    """Show the KPIs, over all time unless told."""
    from brainloop.cli import render

    client, tz = terminal.client, query["tz"]
    figures = client.kpis(
        since=since and moment(since, tz), until=until and moment(until, tz), **query
    )
    terminal.show(
        figures, lambda it: render.kpis(it, client.kpi_definitions(), query["by"], explain)
    )


@command("list")
@click.option("--false-success", is_flag=True, help="Completed, and found to be wrong.")
@click.option("--state", type=click.Choice(STATES))
@click.option("--verdict", type=click.Choice(["right", "wrong", "none"]))
@click.option("--search", metavar="TEXT", help="In ids, tags, messages, parameters and outputs.")
@click.option("--limit", type=int, default=50, show_default=True)
@click.option("--offset", type=int, default=0)
@_filters
def list_(terminal: Terminal, since: str | None, until: str | None, tz: str, **query: Any) -> None:
    """List intents, newest first."""
    from brainloop.cli import render

    rows = terminal.client.intents(
        since=since and moment(since, tz), until=until and moment(until, tz), **query
    )
    terminal.show(rows, lambda it: render.intents(it, tz, query["limit"]))


@command()
@click.argument("intent_id", metavar="ID")
@click.option("--at", type=int, metavar="VERSION", help="As it stood after this event.")
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
def show(terminal: Terminal, intent_id: str, at: int | None, full: bool) -> None:
    """Show an intent's timeline and state."""
    import msgspec

    from brainloop.cli import render

    client = terminal.client
    view = client.intent(intent_id, at=at)
    events = client.events(intent_id)[: view.version]
    turns = client.turns(view)
    value = msgspec.structs.asdict(view) | {"turns": turns, "events": events}

    def timeline(_: object) -> None:
        shown = {it: events if it == intent_id else client.events(it) for it in turns if at is None}
        render.intent(view, shown or {intent_id: events}, full)

    terminal.show(value, timeline)


@command()
@click.argument("intent_id", metavar="[ID]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every intent of the project.")
@click.option("--policy", metavar="FILE", help="Rule under this in place of the recorded versions.")
def replay(terminal: Terminal, intent_id: str | None, everything: bool, policy: str | None) -> int:
    """Recompute the rulings and check the hash chain.

    No model is called and nothing is executed. Exits with 1 if anything diverges.
    """
    from brainloop.cli import render

    if everything == bool(intent_id):
        raise click.UsageError("Give an intent's ID, or --all.")
    report = terminal.client.replay(intent_id, policy=policy)
    terminal.show(report, render.replayed)
    return FOUND_SOMETHING if report.diverged else 0
