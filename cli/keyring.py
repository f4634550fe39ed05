"""`keyring`: the subjects' keys and the signing key. It needs their folder, so has no API."""

import time
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from brainloop.cli.base import Terminal, command, warn

if TYPE_CHECKING:
    from brainloop.store.committer import Committer


def _committer(terminal: Terminal) -> "Committer":
    from brainloop.store.committer import Committer
    from brainloop.store.opening import open_store

    committer = Committer(open_store(terminal.whole_store()))
    return click.get_current_context().with_resource(closing(committer))


@command("backup")
@click.argument("file", type=Path)
def back_up(terminal: Terminal, file: Path) -> None:
    """Copy the subjects' keys. Replace the copy after each erasure."""
    from brainloop.store.erasure import missing_keys

    store = _committer(terminal).store
    count = store.keyring.back_up(file)
    if missing := missing_keys(store):
        warn(missing)
    told = f"Subjects' keys in {file}: {count:,}." if file.exists() else "There is no key to copy."
    terminal.show({"keys": count}, lambda _: click.echo(told))


@command()
@click.argument("file", type=Path)
def restore(terminal: Terminal, file: Path) -> None:
    """Bring back subjects' keys, except those that were erased."""
    from brainloop.store import erasure

    store = _committer(terminal).store
    erasure.restore_keys(store, file)
    missing = erasure.missing_keys(store)
    told = missing or "The keyring has every subject's key."
    terminal.show(
        {"keys": len(store.keyring.ids()), "missing": missing}, lambda _: click.echo(told)
    )


@command()
@click.confirmation_option(prompt="A backup of these keys will be of no use afterwards. Go on?")
def abandon(terminal: Terminal) -> None:
    """Give up on lost keys: their subjects count as erased."""
    from brainloop.domain.loop import Stamp
    from brainloop.server.local import local_caller
    from brainloop.store import erasure

    caller = local_caller(terminal.project, terminal.actor)
    stamp = Stamp(time.time_ns(), caller.name)
    count = erasure.abandon_keys(_committer(terminal), caller.project, stamp)
    terminal.show({"subjects": count}, lambda _: click.echo(f"Subjects given up: {count:,}."))


@command("new-signer")
@click.confirmation_option(prompt="Auditors will see that the key has changed. Go on?")
def new_signer(terminal: Terminal) -> None:
    """Sign the log as it is now under a new key, accepting what it lost."""
    from brainloop.store.signer import Signer

    signer = Signer(terminal.settings, _committer(terminal).store.recorder)
    signer.retire()
    terminal.show(signer.checkpoint(), lambda it: click.echo(it.text.encode(), nl=False))


keyring = click.Group(
    "keyring",
    [back_up, restore, abandon, new_signer],
    help="Back up and restore subjects' keys; renew the signing key.",
)
