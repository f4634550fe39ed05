"""What `import` and `verdicts` did, for the terminal."""

from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column
from rich.text import Text

from brainloop.cli.base import printable
from brainloop.cli.render import say, short, table
from brainloop.sdk.wording import compact

if TYPE_CHECKING:
    from brainloop.ingest.importer import ImportReport
    from brainloop.ingest.verdicts import VerdictReport


_SHOWN = 20


def problems(listed: list[tuple[str, str]], count: int, style: str) -> None:
    errors = Console(stderr=True, soft_wrap=True)
    for where, problem in listed[:_SHOWN]:
        errors.print(Text(printable(f"{where}: {problem}"), style))
    if count > _SHOWN:
        errors.print(Text(f"… and {count - _SHOWN:,} more; --json lists up to 1,000."))


def verdicts(report: "VerdictReport") -> None:
    rest = {
        "There already": report.duplicates,
        "Kept until their intent arrives": report.kept,
        "Superseded by a later row": report.superseded,
        "Rows without a verdict": report.blank,
        "Rows that could not be used": report.rejected,
    }
    counted = [f"{title}: {count:,}." for title, count in rest.items() if count]
    say(" ".join([f"Verdicts recorded: {report.recorded:,}.", *counted]))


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
    if report.keys:
        say(
            f"No id or no time was found in a record with the keys {', '.join(report.keys)}. "
            "Name one with --map id=KEY or --map time=KEY now: what is recorded cannot change."
        )
