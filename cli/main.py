"""The commands, in the order that `--help` lists them."""

import io
import sys

import click

from brainloop.cli import (
    administration,
    demo,
    evidence,
    gates,
    harness,
    importing,
    incidents,
    keyring,
    operating,
    people,
    reading,
    reflexes,
    serving,
    slas,
)
from brainloop.cli.base import settings

_SECTIONS: dict[str, list[click.Command]] = {
    "Start": [demo.demo, importing.import_, serving.up, gates.mcp_proxy],
    "Measure": [
        *(reading.kpi, reading.list_, people.verdict, importing.verdicts),
        *(slas.report, slas.sla, people.outage, slas.alerts, slas.webhooks),
    ],
    "Investigate": [
        *(incidents.show, incidents.explain, incidents.causes),
        *(incidents.diff, incidents.what_if, incidents.replay),
    ],
    "Govern": [administration.policy, incidents.backtest, reflexes.reflex, harness.harness],
    "Step in": [
        *(people.approve, people.deny, people.reconcile, people.supply),
        *(people.pause, people.resume, people.cancel, people.take_over, people.halt),
    ],
    "Audit": [
        *(evidence.checkpoint, evidence.verify, evidence.export),
        *(evidence.erase, evidence.legal_hold, evidence.archive, keyring.keyring),
    ],
    "Operate": [
        *(administration.keys, operating.doctor),
        *(operating.backup, operating.restore, administration.rebuild),
    ],
}


class _Sections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{it.name:10}", it.get_short_help_str(80)) for it in commands]
                )


@click.group(
    cls=_Sections,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="brainloop")
@settings(hidden=False)
def main(**_: object) -> None:
    """Control, audit and observability for LLM agents. Start with `brainloop demo`.

    A command exits with 0, with 1 if a check found something, or with 2 on bad input.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # users' text can be beyond the locale's
        sys.stdout.reconfigure(errors="replace")
