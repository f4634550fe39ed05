"""What a Harness host offers, and its reports."""

import click

SECTIONS: dict[str, list[click.Command]] = {}
