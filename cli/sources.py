"""`--from`: events that are somewhere else than in the store."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from brainloop.cli.base import Terminal
from brainloop.domain.errors import BrainLoopError


def is_bundle(source: str) -> bool:
    with suppress(OSError), Path(source).open("rb") as file:
        return b'"brainloop.bundle/' in file.read(200)
    return False


@contextmanager
def hinting_at_bundle(intent_id: str | None) -> Iterator[None]:
    """For a bundle's file that was given in place of an ID."""
    try:
        yield
    except BrainLoopError as error:
        if error.code == "ERR_NOT_FOUND" and intent_id and is_bundle(intent_id):
            raise click.UsageError(f"{intent_id} is a bundle: give it as --from FILE.") from None
        raise


def read_from(terminal: Terminal, source: str | None) -> str | None:
    """Points the terminal's client at a temporary copy. Returns the id of a bundle's intent."""
    if source is None:
        return None
    keep = click.get_current_context().with_resource
    if is_bundle(source):
        from brainloop.server.bundles import open_bundle

        terminal.client, intent_id = keep(open_bundle(source))
        return intent_id
    from brainloop.server.local import client_on, local_caller
    from brainloop.server.recovery import borrowed

    caller = local_caller(terminal.project, terminal.actor)
    terminal.client = keep(client_on(keep(borrowed(terminal.settings, source)), caller))
    return None
