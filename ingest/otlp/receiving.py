"""One OTLP request, from its body to the disk. A server does this in a process of its own."""

import gc
import gzip
import resource
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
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
from brainloop.ingest.otlp.export import Export
from brainloop.store.committer import Committer
from brainloop.store.draft import Draft
from brainloop.store.opening import open_store
from brainloop.store.settings import Settings

_COMMIT_BYTES = limits.MIB // 8  # a ruling waits for one such commit at most
_TRACE_BYTES = 2000  # what a trace costs beside its spans
_MOST_OBJECTS = limits.BODY_BYTES // 16  # in JSON, real spans spend over 20 bytes on each
_NOT_FROM_AGENTS = "An agent's key cannot give a verdict: send evaluations with an approver's key."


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
    try:
        reading = _reader(delivery.mapped).read(_export_in(delivery))
    except MemoryError:
        message = f"Reading it needs over {limits.HEAVY_BYTES:,} bytes: send fewer spans."
        raise BrainLoopError("ERR_TOO_LARGE", message) from None
    rejected, problems = len(reading.problems), reading.problems + reading.unused
    for group in _groups(reading.pieces):
        results = committer.write_all([partial(_trace, caller, piece) for piece in group])
        for piece, problem in zip(group, map(_problem, results), strict=True):
            if problem:
                rejected += len(piece.spans.spans)
                problems.append(problem)
        time.sleep(0)  # a ruling that waits for the write lock gets it before the next group
    for start in range(0, len(reading.reviews), 50):
        jobs = [partial(_review, caller, *it) for it in reading.reviews[start : start + 50]]
        refused = list(filter(None, map(_problem, committer.write_all(jobs))))
        rejected += len(refused) if delivery.logs else 0
        problems += refused
    return Receipt(rejected, " ".join(list(dict.fromkeys(problems))[:5]))


def _export_in(delivery: Delivery) -> Export:
    data = delivery.body
    if delivery.coding != "identity":
        data = _inflated(data, delivery.coding)
    if not delivery.is_json:
        return (from_protobuf.logs if delivery.logs else from_protobuf.traces)(data)
    if data.count(b"{") + data.count(b"[") > _MOST_OBJECTS:
        message = f"A request holds {_MOST_OBJECTS:,} objects at most: send fewer spans."
        raise BrainLoopError("ERR_TOO_LARGE", message)
    return (from_json.logs if delivery.logs else from_json.traces)(payloads.parse(data or b"{}"))


@lru_cache(1)
def _committer(settings: Settings) -> Committer:
    with suppress(ValueError):  # the host may allow less
        resource.setrlimit(resource.RLIMIT_DATA, (limits.HEAVY_BYTES, resource.RLIM_INFINITY))
    gc.freeze()  # or each full collection would walk all that was imported
    gc.set_threshold(20_000)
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


def _problem(result: BrainLoopError | None) -> str | None:
    if result and result.code == "ERR_UNAVAILABLE":
        raise result
    return result.message if result else None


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
