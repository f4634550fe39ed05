"""Proofs, bundles, erasure and archives."""

import logging
from functools import partial

import msgspec
from msgspec.structs import replace

from brainloop.domain import proofs, retention, signed_notes
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.loop import Stamp
from brainloop.domain.proofs import Checkpoint, Fault, Verification
from brainloop.domain.requests import Nothing
from brainloop.domain.values import from_ns
from brainloop.domain.views import Caller
from brainloop.replay.export import export
from brainloop.replay.verify import Verifier
from brainloop.server.backend import Backend, every
from brainloop.store import archiving, erasure, legal_holds
from brainloop.store.opening import open_store
from brainloop.store.signer import Signer

_VERIFIED = "verified/"
_COMPACTED_UP_TO_EVENTS = 250_000  # unasked. All rulings wait for it, for some seconds at most.


class Evidence(Backend):
    @every(5)
    def sign_log(self) -> None:
        self._signer.checkpoint()

    def sign_own_events(self) -> None:
        """On closing. Where no server runs, nothing else would sign an agent's events."""
        try:
            if self.committer.store.written:
                self.sign_log()
        except BrainLoopError as error:
            logging.getLogger(__name__).warning("The log was not signed: %s", error)

    def checkpoint(self, caller: Caller, query: proofs.CheckpointQuery) -> Checkpoint:
        """Signs the log as it is now. With `since`, proves that it extends an earlier size."""
        signed = self._signer.checkpoint()
        return replace(signed, proof=self._signer.consistency(query.since, signed.size))

    def checkpoint_kept(self, text: str) -> Checkpoint:
        """Raises unless its signature holds and the signed tree extends it."""
        kept = signed_notes.parse_checkpoint(text)
        if not signed_notes.is_signed(kept):
            raise BrainLoopError("ERR_INVALID", "The signature of that checkpoint does not hold.")
        signed = self._signer.checkpoint()
        if not signed.extends(kept, self._signer.consistency(kept.size, signed.size)):
            message = "The log does not extend that checkpoint. Run `brainloop verify`."
            raise BrainLoopError("ERR_LOG_FORKED", message)
        return kept

    def verify(self, caller: Caller, request: proofs.VerifyRequest) -> Verification:
        """Checks every event, chain and signature, and that the log extends a kept checkpoint."""
        kept = (
            None
            if request.checkpoint is None
            else signed_notes.parse_checkpoint(request.checkpoint)
        )
        with open_store(self.settings) as store:
            verifier = Verifier(store, Signer(self.settings, store.recorder))
            fault = verifier.first_fault(kept)
            notes = [erasure.missing_keys(store, caller.project)]
        if not (fault or verifier.signed or kept):
            notes.append("Nothing had been signed yet, so a cut tail could not have shown.")
        if not fault and kept and kept.origin != self._signer.checkpoint().origin:
            notes.append("The log is now signed by another key than the kept checkpoint was.")
        found = Verification(
            ok=fault is None,
            at=from_ns(self.clock()),
            events=verifier.events,
            checkpoint=verifier.signed if fault else self._signer.checkpoint(),
            fault=fault and _as_seen_from(caller.project, fault),
            erased=verifier.erased[caller.project],
            archived=verifier.archived[caller.project],
            notes=list(filter(None, notes)),
        )
        with self._signer.tree() as tree:
            tree.put(_VERIFIED + caller.project, msgspec.json.encode(found))
        return replace(found, fault=fault) if caller.local else found

    def last_verification(self, caller: Caller, _: Nothing) -> Verification | None:
        """What the project's last `verify` found."""
        with self._signer.tree() as tree:
            saved = tree.get(_VERIFIED + caller.project)
        return msgspec.json.decode(saved, type=Verification) if saved else None

    def export(
        self, caller: Caller, query: proofs.CheckpointQuery, intent_id: str
    ) -> proofs.Bundle:
        """An intent with its policies and proofs, which verifies and replays anywhere."""
        with open_store(self.settings) as store:
            signer = Signer(self.settings, store.recorder)
            return export(store, signer, caller.project, intent_id, query.since)

    def erase(self, caller: Caller, request: retention.EraseRequest) -> retention.Erasure:
        """Destroys a subject's key, and with it the content of their intents. Facts remain."""
        project, stamp = caller.project, self._stamp(caller)
        key_ids = self.committer.write(
            partial(erasure.record_erasure, project, request.subject, stamp)
        )
        done = retention.Erasure(already=True)
        if key_ids:
            done = erasure.carry_out(self.committer, project, key_ids[0], stamp)
        if done.were_clear or request.compact:
            done.uncompacted = not self._compact(at_any_size=request.compact)
        if done.were_clear:
            self._project_again()
        if key_ids:  # last, so that a second call finishes a broken one
            self.committer.store.keyring.destroy(key_ids)
        return done

    def legal_holds(self, caller: Caller, _: Nothing) -> list[retention.LegalHold]:
        """The legal holds in force."""
        return self.committer.read(
            lambda draft: list(legal_holds.in_force(draft.store, caller.project))
        )

    def legal_hold(
        self, caller: Caller, request: retention.LegalHoldRequest
    ) -> list[retention.LegalHold]:
        """Keeps an intent, or all of a subject's, from archiving and erasure, or releases it."""
        self.committer.write(
            partial(legal_holds.set_hold, caller.project, request, self._stamp(caller))
        )
        return self.legal_holds(caller, Nothing())

    def archive(self, caller: Caller, request: retention.ArchiveRequest) -> retention.Archiving:
        """Moves the content of intents that ended before a date into compressed files."""
        stamp = self._stamp(caller)
        done = archiving.archive(self.committer, caller.project, request.before, stamp)
        if done.events or request.compact:
            done.uncompacted = not self._compact(at_any_size=request.compact)
        if done.events:
            self._project_again()
        return done

    @property
    def _signer(self) -> Signer:
        return Signer(self.settings, self.committer.store.recorder)

    def _stamp(self, caller: Caller) -> Stamp:
        return Stamp(self.clock(), caller.name)

    def _compact(self, *, at_any_size: bool) -> bool:
        """Whether it did."""
        recorder = self.committer.store.recorder
        if not at_any_size and recorder.position() > _COMPACTED_UP_TO_EVENTS:
            recorder.clear_journal()
            return False
        recorder.compact()
        return True

    def _project_again(self) -> None:
        """ClickHouse keeps a copy of clear content, for search."""
        self.clickhouse.query([], {}, fresh=True, rebuild=True)


def _as_seen_from(project: str, fault: Fault) -> Fault:
    if fault.project in (None, project):
        return fault
    return Fault(message="An event of another project does not verify.", position=fault.position)
