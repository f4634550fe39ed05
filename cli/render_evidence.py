"""Verifications, erasures, archives and legal holds, as a person reads them."""

from rich.filesize import decimal

from brainloop.cli.render import say, short, table
from brainloop.domain.proofs import Verification
from brainloop.domain.retention import Archiving, Erasure, LegalHold
from brainloop.domain.values import counted

_COMPACT = "Run this again with --compact at a quiet time: all rulings wait for that."
_COMPACTED = " The store is now compacted."


def verification(found: Verification, against_kept: bool) -> None:
    if found.fault:
        say(f"NOT VERIFIED. {found.fault}", "bold red")
    elif not found.events:
        say("The log is empty, so there is nothing to verify.", "yellow")
    elif found.checkpoint:
        kept = ", and agree with the kept checkpoint" if against_kept else ""
        say(f"Verified: {counted(found.events, 'event')} are as they were written{kept}.", "green")
        if found.erased or found.archived:
            say(f"Of these, {found.erased:,} are erased and {found.archived:,} archived.")
        say(f"Signer: {found.checkpoint.origin}", "dim")
        say(f"Root:   {found.checkpoint.root} at {found.checkpoint.size:,}", "dim")
    for note in found.notes:
        say(note, "yellow")


def exported(found: Verification, file: str, test: str | None) -> None:
    if found.fault:
        say(f"Wrote {file}, but it does not verify. {found.fault}", "bold red")
        return
    say(f"Wrote {file}: {counted(found.events, 'event')}, each with its proof.")
    if test:
        say(f"Wrote {test}: run it with pytest.")


def erasure(done: Erasure, *, compacted: bool) -> None:
    if done.already:
        say("That subject is erased already." + (_COMPACTED if compacted else ""))
        return
    say(f"Erased the content of {counted(done.intents, 'intent')}. The key is destroyed.")
    if done.cancelled:
        say(f"Cancelled, because still open: {done.cancelled:,}.", "yellow")
    if done.were_clear:
        say(
            f"{counted(done.were_clear, 'event')} came before the subject was named, and so had "
            "no encryption. They are erased here, but not in Kafka, or in earlier backups and "
            "archive files.",
            "yellow",
        )
    if done.uncompacted:
        say(f"The store's files may still hold their old rows. {_COMPACT}", "yellow")
    say("Earlier backups of the keyring still hold the key: replace them.", "dim")


def archiving(done: Archiving, *, compacted: bool) -> None:
    if done.intents:
        say(
            f"Archived {counted(done.intents, 'intent')}: {decimal(done.moved_bytes)} of events "
            f"became {decimal(done.archive_bytes)} in {counted(len(done.files), 'file')}."
        )
    else:
        say("Nothing was archived." + (_COMPACTED if compacted else ""))
    if done.held:
        say(f"Skipped for a legal hold: {counted(done.held, 'intent')}.", "yellow")
    if done.uncompacted:
        say(f"The store's files are as large as before. {_COMPACT}", "yellow")


def legal_holds(holds: list[LegalHold]) -> None:
    if not holds:
        say("No legal hold is in force.")
        return
    rows = (
        [
            f"intent {it.intent_id}" if it.intent_id else f"subject {it.subject or '[locked]'}",
            it.actor,
            f"{it.at:%Y-%m-%d %H:%M}",
            short(it.reason),
        ]
        for it in holds
    )
    table(["Held", "By", "Since (UTC)", "Reason"], rows)
