"""What an import did, for the terminal."""

from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column
from rich.text import Text

from brainloop.cli.base import printable
from brainloop.cli.render import say, short, table
from brainloop.sdk.wording import compact

if TYPE_CHECKING:
    from brainloop.ingest.importer import ImportReport


def bad_records(report: "ImportReport") -> None:
    errors = Console(stderr=True, soft_wrap=True)
    for it in report.problems[:20]:
        errors.print(Text(printable(f"{it.file}, {it.position}: {it.problem}"), "red"))
    if report.rejected > 20:
        errors.print(Text(f"… and {report.rejected - 20:,} more; --json lists up to 1,000."))


def imported(report: "ImportReport") -> None:
    for run in report.preview:
        known = [
            (name, compact(value) if isinstance(value, dict) else str(value))
            for name, value in run.items()
            if value not in (None, {})
        ]
        table(
            [Column(style="dim"), ""], [(name, short(value, 100)) for name, value in known], False
        )
        say()
    found, verb = report.found, "Would import" if report.dry_run else "Imported"
    rest = [f"{report.duplicates:,} were there already"] * bool(report.duplicates)
    rest += [f"{report.rejected:,} could not be used"] * bool(report.rejected)
    say("; ".join([f"{verb} {report.imported:,} runs", *rest]) + ".")
    if report.imported:
        held = "Actions: {actions:,}. Verdicts: {verdicts:,}."
        held += " Runs without a time, and so without a latency: {untimed:,}." * bool(
            found["untimed"]
        )
        say(held.format_map(found), "dim")
