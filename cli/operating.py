"""`backup`, `restore` and `doctor`."""

import click

SECTIONS: dict[str, list[click.Command]] = {}
