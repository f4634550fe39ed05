"""`report`, `sla`, `alerts` and `webhooks`."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from brainloop.cli.base import FOUND_SOMETHING, Terminal, command, warn
from brainloop.domain.errors import BrainLoopError

if TYPE_CHECKING:
    from brainloop.domain.sla_views import SlaReport

_FORMATS = (".html", ".pdf", ".csv", ".json")


@command()
@click.argument("sla")
@click.option("--month", metavar="YYYY-MM", help="The last whole month, unless given.")
@click.option(
    "-o",
    "--output",
    "outputs",
    multiple=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="A .html, .pdf, .csv or .json file. Repeat it for several of one report.",
)
@click.option(
    "--checkpoint",
    metavar="FILE",
    help="Compute an earlier report again, from its checkpoint or its .html, .csv or .json file.",
)
def report(
    terminal: Terminal, sla: str, month: str | None, outputs: list[Path], checkpoint: str | None
) -> int:
    """Report a month against an SLA: a file, or the name of a stored one.

    Exits with 1 if an objective is missed.
    """
    from brainloop.cli import render_slas
    from brainloop.sdk.report_files import read_report

    for output in outputs:
        if output.suffix.lower() not in _FORMATS:
            raise BrainLoopError("ERR_INVALID", f"{output} must end in {', '.join(_FORMATS)}.")
    note, its_month = read_report(checkpoint) if checkpoint else (None, None)
    made = terminal.client.sla_report(**_which(sla), month=month or its_month, checkpoint=note)
    for output in outputs:
        _write(made, output)
    terminal.show(made, lambda it: render_slas.report(it, outputs))
    _warn(made)
    return FOUND_SOMETHING if made.met is False else 0


@command("apply")
@click.argument("file")
def apply_sla(terminal: Terminal, file: str) -> None:
    """Store an SLA, so that the dashboard shows it and alerts watch it."""
    from brainloop.cli import render_slas

    stored = terminal.client.apply_sla(file)
    terminal.show(stored, lambda it: render_slas.slas([it]))
    with suppress(BrainLoopError):  # it is stored, even if ClickHouse is away
        _warn(terminal.client.sla_budgets(stored.name))


@command("list")
def list_slas(terminal: Terminal) -> None:
    """List the stored SLAs."""
    from brainloop.cli import render_slas

    terminal.show(terminal.client.slas(), render_slas.slas)


@command("budgets")
@click.argument("sla")
def budgets(terminal: Terminal, sla: str) -> None:
    """Show this month so far, and how much of each error budget is used."""
    from brainloop.cli import render_slas

    made = terminal.client.sla_budgets(**_which(sla))
    terminal.show(made, render_slas.report)
    _warn(made)


@command("remove")
@click.argument("name")
def remove_sla(terminal: Terminal, name: str) -> None:
    """Stop watching an SLA."""
    from brainloop.cli import render_slas

    terminal.show(terminal.client.remove_sla(name), render_slas.slas)


@command()
@click.option("--limit", metavar="N", type=int, default=20, show_default=True)
def alerts(terminal: Terminal, limit: int) -> None:
    """List alerts: those that go on, then the latest that have ended."""
    from brainloop.cli import render_slas

    terminal.show(terminal.client.alerts(limit), render_slas.alerts)


@command("add")
@click.argument("name")
@click.argument("address", metavar="URL")
@click.option("--slack", is_flag=True, help="Send the body that Slack's webhooks take.")
def add_webhook(terminal: Terminal, name: str, address: str, slack: bool) -> None:
    """Send alerts to a URL, and print the secret that signs them.

    With - for the URL it is read from standard input, and stays out of the process list.
    """
    from brainloop.cli import render_slas

    url = sys.stdin.readline() if address == "-" else address
    added = terminal.client.add_webhook(name, url, "slack" if slack else "standard")
    terminal.show(added, render_slas.new_webhook)


@command("list")
def list_webhooks(terminal: Terminal) -> None:
    """List the webhooks, and what waits to be delivered."""
    from brainloop.cli import render_slas

    terminal.show(terminal.client.webhooks(), render_slas.webhooks)


@command("ping")
@click.argument("name")
def ping_webhook(terminal: Terminal, name: str) -> int:
    """Send one signed message to try a webhook."""
    from brainloop.cli import render_slas

    ping = terminal.client.ping_webhook(name)
    terminal.show(ping, render_slas.ping)
    return 0 if ping.delivered else FOUND_SOMETHING


@command("remove")
@click.argument("name")
def remove_webhook(terminal: Terminal, name: str) -> None:
    """Stop sending alerts to a webhook."""
    from brainloop.cli import render_slas

    terminal.show(terminal.client.remove_webhook(name), render_slas.webhooks)


def _warn(made: "SlaReport") -> None:
    for warning in made.warnings:
        warn(warning)


def _which(sla: str) -> dict[str, Any]:
    is_file = sla.lower().endswith((".yaml", ".yml", ".json")) or os.path.exists(sla)  # noqa: PTH110
    return {"file" if is_file else "name": sla}


def _write(made: "SlaReport", output: Path) -> None:
    import msgspec

    from brainloop.dashboards.report import Format, render

    kind = output.suffix.lower()[1:]
    as_json = kind == "json"
    data = (
        msgspec.json.format(msgspec.json.encode(made))
        if as_json
        else render(made, cast(Format, kind))
    )
    try:
        output.write_bytes(data)
    except OSError as error:
        raise BrainLoopError("ERR_INVALID", f"Cannot write {output}: {error.strerror}.") from None


sla = click.Group(
    "sla",
    [apply_sla, list_slas, budgets, remove_sla],
    help="Store SLAs, and see their error budgets.",
)
webhooks = click.Group(
    "webhooks",
    [add_webhook, list_webhooks, ping_webhook, remove_webhook],
    help="Say where alerts go.",
)
