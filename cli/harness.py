"""The Harness's own log, which can be read while the server is away, and its versions."""

import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from brainloop.cli.base import Terminal, command

if TYPE_CHECKING:
    from brainloop.domain.figures import ActionVersion
    from brainloop.harness.log import Line, ReportLog

_FOLLOW_S = 0.2


@command()
@click.option("--after", type=click.IntRange(0), metavar="N", help="All lines above this number.")
@click.option("--limit", type=click.IntRange(1), metavar="N", default=20, help="Or the last N.")
@click.option("--follow", is_flag=True, help="Go on with new lines. With --json, one on each line.")
def log(terminal: Terminal, after: int | None, limit: int, follow: bool) -> None:
    """List recent attempts, and whether their reports are shipped."""
    import msgspec

    reports = _reports(terminal)
    lines = reports.poll(after or 0)[-limit if after is None else 0 :]
    if not follow:
        terminal.show(lines, _show_lines)
    while follow:
        for line in lines:
            after = line.number
            click.echo(msgspec.json.encode(line) if terminal.json else "  ".join(_cells(line)))
        time.sleep(_FOLLOW_S)
        lines = reports.poll(after or 0)


@command()
@click.argument("action", required=False)
def compare(terminal: Terminal, action: str | None) -> None:
    """Compare the versions of actions, by their recorded attempts."""
    versions = terminal.client.action_versions()
    picked = [it for it in versions if (it.action == action if action else it.version)]
    terminal.show(picked, _show_versions)


@command()
def ship(terminal: Terminal) -> None:
    """Send the reports that a crash or an outage left behind."""
    from brainloop.cli.render import say
    from brainloop.harness.pace import finish

    shipped = finish(_reports(terminal).ship(terminal.client.core.connection.send))
    terminal.show({"shipped": shipped}, lambda _: say(f"Reports shipped: {shipped:,}."))


def _reports(terminal: Terminal) -> "ReportLog":
    from brainloop.domain.errors import BrainLoopError
    from brainloop.harness.log import ReportLog

    path: Path = terminal.client.core.connection.transport.log_path
    if not path.exists():
        whose = "this URL and key" if terminal.url else "this data folder and project"
        raise BrainLoopError("ERR_NOT_FOUND", f"No Harness has run here with {whose}.")
    return click.get_current_context().with_resource(closing(ReportLog(path)))


def _cells(line: "Line") -> list[str]:
    from brainloop.cli.base import printable
    from brainloop.domain.values import MILLISECOND, from_ns

    cells = [
        str(line.number),
        f"{from_ns(line.end_ns):%m-%d %H:%M:%S}",
        line.intent_id,
        f"{line.action_type} {_version(line)}".strip(),
        line.error_code or line.status,
        f"{(line.end_ns - line.start_ns) / MILLISECOND:,.1f} ms",
        "yes" if line.shipped else "not yet",
    ]
    return [printable(cell) for cell in cells]


def _version(it: "Line | ActionVersion") -> str:
    return f"{it.version} (canary)" if it.canary else it.version or ""


def _show_lines(lines: list["Line"]) -> None:
    from brainloop.cli.render import table

    table(["#", "At (UTC)", "Intent", "Action", "Result", "Took", "Shipped"], map(_cells, lines))


def _show_versions(versions: list["ActionVersion"]) -> None:
    from brainloop.cli.render import say, table

    if not versions:
        return say("No attempt is recorded of such an action, or of one with a `version`.")
    heads = ["Action", "Version", "Attempts", "Failed", "Errors", "Median", "Same output"]
    return table(heads, map(_version_cells, versions))


def _version_cells(it: "ActionVersion") -> list[str]:
    from brainloop.sdk.wording import figure

    same, of = (it.matched, it.compared) if it.compared else (it.same_outputs, it.shared_inputs)
    return [
        it.action,
        _version(it),
        f"{it.attempts:,}",
        f"{it.failures / it.attempts:.1%}",
        figure(it.error_codes, "counts"),
        figure(it.p50_s, "seconds"),
        f"{same:,} of {of:,}" if of else "–",
    ]


harness = click.Group(
    "harness",
    [log, compare, ship],
    help="Read and ship this host's reports, and compare versions of actions.",
)
