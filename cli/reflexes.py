"""`reflex`."""

import click

SECTIONS: dict[str, list[click.Command]] = {}
