"""`kpi` and `list`."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar

import click

from brainloop.cli.base import Terminal, command, pairs
from brainloop.domain.lifecycle import STATES

F = TypeVar("F", bound=Callable[..., Any])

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
    click.option("--code", metavar="CODE", help="Of an attempt or a ruling, or an ending's cause."),
    click.option("--rule", metavar="ID", help="It rejected or held a step, or would in shadow."),
    click.option("--tag", "tags", multiple=True, callback=pairs, metavar="K=V"),
    click.option("--verdict-source", type=click.Choice(["person", "program", "check"])),
    click.option(
        "--stale",
        "fresh",
        flag_value=False,
        default=True,
        help="Answer from what is projected by now, without waiting for the rest.",
    ),
)


def filters(function: F) -> F:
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
@filters
@click.option(
    "--by",
    metavar="DIM",
    help="agent, action, model, policy, state, conversation, verdict_source, tag, tag:KEY, minute, "
    "hour, day, week or month.",
)
@click.option("--only", metavar="KPI,…", default="", help="Just these figures, which is quicker.")
@click.option("--explain", is_flag=True, help="Say what each figure means.")
def kpi(
    terminal: Terminal, since: str | None, until: str | None, only: str, explain: bool, **query: Any
) -> None:
    """Show the KPIs, over all time unless told."""
    from brainloop.cli import render_figures

    client, tz = terminal.client, query["tz"]
    names = only.replace(",", " ").split()
    figures = client.kpis(
        only=names, since=since and moment(since, tz), until=until and moment(until, tz), **query
    )
    terminal.show(
        figures,
        lambda it: render_figures.kpis(it, client.kpi_definitions(), query["by"], names, explain),
    )


@command("list")
@click.option("--false-success", is_flag=True, help="Completed, and found to be wrong.")
@click.option("--state", type=click.Choice(STATES))
@click.option("--verdict", type=click.Choice(["right", "wrong", "none"]))
@click.option("--waiting", is_flag=True, help="For an approval, a recovery or input.")
@click.option("--having", metavar="KPI", help="The intents behind this figure.")
@click.option("--order", type=click.Choice(["newest", "oldest", "slowest", "random"]))
@click.option("--seed", type=int, help="The same seed gives the same random order.")
@click.option("--search", metavar="TEXT", help="In ids, tags, messages, parameters and outputs.")
@click.option("--limit", type=int, default=50, show_default=True)
@click.option("--offset", type=int, default=0)
@filters
def list_(terminal: Terminal, since: str | None, until: str | None, tz: str, **query: Any) -> None:
    """List intents, newest first unless told."""
    from brainloop.cli import render_figures

    rows = terminal.client.intents(
        since=since and moment(since, tz), until=until and moment(until, tz), **query
    )
    terminal.show(rows, lambda it: render_figures.intents(it, tz, query["limit"]))


SECTIONS = {"Look": [kpi, list_]}
