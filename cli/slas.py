"""`report` and alerts."""

import click

SECTIONS: dict[str, list[click.Command]] = {}
