"""`up` and `demo`."""

from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from brainloop.cli.base import Terminal, command

if TYPE_CHECKING:
    from brainloop.server.serve import Links


def _serving(function: Callable[..., None]) -> Callable[..., None]:
    host = click.option("--host", default="127.0.0.1", show_default=True)
    text = "Of the API. The dashboard takes the next one."
    port = click.option(
        "--port", type=click.IntRange(0, 65535), default=8470, show_default=True, help=text
    )
    dashboard = click.option("--no-dashboard", is_flag=True, help="Serve only the API.")
    return host(port(dashboard(function)))


@command()
@_serving
def up(terminal: Terminal, host: str, port: int, no_dashboard: bool) -> None:
    """Serve the API and the dashboard."""
    _serve(terminal, host, port, not no_dashboard, {})


@command()
@click.option("--no-serve", is_flag=True, help="Only run the agents.")
@_serving
def demo(terminal: Terminal, no_serve: bool, host: str, port: int, no_dashboard: bool) -> None:
    """Run example agents through the Loop, then serve."""
    import brainloop
    from brainloop.demo import refunds

    folder, project = terminal.data, terminal.project
    with (
        brainloop.open(folder, project=project, actor=terminal.actor) as agent,
        brainloop.open(folder, project=project, actor="demo-supervisor") as supervisor,
    ):
        intents = refunds.run_all(agent, supervisor)
    states = Counter(intent.state for intent in intents)
    summary = {"intents": len(intents), "states": states}
    if not terminal.json:
        told = ", ".join(f"{count} {state}" for state, count in states.most_common())
        click.echo(f"Ran {len(intents)} intents: {told}.\n\nTry:")
        for example in (
            "kpi",
            "list --false-success",
            "show demo-012",
            "show demo-047",
            "replay --all",
        ):
            click.echo(f"  brainloop {example}")
    if no_serve:
        terminal.show(summary, id)
    else:
        _serve(terminal, host, port, not no_dashboard, summary)


def _serve(terminal: Terminal, host: str, port: int, dashboard: bool, more: dict[str, Any]) -> None:
    from brainloop.server.local import data_folder, local_caller
    from brainloop.server.serve import serve

    folder = data_folder(terminal.data)

    def announce(links: "Links") -> None:
        lines = [
            f"\nData       {folder}",
            f"API        {links.api}/docs  (for a key: brainloop keys create NAME --role agent)",
            *([f"Dashboard  {links.dashboard}"] if links.dashboard else []),
        ]
        value = more | {"api": links.api, "dashboard": links.dashboard}
        terminal.show(value, lambda _: click.echo("\n".join(lines)))

    serve(folder, local_caller(terminal.project, terminal.actor), host, port, dashboard, announce)
