"""`demo`."""

import shlex
from typing import TYPE_CHECKING, Any

import click

from brainloop.cli.base import Terminal, command
from brainloop.cli.serving import serve_all, serving

if TYPE_CHECKING:
    from brainloop.domain.requests import Role


@command()
@click.option("--no-serve", is_flag=True, help="Only run the agents.")
@serving
def demo(terminal: Terminal, no_serve: bool, host: str, port: int, no_dashboard: bool) -> None:
    """Run example agents through the Loop, then serve."""
    from brainloop.demo import tour
    from brainloop.demo.premises import SUPERVISOR, Premises

    with terminal.open(actor=SUPERVISOR) as client:
        premises = Premises(client, terminal.settings.folder / "demo" / client.caller().project)
        summary = tour.run_all(premises, terminal.settings)
        if not terminal.json:
            _tell(terminal, summary)
        if no_serve:
            terminal.show(summary, id)
        else:
            tour.stand_by(premises)
            # The printed link can approve only where nothing real is at stake.
            role: Role = "approver" if tour.has_the_project_to_itself(client) else "viewer"
            serve_all(terminal, host, port, not no_dashboard, summary, link_role=role)


def _tell(terminal: Terminal, summary: dict[str, Any]) -> None:
    from brainloop.demo.premises import POLICIES

    states = ", ".join(f"{count} {state}" for state, count in summary["states"].most_common())
    click.echo(f"Ran {summary['intents']} intents: {states}.")
    if summary["simulated"]:
        click.echo(f"Added {summary['simulated']:,} past inspections, tagged simulated=true.")
    given = {"--data": terminal.data, "--project": terminal.project}
    here = "".join(f" {flag} {shlex.quote(value)}" for flag, value in given.items() if value)
    click.echo("\nTry:")
    for example in (
        "kpi",
        "show demo-backups-2",
        "explain demo-backups-2",
        f"backtest {shlex.quote(str(POLICIES.resolve() / 'backups.fixed.yaml'))}",
        "reflex list --by policy",
        "approve demo-case-2",
        "replay --all",
    ):
        click.echo(f"  brainloop{here} {example}")
