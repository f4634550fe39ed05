"""`up`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from brainloop.cli.base import Terminal, command

if TYPE_CHECKING:
    from brainloop.server.serve import Links


def serving(function: Callable[..., None]) -> Callable[..., None]:
    host = click.option("--host", default="127.0.0.1", show_default=True)
    text = "Of the API. The dashboard takes the next one."
    port = click.option(
        "--port", type=click.IntRange(0, 65535), default=8470, show_default=True, help=text
    )
    dashboard = click.option("--no-dashboard", is_flag=True, help="Serve only the API.")
    return host(port(dashboard(function)))


@command()
@serving
def up(terminal: Terminal, host: str, port: int, no_dashboard: bool) -> None:
    """Serve the API and the dashboard."""
    serve_all(terminal, host, port, not no_dashboard, {})


def serve_all(
    terminal: Terminal, host: str, port: int, dashboard: bool, more: dict[str, Any]
) -> None:
    from brainloop.server.local import local_caller
    from brainloop.server.serve import serve

    settings = terminal.settings

    def announce(links: "Links") -> None:
        lines = [
            f"\nData       {settings.folder}",
            f"API        {links.api}/docs  (for a key: brainloop keys create NAME --role agent)",
            *([f"Dashboard  {links.dashboard}"] if links.dashboard else []),
        ]
        value = more | {"api": links.api, "dashboard": links.dashboard}
        terminal.show(value, lambda _: click.echo("\n".join(lines)))

    serve(settings, local_caller(terminal.project, terminal.actor), host, port, dashboard, announce)


SECTIONS = {"Start": [up]}
