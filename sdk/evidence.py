"""Proofs, bundles, erasure and archives."""

import os
from datetime import datetime
from typing import Any, cast

import msgspec

from brainloop.domain import proofs, retention
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.proofs import Checkpoint, CheckpointQuery, Verification
from brainloop.domain.requests import Nothing
from brainloop.sdk.area import Area, AsyncArea, blocking
from brainloop.sdk.operations import ADMINS, PEOPLE, Operation
from brainloop.sdk.report_files import read_report

Kept = Checkpoint | str | os.PathLike[str]  # a checkpoint, its text, or its file

# fmt: off
CHECKPOINT = Operation("checkpoint", "GET", "/v1/checkpoint", CheckpointQuery, Checkpoint, PEOPLE,
                       heavy=True)
VERIFY = Operation("verify", "POST", "/v1/verifications", proofs.VerifyRequest, Verification,
                   PEOPLE, heavy=True)
LAST_VERIFICATION: Operation[Verification | None] = Operation(
    "last_verification", "GET", "/v1/verifications/last", Nothing, cast(Any, Verification | None),
    PEOPLE)
EXPORT = Operation("export", "GET", "/v1/intents/{intent_id}/bundle", CheckpointQuery,
                   proofs.Bundle, PEOPLE, heavy=True)
ERASE = Operation("erase", "POST", "/v1/erasures", retention.EraseRequest, retention.Erasure,
                  ADMINS, heavy=True)
LEGAL_HOLDS = Operation("legal_holds", "GET", "/v1/legal-holds", Nothing,
                        list[retention.LegalHold], PEOPLE)
LEGAL_HOLD = Operation("legal_hold", "POST", "/v1/legal-holds", retention.LegalHoldRequest,
                       list[retention.LegalHold], ADMINS)
ARCHIVE = Operation("archive", "POST", "/v1/archives", retention.ArchiveRequest,
                    retention.Archiving, ADMINS, heavy=True)
# fmt: on


class AsyncEvidence(AsyncArea):
    async def checkpoint(self, *, extends: Kept | None = None) -> Checkpoint:
        """Keep its `text`. That it `extends` an earlier one is checked here, not by the server."""
        from brainloop.domain import signed_notes

        kept = read_checkpoint(extends) if extends else None
        answer = await self.connection.call(CHECKPOINT, _since(kept))
        signed = signed_notes.parse_checkpoint(answer.text)
        if not all(signed_notes.is_signed(it) for it in (signed, kept) if it):
            raise BrainLoopError("ERR_LOG_FORKED", "A checkpoint's signature does not hold.")
        if kept and not signed.extends(kept, answer.proof):
            message = f"The log's first {kept.size:,} events are not those of the kept checkpoint."
            raise BrainLoopError("ERR_LOG_FORKED", message)
        return answer

    async def verify(self, *, checkpoint: Kept | None = None) -> Verification:
        """Reads the whole log. Only a `checkpoint` kept elsewhere can show a full rewrite."""
        text = read_checkpoint(checkpoint).text if checkpoint else None
        return await self.connection.call(VERIFY, proofs.VerifyRequest(checkpoint=text))

    async def last_verification(self) -> Verification | None:
        return await self.connection.call(LAST_VERIFICATION)

    async def export(self, intent_id: str, *, checkpoint: Kept | None = None) -> bytes:
        """A bundle's file. With a kept `checkpoint`, it proves that its log extends that one."""
        query = _since(read_checkpoint(checkpoint) if checkpoint else None)
        bundle = await self.connection.call(EXPORT, query, intent_id=intent_id)
        opening = msgspec.json.encode(msgspec.structs.replace(bundle, events=[]))
        events = b",\n".join(map(msgspec.json.encode, bundle.events))  # each on its own line
        return b"%b\n%b\n]}\n" % (opening.removesuffix(b"]}"), events)

    async def erase(self, subject: str, *, compact: bool = False) -> retention.Erasure:
        """It cannot be undone. The subject's open intents are cancelled.

        If the answer is `uncompacted`, call again with `compact` when all rulings can wait.
        """
        return await self.connection.call(ERASE, {"subject": subject, "compact": compact})

    async def legal_holds(self) -> list[retention.LegalHold]:
        return await self.connection.call(LEGAL_HOLDS)

    async def legal_hold(
        self,
        intent_id: str | None = None,
        *,
        subject: str | None = None,
        reason: str = "",
        release: bool = False,
    ) -> list[retention.LegalHold]:
        """Keeps an intent, or all of a subject's, from being archived or erased."""
        request = {"intent_id": intent_id, "subject": subject, "reason": reason, "release": release}
        return await self.connection.call(LEGAL_HOLD, request)

    async def archive(self, before: datetime, *, compact: bool = False) -> retention.Archiving:
        """If the answer is `uncompacted`, call again with `compact` when all rulings can wait."""
        return await self.connection.call(ARCHIVE, {"before": before, "compact": compact})


class Evidence(Area):
    checkpoint = blocking(AsyncEvidence.checkpoint)
    verify = blocking(AsyncEvidence.verify)
    last_verification = blocking(AsyncEvidence.last_verification)
    export = blocking(AsyncEvidence.export)
    erase = blocking(AsyncEvidence.erase)
    legal_holds = blocking(AsyncEvidence.legal_holds)
    legal_hold = blocking(AsyncEvidence.legal_hold)
    archive = blocking(AsyncEvidence.archive)


def read_checkpoint(kept: Kept) -> Checkpoint:
    """A file holds what `brainloop checkpoint` printed, or is an SLA report."""
    from brainloop.domain import signed_notes  # agents never need the cryptography that it loads

    if isinstance(kept, Checkpoint):
        kept = kept.text
    is_text = isinstance(kept, str) and "\n" in kept
    return signed_notes.parse_checkpoint(str(kept) if is_text else read_report(kept)[0])


def _since(kept: Checkpoint | None) -> CheckpointQuery:
    return CheckpointQuery(since=kept.size if kept else 0)
