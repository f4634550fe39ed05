"""`export`, `verify`, `checkpoint`, `erase`, `legal-hold` and `archive`."""

import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from brainloop.cli.base import FOUND_SOMETHING, Terminal, command
from brainloop.cli.filters import time_option, zone_option
from brainloop.cli.sources import is_bundle
from brainloop.domain.errors import BrainLoopError

if TYPE_CHECKING:
    from brainloop.domain.retention import LegalHold

_TEST = """from pathlib import Path

import brainloop

HERE = Path(__file__).parent


def test_{name}():
    brainloop.{call}
"""
_compact = click.option(
    "--compact", is_flag=True, help="Compact even a large store. All rulings wait meanwhile."
)


@command()
@click.argument("intent_id", metavar="ID")
@click.option("-o", "--output", required=True, metavar="BUNDLE", help="The file to write.")
@click.option("--checkpoint", metavar="FILE", help="Also prove that the log extends this one.")
@click.option("--test", metavar="FILE.py", help="Also write a pytest test that replays it.")
@click.option("--policy", metavar="FILE", help="For --test: the policy that it is to run under.")
def export(
    terminal: Terminal,
    intent_id: str,
    output: str,
    checkpoint: str | None,
    test: str | None,
    policy: str | None,
) -> int:
    """Write an intent, its policies and its proofs to one file.

    The bundle verifies and replays with no server and no data. It holds the content in clear.
    """
    from brainloop.cli import render_evidence
    from brainloop.server.bundles import verify_bundle

    if policy and not test:
        raise click.UsageError("--policy goes with --test.")
    _check_replaceable(output, intent_id)
    _write(output, terminal.client.export(intent_id, checkpoint=checkpoint))
    found = verify_bundle(output, checkpoint=checkpoint)
    if test and found.ok:
        _write(test, _test_of(intent_id, output, policy, Path(test).parent).encode(), "xb")
    told = {"ok": found.ok, "file": output, "events": found.events, "fault": found.fault}
    terminal.show(told, lambda _: render_evidence.exported(found, output, test))
    return 0 if found.ok else FOUND_SOMETHING


@command()
@click.argument("bundle", required=False)
@click.option("--checkpoint", metavar="FILE", help="One that you kept: the log must extend it.")
def verify(terminal: Terminal, bundle: str | None, checkpoint: str | None) -> int:
    """Check that the record, or a bundle, was not changed.

    It checks each event's bytes, the chains, the Merkle tree and the signatures, and names the
    first bad event. Exits with 1 if there is one.
    """
    from brainloop.cli import render_evidence

    if bundle is None:
        found = terminal.client.verify(checkpoint=checkpoint)
    else:
        from brainloop.server.bundles import verify_bundle

        try:
            found = verify_bundle(bundle, checkpoint=checkpoint)
        except BrainLoopError:
            _check_not_a_checkpoint(bundle)
            raise
    terminal.show(found, lambda it: render_evidence.verification(it, bool(checkpoint)))
    return 0 if found.ok else FOUND_SOMETHING


@command()
@click.option("--extends", metavar="FILE", help="Exit with 1 unless the log extends this one.")
@click.option("-o", "--output", metavar="FILE", help="Also write it to this new file.")
def checkpoint(terminal: Terminal, extends: str | None, output: str | None) -> int:
    """Print a signed checkpoint, for an auditor to keep."""
    try:
        signed = terminal.client.checkpoint(extends=extends)
    except BrainLoopError as error:
        if error.code != "ERR_LOG_FORKED":
            raise
        click.echo(error.message, err=True)
        terminal.show({"ok": False, "code": error.code, "detail": error.message}, id)
        return FOUND_SOMETHING
    if output:
        _write(output, signed.text.encode(), "xb")
    told = {name: getattr(signed, name) for name in signed.__struct_fields__}
    terminal.show({"ok": True, **told}, lambda _: click.echo(signed.text.encode(), nl=False))
    return 0


@command()
@click.argument("subject")
@_compact
def erase(terminal: Terminal, subject: str, compact: bool) -> None:
    """Destroy one person's data, and keep proofs and KPIs.

    It destroys the key of the intents that name SUBJECT, and cannot be undone. Those that are
    still open are cancelled.
    """
    from brainloop.cli import render_evidence

    done = terminal.client.erase(subject, compact=compact)
    terminal.show(done, lambda it: render_evidence.erasure(it, compacted=compact))


@command()
@time_option("--before", required=True, help="A date, a time, or an age such as 184d.")
@zone_option
@_compact
def archive(terminal: Terminal, before: datetime, tz: str, compact: bool) -> None:
    """Move the content of ended intents into compressed files.

    They still verify and replay. Legal holds are skipped.
    """
    from brainloop.cli import render_evidence

    done = terminal.client.archive(before, compact=compact)
    terminal.show(done, lambda it: render_evidence.archiving(it, compacted=compact))


@command("place")
@click.argument("intent_id", metavar="[ID]", required=False)
@click.option("--subject", metavar="NAME", help="All of this subject's intents, later ones too.")
@click.option("--reason", default="", metavar="TEXT", help="Why, such as the number of a case.")
def place_hold(terminal: Terminal, intent_id: str | None, subject: str | None, reason: str) -> None:
    """Keep an intent, or a subject's, from being archived or erased."""
    _check_one(intent_id, subject)
    _tell(terminal, terminal.client.legal_hold(intent_id, subject=subject, reason=reason))


@command("release")
@click.argument("intent_id", metavar="[ID]", required=False)
@click.option("--subject", metavar="NAME", help="The hold that was placed on this subject.")
def release_hold(terminal: Terminal, intent_id: str | None, subject: str | None) -> None:
    """Release a legal hold."""
    _check_one(intent_id, subject)
    _tell(terminal, terminal.client.legal_hold(intent_id, subject=subject, release=True))


@command("list")
def list_holds(terminal: Terminal) -> None:
    """List the legal holds in force."""
    _tell(terminal, terminal.client.legal_holds())


def _check_one(intent_id: str | None, subject: str | None) -> None:
    if (intent_id is None) == (subject is None):
        raise click.UsageError("Give an intent's ID, or --subject.")


def _tell(terminal: Terminal, holds: "list[LegalHold]") -> None:
    from brainloop.cli import render_evidence

    terminal.show(holds, render_evidence.legal_holds)


def _check_not_a_checkpoint(file: str) -> None:
    from brainloop.sdk.evidence import read_checkpoint

    with suppress(BrainLoopError):
        if not is_bundle(file) and read_checkpoint(file):
            raise click.UsageError(f"{file} holds a checkpoint: give it as --checkpoint FILE.")


def _check_replaceable(file: str, intent_id: str) -> None:
    """Another incident's bundle may be the only copy of its evidence."""
    from brainloop.replay.bundle import read_bundle

    exists = Path(file).is_file() and Path(file).stat().st_size
    if exists and not (is_bundle(file) and read_bundle(file).intent_id == intent_id):
        message = f"{file} exists, and is not a bundle of {intent_id!r}: choose another file."
        raise BrainLoopError("ERR_INVALID", message)


def _write(file: str, data: bytes, mode: str = "wb") -> None:
    try:
        with Path(file).open(mode) as out:
            out.write(data)
    except OSError as error:
        raise BrainLoopError("ERR_INVALID", f"Cannot write {file}: {error.strerror}.") from None


def _test_of(intent_id: str, bundle: str, policy: str | None, folder: Path) -> str:
    """It pins what the policy does today: it stops the incident, or it rules as was recorded."""
    from brainloop.server.bundles import assert_stopped, replay_bundle

    def near(file: str) -> str:
        return f"HERE / {os.path.relpath(file, folder)!r}"

    stops = bool(policy and replay_bundle(bundle, policy=policy).diverged)
    if policy and stops:
        try:
            assert_stopped(bundle, policy=policy)
        except AssertionError as error:
            message = f"No test was written, because it would fail: {error}"
            raise BrainLoopError("ERR_INVALID", message) from None
    name = "".join(c if c.isascii() and c.isalnum() else "_" for c in intent_id)[:60]
    arguments = near(bundle) + (f", policy={near(policy)}" if policy else "")
    return _TEST.format(
        name=f"{name}_is_stopped" if stops else f"{name}_replays",
        call=f"{'assert_stopped' if stops else 'assert_replays'}({arguments})",
    )


legal_hold = click.Group(
    "legal-hold", [place_hold, release_hold, list_holds], help="Place and release legal holds."
)
