"""The commands, in the order that `--help` lists them."""

import click

from brainloop.cli import (
    administration,
    demo,
    evidence,
    gates,
    harness,
    importing,
    incidents,
    operating,
    people,
    reading,
    reflexes,
    serving,
    slas,
)
from brainloop.cli.base import settings

_MODULES = (
    *(demo, serving, importing, gates, reading, incidents, slas, people),
    *(evidence, administration, reflexes, harness, operating),
)
_SECTIONS = {
    title: [command for it in _MODULES for command in it.SECTIONS.get(title, ())]
    for title in ("Start", "Look", "Step in", "Prove", "Administer")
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
