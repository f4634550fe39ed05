"""Checks the whole log from its bytes: each event, each chain, the tree and its signatures."""

from collections import Counter
from collections.abc import Iterator

from brainloop.domain import signed_notes
from brainloop.domain.envelope import Envelope, envelope_of, hash_of, mismatch
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import MIB
from brainloop.domain.merkle import Frontier
from brainloop.domain.proofs import Checkpoint, Fault, leaf_of
from brainloop.replay.chain import EXPLANATIONS, misplaced
from brainloop.store.application import EventStore
from brainloop.store.archive import file_of
from brainloop.store.erasure import erasure_covers
from brainloop.store.signer import Signer

_PAGE_EVENTS = 4096
_PAGE_BYTES = 16 * MIB
_CHAINS_REMEMBERED = 100_000

Row = tuple[int, str, int, str]  # position, stream, version and type, as the table has them


class _Found(Exception):
    def __init__(self, fault: Fault) -> None:
        self.fault = fault


class Verifier:
    """One pass in the log's order, in flat memory. It needs no subject's key."""

    def __init__(self, store: EventStore, signer: Signer) -> None:
        self._store, self._signer = store, signer
        with signer.tree() as tree:
            self.signed = tree.latest()  # before the log is read, which is then at least as long
        self.erased: Counter[str] = Counter()  # events, by project
        self.archived: Counter[str] = Counter()
        self._frontier = Frontier()
        self._tips: dict[str, tuple[int, str]] = {}  # each chain's last version and hash

    @property
    def events(self) -> int:
        return self._frontier.size

    def first_fault(self, kept: Checkpoint | None) -> Fault | None:
        checkpoints = {"the latest checkpoint": self.signed, "the kept checkpoint": kept}
        due = {name: it for name, it in checkpoints.items() if it}
        sizes = {it.size for it in due.values()}
        try:
            self._check_signatures(due)
            self._check_roots(due)
            for row, data, signed_leaf in self._log():
                self._frontier.add(self._checked_leaf(row, data, signed_leaf))
                if self._frontier.size in sizes:
                    self._check_roots(due)
            self._check_length(due)
        except _Found as found:
            return found.fault
        return None

    def _check_signatures(self, checkpoints: dict[str, Checkpoint]) -> None:
        for name, checkpoint in checkpoints.items():
            if not signed_notes.is_signed(checkpoint):
                raise _Found(Fault(message=f"The signature of {name} does not hold."))

    def _check_roots(self, checkpoints: dict[str, Checkpoint]) -> None:
        for name, it in checkpoints.items():
            if it.size == self.events and it.root_bytes != self._frontier.root():
                message = (
                    f"The first {it.size:,} events are not the ones that {name} signed: "
                    "the log was rewritten, or it is another log."
                )
                raise _Found(Fault(message=message))

    def _check_length(self, checkpoints: dict[str, Checkpoint]) -> None:
        for name, it in checkpoints.items():
            if it.size > self.events:
                message = f"The log ends after {self.events:,} events, but {name} has {it.size:,}."
                raise _Found(Fault(message=message, position=self.events + 1))

    def _log(self) -> Iterator[tuple[Row, bytes, bytes | None]]:
        recorder, column = self._store.recorder, self._store.recorder.POSITION
        select = f"SELECT {column}, originator_id, originator_version, topic FROM stored_events"
        for row in recorder.rows(f"{select} WHERE {column} < 1 OR {column} IS NULL LIMIT 1"):
            raise _at(tuple(row), "It was slipped in outside the log.")
        end, signed_size = recorder.position(), self.signed.size if self.signed else 0
        page = f"{select} WHERE {column} > ? ORDER BY {column} LIMIT ?"
        while (after := self.events) < end:
            _, events = recorder.log(after, _PAGE_EVENTS, _PAGE_BYTES)
            rows = recorder.rows(page, after, len(events))
            with self._signer.tree() as tree:
                leaves = iter(tree.hashes(0, after, min(after + len(events), signed_size)))
            for row, data in zip(rows, events, strict=False):
                if row[0] != self.events + 1:
                    break
                yield tuple(row), data, next(leaves, None)
            if self.events == after:
                raise _Found(self._gap())

    def _gap(self) -> Fault:
        position = self.events + 1
        return Fault(message=f"The event at position {position:,} was deleted.", position=position)

    def _checked_leaf(self, row: Row, data: bytes, signed_leaf: bytes | None) -> bytes:
        _, stream_id, version, topic = row
        try:
            envelope = envelope_of(data)
        except BrainLoopError:
            raise _at(row, EXPLANATIONS["bytes"]) from None
        flaw = mismatch(data, envelope) or misplaced(
            envelope, stream_id, version, self._previous(row)
        )
        if flaw or topic != envelope.type:
            raise _at(row, EXPLANATIONS[flaw[0] if flaw else "hash"])
        leaf = leaf_of(envelope.hash)
        if signed_leaf is not None and signed_leaf != leaf:
            raise _at(row, "It is not the event that was signed at this position.")
        if envelope.archive:
            self._check_archived(row, envelope)
        elif envelope.withheld:
            self._check_erased(row, envelope)
        if len(self._tips) >= _CHAINS_REMEMBERED:
            self._tips.clear()
        self._tips[stream_id] = version, envelope.hash
        return leaf

    def _previous(self, row: Row) -> str | None:
        """The hash of its stream's previous event, which must be earlier in the log."""
        position, stream_id, version, _ = row
        if version == 1:
            return None
        last, last_hash = self._tips.get(stream_id, (0, ""))
        if last == version - 1:
            return last_hash
        for earlier, data in self._store.placed(stream_id, version - 2, 1):
            if earlier < position and envelope_of(data).version == version - 1:
                return hash_of(data)
        return "an earlier event"

    def _check_archived(self, row: Row, envelope: Envelope) -> None:
        data = self._store.archive.fetch(envelope)
        if data is None:
            raise _at(row, f"Its archive file {file_of(envelope)} is missing or damaged.")
        try:
            whole = envelope_of(data)
            sound = (whole.content or whole.cipher) and not mismatch(data, whole)
        except BrainLoopError:
            sound = False
        if not sound:
            raise _at(row, f"Its content was changed in the archive file {file_of(envelope)}.")
        self.archived[envelope.project] += 1

    def _check_erased(self, row: Row, envelope: Envelope) -> None:
        if envelope.withheld != "erased" or not erasure_covers(self._store.recorder, envelope):
            raise _at(row, "Its content was removed, and the log records no erasure of it.")
        self.erased[envelope.project] += 1


def _at(row: Row, message: str) -> _Found:
    position, stream_id, version, _ = row
    project, _, stream = stream_id.partition("/")
    return _Found(
        Fault(message=message, position=position, project=project, stream=stream, version=version)
    )
