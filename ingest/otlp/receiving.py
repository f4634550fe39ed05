"""One OTLP request, from its body to the disk. A server does this in a process of its own."""

import gzip
import time
import zlib
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from io import BytesIO

from msgspec import Struct

from brainloop.domain import limits, payloads
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.reviews import Review
from brainloop.domain.views import Caller
from brainloop.ingest.observer import Observer
from brainloop.ingest.otlp import from_json, from_protobuf
from brainloop.ingest.otlp.batching import Piece, Reader
from brainloop.ingest.otlp.export import Export, check_parts
from brainloop.store.committer import Committer, Job
from brainloop.store.draft import Draft
from brainloop.store.opening import open_store
from brainloop.store.process import capped_memory, collect_garbage_rarely
from brainloop.store.settings import Settings

_COMMIT_BYTES = limits.MIB // 8  # a ruling waits for one such commit at most
_TRACE_BYTES = 2000  # what a trace costs beside its spans
_REVIEWS_A_COMMIT = 50
_NOT_FROM_AGENTS = "An agent's key cannot give a verdict: send evaluations with an approver's key."

Refusals = Iterator[tuple[int, BrainLoopError]]  # each with the number of spans or log records


class Delivery(Struct):
    caller: Caller
    logs: bool  # or traces
    is_json: bool
    coding: str  # identity, gzip or deflate
    mapped: tuple[tuple[str, str], ...]
    body: bytes


class Receipt(Struct):
    rejected: int = 0
    message: str = ""


def receive(settings: Settings, delivery: Delivery) -> Receipt:
    """Returns when all that is accepted is on disk. Sending it again changes nothing."""
    caller, committer = delivery.caller, _committer(settings)
    with capped_memory("send fewer spans"):
        reading = _reader(delivery.mapped).read(_export_in(delivery))
        refusals = [
            *_store_spans(committer, caller, reading.pieces),
            *_store_reviews(committer, caller, reading.reviews, delivery.logs),
        ]
    for _, error in refusals:
        # What an operator can mend must be sent again, and a partial success would not be.
        if error.code in ("ERR_KEYRING_MISSING", "ERR_ARCHIVE_MISSING"):
            raise BrainLoopError("ERR_UNAVAILABLE", error.message)
    problems = [*reading.problems, *reading.unused, *(error.message for _, error in refusals)]
    rejected = len(reading.problems) + sum(count for count, _ in refusals)
    return Receipt(rejected, " ".join(list(dict.fromkeys(problems))[:5]))


def _store_spans(committer: Committer, caller: Caller, pieces: list[Piece]) -> Refusals:
    for group in _groups(pieces):
        errors = _write(committer, [partial(_trace, caller, piece) for piece in group])
        for piece, error in zip(group, errors, strict=True):
            if error:
                yield len(piece.spans.spans), error


def _store_reviews(
    committer: Committer, caller: Caller, reviews: list[tuple[str, Review]], are_records: bool
) -> Refusals:
    """A span stays accepted if an evaluation on it is refused."""
    for start in range(0, len(reviews), _REVIEWS_A_COMMIT):
        jobs = [partial(_review, caller, *it) for it in reviews[start : start + _REVIEWS_A_COMMIT]]
        yield from ((int(are_records), error) for error in _write(committer, jobs) if error)


def _write(committer: Committer, jobs: Sequence[Job[None]]) -> list[BrainLoopError | None]:
    errors = committer.write_all(jobs)
    time.sleep(0)  # a ruling that waits for the write lock gets it before the next commit
    return errors


def _export_in(delivery: Delivery) -> Export:
    data = delivery.body
    if delivery.coding != "identity":
        data = _inflated(data, delivery.coding)
    if not delivery.is_json:
        return (from_protobuf.logs if delivery.logs else from_protobuf.traces)(data)
    check_parts(data.count(b"{") + data.count(b"["))
    return (from_json.logs if delivery.logs else from_json.traces)(payloads.parse(data or b"{}"))


@lru_cache(1)
def _committer(settings: Settings) -> Committer:
    collect_garbage_rarely()
    return Committer(open_store(settings))


@lru_cache(16)
def _reader(mapped: tuple[tuple[str, str], ...]) -> Reader:
    return Reader(dict(mapped), {})


def _trace(caller: Caller, piece: Piece, draft: Draft) -> None:
    Observer(draft, caller, time.time_ns).trace(piece.spans)


def _review(caller: Caller, trace_id: str, review: Review, draft: Draft) -> None:
    if caller.role == "agent":
        raise BrainLoopError("ERR_FORBIDDEN", _NOT_FROM_AGENTS)
    Observer(draft, caller, time.time_ns).review(trace_id, review)


def _groups(pieces: list[Piece]) -> Iterator[list[Piece]]:
    group: list[Piece] = []
    size = 0
    for piece in pieces:
        group.append(piece)
        size += piece.size + _TRACE_BYTES
        if size >= _COMMIT_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _inflated(body: bytes, coding: str) -> bytes:
    most = limits.BODY_BYTES
    try:
        if coding == "gzip":
            data = gzip.GzipFile(fileobj=BytesIO(body)).read(most + 1)
        else:
            inflater = zlib.decompressobj()
            data = inflater.decompress(body, most + 1)
            if len(data) <= most and not inflater.eof:
                raise EOFError("it is cut short")
    except (OSError, EOFError, zlib.error) as error:
        raise BrainLoopError("ERR_INVALID", f"The body is not valid {coding}: {error}.") from None
    if len(data) > most:
        raise BrainLoopError("ERR_TOO_LARGE", f"A request inflates to {most:,} bytes at most.")
    return data
