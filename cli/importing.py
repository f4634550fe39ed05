"""`import`."""

from pathlib import Path
from typing import Any

import click

from brainloop.cli.base import BAD_INPUT, Terminal, command, pairs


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
@click.option("--tz", default="UTC", show_default=True, help="The zone of times that name none.")
@click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates like 01/02/2026.")
@click.option("--id-prefix", default="", metavar="TEXT", help="For ids that other files use too.")
@click.option(
    "--handoff-tool", "tools", multiple=True, metavar="NAME", help="It hands over to a person."
)
@click.option(
    "--verdict-source",
    type=click.Choice(["program", "check", "person"]),
    default="program",
    show_default=True,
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
    from brainloop.ingest.records import files_in
    from brainloop.ingest.transcripts import HAND_OFF_TOOLS, Options

    files = files_in(paths)
    how = Options(
        fields=Fields(mapped), zone=zone_named(tz), hand_off_tools=HAND_OFF_TOOLS + tools, **options
    )
    importer = Importer(how, None if dry_run else terminal.client.send_all)
    with render.progress("Importing", sum(file.stat().st_size for file in files)) as advance:
        report = importer.run(files, advance)
    render_import.bad_records(report)
    terminal.show(report, render_import.imported)
    return BAD_INPUT if report.rejected else 0


SECTIONS = {"Start": [import_]}
