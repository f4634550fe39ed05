"""`up`."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import click

from brainloop.cli.base import Terminal, command

if TYPE_CHECKING:
    from brainloop.domain.requests import Role
    from brainloop.server.serve import Links

_ROLES = ("api", "relay", "projector", "worker", "dashboard")


def serving(function: Callable[..., None]) -> Callable[..., None]:
    host = click.option("--host", metavar="ADDRESS", default="127.0.0.1", show_default=True)
    text = "Of the API. The dashboard takes the next one."
    port = click.option(
        "--port",
        type=click.IntRange(0, 65535),
        metavar="N",
        default=8470,
        show_default=True,
        help=text,
    )
    dashboard = click.option("--no-dashboard", is_flag=True, help="Serve all but the dashboard.")
    return host(port(dashboard(function)))


@command()
@serving
@click.option(
    "--role", "roles", multiple=True, type=click.Choice(_ROLES), help="Run only these, not all."
)
def up(terminal: Terminal, host: str, port: int, no_dashboard: bool, roles: Iterable[str]) -> None:
    """Serve the API and the dashboard, and run the background work."""
    serve_all(terminal, host, port, not no_dashboard, {}, roles=roles or _ROLES)


def serve_all(
    terminal: Terminal,
    host: str,
    port: int,
    dashboard: bool,
    more: dict[str, Any],
    link_role: "Role" = "viewer",
    roles: Iterable[str] = _ROLES,
) -> None:
    import msgspec

    from brainloop.server.local import local_caller
    from brainloop.server.serve import Serving, serve

    def announce(links: "Links") -> None:
        hint = "(for a key: brainloop keys create NAME --role agent)"
        lines = {
            "Data": links.api and terminal.settings.folder,
            "API": links.api and f"{links.api}/docs  {hint}",
            "Health": links.health,
            "Dashboard": links.dashboard,
        }
        text = "".join(f"\n{name:11}{value}" for name, value in lines.items() if value)
        terminal.show(more | msgspec.structs.asdict(links), lambda _: click.echo(text))

    it = Serving(
        settings=terminal.settings,
        roles=frozenset(role for role in roles if dashboard or role != "dashboard"),
        host=host,
        port=port,
        caller=local_caller(terminal.project, terminal.actor),
        link_role=link_role,
        api_url=terminal.url,
    )
    serve(it, announce)
