"""`policy`, `keys` and `rebuild`."""

from typing import TYPE_CHECKING, Any

import click

from brainloop.cli.base import Terminal, command, printable
from brainloop.domain.errors import BrainLoopError

if TYPE_CHECKING:
    from brainloop.domain.views import PolicyView


def _tell(terminal: Terminal, view: "PolicyView") -> None:
    from brainloop.cli import render

    terminal.show(view, render.policy)


@command("check")
@click.argument("file")
def check_policy(terminal: Terminal, file: str) -> None:
    """Check a policy file, and change nothing."""
    from brainloop.domain.policy_file import parse_policy
    from brainloop.sdk.files import read_policy

    it = parse_policy(read_policy(file).text, file)
    counts = {part: len(getattr(it, part)) for part in ("stages", "actions", "rules", "quotas")}
    told = ", ".join(f"{part}: {count}" for part, count in counts.items())
    summary = {"ok": True, "name": it.name, **counts}
    terminal.show(summary, lambda _: click.echo(f"Policy {it.name} is valid ({told})."))


@command("apply")
@click.argument("file")
def apply_policy(terminal: Terminal, file: str) -> None:
    """Put a policy in force. Open intents meet it at their next step."""
    _tell(terminal, terminal.client.apply_policy(file))


@command("approve")
@click.argument("version", metavar="NAME@N")
def approve_policy(terminal: Terminal, version: str) -> None:
    """Be the second person for a change that waits."""
    _tell(terminal, terminal.client.approve_policy(version))


@command("rollback")
@click.argument("name", required=False)
def roll_back_policy(terminal: Terminal, name: str | None) -> None:
    """Take the newest version out, so that the one before governs.

    Without NAME, it is the policy that was applied last.
    """
    from brainloop.cli import render

    client = terminal.client
    terminal.show(client.roll_back_policy(name), lambda it: render.rollback(it, client.policies()))


@command("list")
def list_policies(terminal: Terminal) -> None:
    """List every version."""
    from brainloop.cli import render

    terminal.show(terminal.client.policies(), render.policies)


@command("show")
@click.argument("version", metavar="NAME[@N]")
def show_policy(terminal: Terminal, version: str) -> None:
    """Print a version's text, or that of a name's newest one in force."""
    found = [
        it
        for it in terminal.client.policies()
        if it.version == version or (it.name == version and it.status in ("enforcing", "shadow"))
    ]
    if not found:
        raise BrainLoopError(
            "ERR_NOT_FOUND", f"No policy {version!r}. See `brainloop policy list`."
        )
    terminal.show(found[-1], lambda it: click.echo(printable(it.text).rstrip()))


@command("create")
@click.argument("name")
@click.option("--role", required=True, type=click.Choice(["agent", "approver", "viewer", "admin"]))
def create_key(terminal: Terminal, name: str, role: Any) -> None:
    """Create a key, and print it once. An agent key's NAME is its agent."""
    key = terminal.client.create_key(name, role)
    click.echo("Keep this key now: only its hash is stored.", err=True)
    terminal.show(key, lambda it: click.echo(it.key))


@command("list")
def list_keys(terminal: Terminal) -> None:
    """List the keys that are not revoked."""
    from brainloop.cli import render

    terminal.show(terminal.client.keys(), render.keys)


@command("revoke")
@click.argument("name")
def revoke_keys(terminal: Terminal, name: str) -> None:
    """Revoke every key of a name."""
    terminal.show(terminal.client.revoke_keys(name), lambda _: click.echo("Revoked."))


@command()
def rebuild(terminal: Terminal) -> None:
    """Make the ClickHouse tables again from the events."""
    terminal.show(
        terminal.client.rebuild(), lambda it: click.echo(f"Projected {it.events:,} events.")
    )


policy = click.Group(
    "policy",
    [check_policy, apply_policy, approve_policy, roll_back_policy, list_policies, show_policy],
    help="Draft, check, apply and roll back policies.",
)
keys = click.Group(
    "keys", [create_key, list_keys, revoke_keys], help="Create, list and revoke API keys."
)
