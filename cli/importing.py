"""`import`, `verdicts` and `policy draft`."""

from pathlib import Path
from typing import Any

import click

from brainloop.cli import administration
from brainloop.cli.base import BAD_INPUT, VERDICT_SOURCES, Terminal, command, pairs, warn
from brainloop.cli.filters import filters, warn_of_unknown_names, zone_option
from brainloop.domain.errors import BrainLoopError

_date_order = click.option(
    "--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates like 01/02/2026."
)


@command("import")
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--agent", metavar="NAME", help="Whose runs these are.")
@click.option("--tag", "tags", multiple=True, callback=pairs, metavar="K=V", help="For every run.")
@click.option(
    "--map",
    "mapped",
    multiple=True,
    callback=pairs,
    metavar="FIELD=PATH",
    help="Where records keep id, time, end, duration, verdict, conversation, subject, agent, goal, "
    "model, messages or tag.NAME; for example --map verdict=review.passed. "
    "An empty PATH ignores the field.",
)
@zone_option
@_date_order
@click.option("--id-prefix", default="", metavar="TEXT", help="For ids that other files use too.")
@click.option(
    "--handoff-tool", "tools", multiple=True, metavar="NAME", help="It hands over to a person."
)
@click.option(
    "--verdict-source",
    type=VERDICT_SOURCES,
    default="program",
    show_default=True,
    help="Who gave the verdicts in the files.",
)
@click.option("--dry-run", is_flag=True, help="Show what would be recorded, and record nothing.")
def import_(
    terminal: Terminal,
    paths: tuple[Path, ...],
    mapped: dict[str, str],
    tz: str,
    tools: tuple[str, ...],
    dry_run: bool,
    **options: Any,
) -> int:
    """Record message logs, traces and benchmark results as observed intents.

    PATHS are files or folders of OpenAI or Anthropic messages, OTLP traces, or τ-bench or τ²-bench
    results, as JSON, JSON Lines or protobuf, gzipped or not. Importing a file again adds nothing.
    """
    from brainloop.cli import render, render_import
    from brainloop.domain.values import zone_named
    from brainloop.ingest.fields import Fields
    from brainloop.ingest.importer import Importer
    from brainloop.ingest.labels import HAND_OFF_TOOLS
    from brainloop.ingest.records import files_in
    from brainloop.ingest.transcripts import Options

    files = files_in(paths)
    how = Options(
        fields=Fields(mapped), zone=zone_named(tz), hand_off_tools=HAND_OFF_TOOLS + tools, **options
    )
    importer = Importer(how, None if dry_run else terminal.client.send_all)
    with render.progress("Importing", sum(file.stat().st_size for file in files)) as advance:
        report = importer.run(files, advance)
    listed = [(f"{it.file}, {it.position}", it.problem) for it in report.problems]
    render_import.problems(listed, report.rejected, "red")
    terminal.show(report, render_import.imported)
    return BAD_INPUT if report.rejected else 0


@command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option(
    "--match", metavar="TAG", help="Find intents by this tag, or by `conversation`, and not by id."
)
@click.option(
    "--map",
    "mapped",
    multiple=True,
    callback=pairs,
    metavar="FIELD=COLUMN",
    help="The column of id, verdict, reason, reviewer, time, action, source or basis.",
)
@click.option(
    "--source",
    type=VERDICT_SOURCES,
    default="person",
    show_default=True,
    help="Who gave them.",
)
@_date_order
@click.option("--encoding", metavar="NAME", help="Of a CSV file that is not UTF-8, such as cp1252.")
def verdicts(
    terminal: Terminal, file: Path, match: str | None, encoding: str | None, **options: Any
) -> int:
    """Record a reviewer's table of verdicts.

    FILE is CSV, XLSX or JSON Lines, with the columns intent_id and verdict. A verdict whose intent
    has not arrived is kept for it. Reading a file again adds nothing.
    """
    from brainloop.cli import render_import
    from brainloop.ingest.verdicts import VerdictTable

    table = VerdictTable(match, **options)
    report = table.record(file, lambda rows: terminal.client.verdicts(rows, match=match), encoding)
    for rows, count, style in (
        (report.waiting, report.kept, "yellow"),
        (report.problems, report.rejected, "red"),
    ):
        render_import.problems([(it.position, it.problem) for it in rows], count, style)
    if report.kept and not (report.recorded or report.duplicates):
        warn("No row names a known intent. Is it the right column, and was the run's id imported?")
    terminal.show(report, render_import.verdicts)
    return BAD_INPUT if report.rejected else 0


@command("draft")
@filters
@click.option("--name", metavar="NAME", help="Of the policy. Without it, the agent's.")
@click.option(
    "--limit", metavar="N", default=2000, show_default=True, help="Intents, newest first."
)
@click.option(
    "-o", "--output", metavar="FILE", type=click.Path(path_type=Path), help="A new file to write."
)
def draft_policy(terminal: Terminal, output: Path | None, tz: str, **query: Any) -> None:
    """Write a starting policy from the actions that were seen."""
    try:
        draft = terminal.client.draft_policy(**query)
    except BrainLoopError as error:
        if error.code == "ERR_NOT_FOUND":
            warn_of_unknown_names(terminal, query)
        raise
    if output:
        try:
            with output.open("x", encoding="utf-8") as file:  # an earlier draft may be edited
                file.write(draft.text)
        except OSError as error:
            message = f"Cannot write {output}: {error.strerror}. Name a new file."
            raise BrainLoopError("ERR_INVALID", message) from None
    told = f"Wrote {output}: {len(draft.actions):,} actions from {draft.intents:,} intents.\n"
    terminal.show(draft, lambda _: click.echo(told if output else draft.text, nl=False))


administration.policy.add_command(draft_policy)
