"""`mcp-proxy`."""

from typing import Any

import click

from brainloop.cli.base import Terminal, command, pairs


@command("mcp-proxy")
@click.argument("server", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--agent", metavar="NAME", help="Whose policy applies. An agent's key says so by itself."
)
@click.option("--goal", help="What this session is for.")
@click.option("--subject", metavar="NAME", help="The person whose data this is, for erasure.")
@click.option(
    "--conversation", metavar="ID", help="Sessions that share it see each other's results in rules."
)
@click.option(
    "--tag", "tags", multiple=True, callback=pairs, metavar="K=V", help="A tag for its intent."
)
@click.option("--shadow", is_flag=True, help="Record what the policy would do, and let calls pass.")
@click.option(
    "--wait",
    type=click.FloatRange(0),
    default=50,
    show_default=True,
    metavar="SECONDS",
    help="How long a held call waits for a person before the model is told to try later.",
)
def mcp_proxy(
    terminal: Terminal, server: tuple[str, ...], shadow: bool, wait: float, **fields: Any
) -> int:
    """Run an MCP server, and rule on each of its tool calls."""
    import asyncio

    from brainloop.sdk.gates.mcp_proxy import McpProxy

    given = {name: value for name, value in fields.items() if value}
    if not terminal.url:
        given.setdefault("agent", "mcp")
    return asyncio.run(McpProxy(terminal.client, shadow=shadow, wait=wait, **given).serve(server))
