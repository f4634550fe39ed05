"""`kpi` and `list`."""

from typing import Any

import click

from brainloop.cli.base import Terminal, command, warn
from brainloop.cli.filters import filters, warn_of_unknown_names
from brainloop.domain.lifecycle import STATES


@command()
@click.option(
    "--by",
    metavar="GROUP",
    help="agent, action, model, policy, state, conversation, verdict_source, tag, tag:KEY, minute, "
    "hour, day, week or month.",
)
@click.option("--only", metavar="KPI,…", default="", help="Just these KPIs, which is quicker.")
@click.option("--explain", is_flag=True, help="List every KPI, and say what it means.")
@filters
def kpi(terminal: Terminal, only: str, explain: bool, **query: Any) -> None:
    """Show the KPIs, over all time by default."""
    from brainloop.cli import render_figures

    client, names = terminal.client, only.replace(",", " ").split()
    figures = client.kpis(only=names, **query)
    terminal.show(
        figures,
        lambda it: render_figures.kpis(it, client.kpi_definitions(), query["by"], names, explain),
    )
    rows = figures if query["by"] else [figures]
    if not any(row[name] for row in rows for name in names or ["intents"]):
        warn_of_unknown_names(terminal, query)


@command("list")
@click.option("--false-success", is_flag=True, help="Completed, and judged wrong.")
@click.option("--waiting", is_flag=True, help="For an approval, a recovery or input.")
@click.option("--state", type=click.Choice(STATES), metavar="STATE", help=", ".join(STATES) + ".")
@click.option("--verdict", type=click.Choice(["right", "wrong", "none"]), help="The latest one.")
@click.option("--having", metavar="KPI", help="The intents behind this KPI.")
@click.option("--search", metavar="TEXT", help="In ids, tags, messages, params and outputs.")
@click.option(
    "--order",
    type=click.Choice(["newest", "oldest", "slowest", "random"]),
    help="Which come first.",
)
@click.option("--seed", type=int, metavar="N", help="The same seed gives the same random order.")
@click.option("--limit", type=click.IntRange(1), metavar="N", default=50, show_default=True)
@click.option("--offset", type=click.IntRange(0), metavar="N", default=0, help="Skip so many.")
@filters
def list_(terminal: Terminal, tz: str, **query: Any) -> None:
    """List intents, newest first by default."""
    from brainloop.cli import render_figures

    rows = terminal.client.intents(**query)
    terminal.show(rows, lambda it: render_figures.intents(it, tz, query["limit"]))
    if not rows:
        warn_of_unknown_names(terminal, query)
        if query["search"]:
            warn("Content that has a subject is encrypted. That and archives are not searched.")
