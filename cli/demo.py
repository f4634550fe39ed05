"""`demo`."""

from collections import Counter

import click

from brainloop.cli.base import Terminal, command
from brainloop.cli.serving import serve_all, serving


@command()
@click.option("--no-serve", is_flag=True, help="Only run the agents.")
@serving
def demo(terminal: Terminal, no_serve: bool, host: str, port: int, no_dashboard: bool) -> None:
    """Run example agents through the Loop, then serve."""
    from brainloop.demo import refunds

    with (
        terminal.open() as agent,
        terminal.open(actor="demo-supervisor") as supervisor,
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
        serve_all(terminal, host, port, not no_dashboard, summary)


SECTIONS = {"Start": [demo]}
