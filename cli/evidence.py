"""`export`, `verify`, `checkpoint`, `erase` and `archive`."""

import click

SECTIONS: dict[str, list[click.Command]] = {}
