"""`backup`, `restore` and `doctor`."""

from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from brainloop.cli.base import FOUND_SOMETHING, Terminal, command

if TYPE_CHECKING:
    from brainloop.server.doctor import Check
    from brainloop.server.recovery import BackedUp, Restored


@command()
@click.argument("file", required=False, type=Path)
@click.option("-o", "--output", type=Path, metavar="FILE", help="The same as the argument.")
@click.option("--without-archives", is_flag=True, help="Leave out what `archive` has moved.")
def backup(
    terminal: Terminal, file: Path | None, output: Path | None, without_archives: bool
) -> None:
    """Write every project's events to one file, also under load.

    Without FILE, it goes into this folder, named after the time.
    """
    from brainloop.cli.render import say
    from brainloop.server.recovery import back_up

    def tell(it: "BackedUp") -> None:
        say(f"Wrote {it.events:,} events to {it.file}.")
        if it.keys_file:
            say(f"The keys of {it.subject_keys:,} subjects are in {it.keys_file}.")
            say("Keep that file apart, and delete older ones: it would undo an erasure.", "yellow")

    dated = Path(f"brainloop-{datetime.now(UTC):%Y%m%d-%H%M%S}.jsonl.gz")
    written = back_up(
        terminal.whole_store(), file or output or dated, archives=not without_archives
    )
    terminal.show(written, tell)


@command()
@click.option("--from", "source", required=True, metavar="kafka|FILE", help="Or a backup.")
@click.option("--last-event", type=click.IntRange(0), metavar="N", help="Give up those after it.")
@click.option(
    "--keys",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The subjects' keys, which `backup` wrote beside its file.",
)
def restore(terminal: Terminal, source: str, last_event: int | None, keys: Path | None) -> None:
    """Fill an empty store from Kafka or a backup."""
    from brainloop.cli.render import say
    from brainloop.server import recovery

    def tell(it: "Restored") -> None:
        say(f"Restored {it.events:,} events.")
        if it.foreign:
            say(f"Records that are not events: {it.foreign:,}.")
        for warning in it.warnings:
            say(warning, "yellow")

    terminal.show(recovery.restore(terminal.whole_store(), source, last_event, keys), tell)


@command()
def doctor(terminal: Terminal) -> int:
    """Check the store, Kafka, ClickHouse and this host.

    Exits with 1 if something is wrong. What the host merely does not offer is no fault.
    """
    from rich.text import Text

    from brainloop.cli.render import STYLES, table
    from brainloop.server.doctor import examine

    marks = {True: ("ok", "good"), False: ("FAULT", "bad"), None: ("absent", "wait")}

    def row(it: "Check") -> list[str | Text]:
        return [Text(marks[it.ok][0], STYLES[marks[it.ok][1]]), it.name, it.detail]

    checks = examine(lambda: terminal.client, None if terminal.url else terminal.settings)
    if not (terminal.url or terminal.data or terminal.store or terminal.settings.folder.exists()):
        checks[0].ok = None  # nothing has been started here, and no folder was named
    ok = all(it.ok is not False for it in checks)
    terminal.show({"ok": ok, "checks": checks}, lambda _: table([""] * 3, map(row, checks), False))
    return 0 if ok else FOUND_SOMETHING
