"""Reads and checks a bundle, with nothing but the file."""

import os
import re
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from eventsourcing.persistence import StoredEvent

from brainloop.domain import merkle, signed_notes
from brainloop.domain.envelope import envelope_of, hash_of, mismatch, unseal
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.project import PolicyChange, PolicyProposed
from brainloop.domain.proofs import Bundle, Checkpoint, Fault, Included, Verification, leaf_of
from brainloop.domain.streams import INTENT
from brainloop.replay.chain import EXPLANATIONS
from brainloop.store.committer import Committer
from brainloop.store.draft import Draft
from brainloop.store.opening import check_format, open_store
from brainloop.store.settings import Settings


def read_bundle(file: str | os.PathLike[str]) -> Bundle:
    try:
        text = Path(file).read_text("utf-8-sig")
        if named := re.search(r'"brainloop\.bundle/(\d{1,9})"', text[:100]):
            check_format(str(file), int(named[1]))
        # Events are stored with no space between their tokens, so an editor's can be taken out.
        return msgspec.json.decode(msgspec.json.format(text, indent=-1), type=Bundle)
    except OSError as error:
        raise BrainLoopError("ERR_INVALID", f"Cannot read {file}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        message = f"{file} is not a bundle as `brainloop export` writes one: {str(error)[:200]}."
        raise BrainLoopError("ERR_INVALID", message) from None


def manifest_of(project: str, intent_id: str, checkpoint: Checkpoint, hashes: list[str]) -> str:
    digest = b64encode(sha256("".join(hashes).encode()).digest()).decode()
    return f"brainloop bundle\n{project}/{INTENT}{intent_id}\n{checkpoint.root}\n{digest}\n"


def check_bundle(bundle: Bundle, kept: Checkpoint | None = None) -> Verification:
    found = Verification(ok=False, at=datetime.now(UTC), events=0, checkpoint=None)
    with suppress(BrainLoopError):
        found.checkpoint = signed_notes.parse_checkpoint(bundle.checkpoint)
    checkpoint = found.checkpoint
    if not (checkpoint and signed_notes.is_signed(checkpoint)):
        found.fault = Fault(message="The signature of the bundle's checkpoint does not hold.")
        return found
    for included in bundle.events:
        if fault := _fault_in(included, checkpoint):
            found.fault = fault
            return found
        found.events += 1
    hashes = [hash_of(bytes(it.event)) for it in bundle.events]
    manifest = manifest_of(bundle.project, bundle.intent_id, checkpoint, hashes)
    if signed_notes.signed_text(bundle.manifest, checkpoint.verifier) != manifest:
        message = "These are not the events that were exported: one was added, moved or left out."
    elif kept is None:
        message = None
        found.notes.append(_UNPINNED)
    else:
        message = _conflict(bundle, checkpoint, kept)
        if not message and kept.size not in (bundle.since, checkpoint.size):
            found.notes.append(_SIGNER_ONLY)
    found.ok, found.fault = not message, Fault(message=message) if message else None
    return found


_UNPINNED = (
    "Anyone can sign a bundle. Give --checkpoint, with one that you had from the log's keeper, "
    "to check who signed this."
)
_SIGNER_ONLY = (
    "The kept checkpoint has the same signer, but the bundle does not prove that its log extends "
    "that one. `brainloop export --checkpoint FILE` adds the proof."
)


def _fault_in(included: Included, checkpoint: Checkpoint) -> Fault | None:
    data, position = bytes(included.event), included.position
    try:
        envelope = envelope_of(data)
    except BrainLoopError:
        return Fault(message=EXPLANATIONS["bytes"], position=position)
    leaf, root = leaf_of(envelope.hash), checkpoint.root_bytes
    if flaw := mismatch(data, envelope):
        message = EXPLANATIONS[flaw[0]]
    elif envelope.content_hash and not envelope.content:
        message = "Its content was removed."
    elif not merkle.includes(root, checkpoint.size, leaf, position - 1, included.proof):
        message = "Its proof does not lead to the signed root."
    else:
        return None
    return Fault(
        message=message,
        position=position,
        project=envelope.project,
        stream=envelope.stream,
        version=envelope.version,
    )


def _conflict(bundle: Bundle, checkpoint: Checkpoint, kept: Checkpoint) -> str | None:
    if not signed_notes.is_signed(kept):
        return "The signature of the kept checkpoint does not hold."
    proof = bundle.consistency if kept.size == bundle.since else ()
    if kept.origin != checkpoint.origin:
        return "The bundle was signed by another key than the kept checkpoint."
    if kept.size in (bundle.since, checkpoint.size) and not checkpoint.extends(kept, proof):
        return "The bundle's log does not extend the kept checkpoint: it was rewritten."
    return None


@contextmanager
def unpacked(bundle: Bundle) -> Iterator[Settings]:
    """A data folder of its own, so that whatever reads a store can read a bundle."""
    if fault := check_bundle(bundle).fault:
        raise BrainLoopError("ERR_RECORD_UNREADABLE", f"The bundle was changed. {fault}")
    with TemporaryDirectory(prefix="brainloop-") as folder:
        settings = Settings(Path(folder))
        with closing(Committer(open_store(settings))) as committer:
            committer.write(partial(_fill, bundle))
        yield settings


def _fill(bundle: Bundle, draft: Draft) -> None:
    """Intents keep their bytes. Policies and turns were picked from longer chains, so get new."""
    whole = []
    for recorded in (unseal(bytes(it.event)) for it in bundle.events):
        head, event = recorded.head, recorded.event
        if head.stream.startswith(INTENT):
            whole.append(
                StoredEvent(recorded.originator_id, head.version, head.type, recorded.data)
            )
            continue
        stream = draft.append(draft.stream(head.project, head.stream), event, recorded.stamp)
        if isinstance(event, PolicyProposed):
            draft.append(stream, PolicyChange(do="apply", version=event.version), recorded.stamp)
    draft.store.recorder.insert_events(whole)
