"""The commands, in the order that `--help` lists them."""

import click

from brainloop.cli import administration, importing, people, reading, serving
from brainloop.cli.base import settings

_SECTIONS = {
    "Start": [serving.demo, serving.up, importing.import_],
    "Look": [reading.kpi, reading.list_, reading.show, reading.replay],
    "Step in": [
        *(people.approve, people.deny, people.reconcile, people.supply, people.verdict),
        *(people.pause, people.resume, people.cancel, people.take_over, people.halt, people.outage),
    ],
    "Administer": [administration.policy, administration.keys, administration.rebuild],
}


class _Sections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{it.name:10}", it.get_short_help_str(64)) for it in commands]
                )


@click.group(
    cls=_Sections,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="brainloop")
@settings
def main(**_: object) -> None:
    """Control, audit and observability for LLM agents. Start with `brainloop demo`."""
