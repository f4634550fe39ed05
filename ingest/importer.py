"""Reads transcripts and traces, and sends them on in batches. A bad record stops no other."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec import Raw, Struct

from brainloop.domain import limits
from brainloop.domain.commands import Run
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.observed import LABELS, TAG
from brainloop.domain.payloads import encode
from brainloop.domain.requests import Item
from brainloop.domain.spans import Spans
from brainloop.domain.values import Json, Object, from_ns
from brainloop.domain.views import Reply
from brainloop.ingest.admit import admit
from brainloop.ingest.fields import at
from brainloop.ingest.gathering import whole_runs
from brainloop.ingest.otlp import from_json, from_protobuf
from brainloop.ingest.otlp.batching import Reader
from brainloop.ingest.otlp.export import Export
from brainloop.ingest.records import Record, records_in
from brainloop.ingest.runs import run_from
from brainloop.ingest.transcripts import Options, Transcript, is_run, transcript_of

Send = Callable[[Sequence[Item]], list[Reply]]

_BATCH_BYTES = limits.MIB // 2  # agents wait while a batch holds the write lock
_PROBLEMS_LISTED = 1000
_PREVIEWS = 5
_KEYS_SHOWN = 30
_ID_HINT = (
    " What is recorded cannot change. If these are different runs, tell them apart with"
    " --id-prefix or --map id=PATH."
)
# Claude Code writes these between the messages of a session.
_BOOKKEEPING = ("summary", "system", "progress", "file-history-snapshot", "queue-operation")


class BadRecord(Struct):
    file: str
    position: str
    problem: str


class ImportReport(Struct, kw_only=True):
    imported: int = 0
    duplicates: int = 0
    rejected: int = 0
    dry_run: bool = False
    found: Counter[str]  # what the usable records hold
    problems: list[BadRecord] = []
    preview: list[Object] = []
    keys: list[str] = []  # in a dry run, of the first record that has no id or no time


class Importer:
    """Without `send` it is a dry run, which reads and checks, and cannot know of duplicates."""

    def __init__(self, options: Options, send: Send | None) -> None:
        self._options, self._send = options, send
        self._report = ImportReport(dry_run=send is None, found=Counter())
        self._batch: list[tuple[Path, str, Item]] = []
        self._batch_bytes = 0
        self._traces: dict[str, bool] = {}  # whether each has brought something new
        self._actions: set[str] = set()  # of traces, whose spans a file can repeat
        given = {TAG + name: value for name, value in options.tags.items()}
        given |= {"agent": options.agent} if options.agent else {}
        self._reader = Reader(options.fields.mapped, given, options.hand_off_tools, "imported")

    def run(self, files: list[Path], progress: Callable[[int], object]) -> ImportReport:
        self._check_mapping(files)
        done_bytes = 0
        for file in files:
            for transcript in whole_runs(self._transcripts(file, progress, done_bytes)):
                self._add(file, transcript)
            done_bytes += file.stat().st_size
        self._flush()
        new = sum(self._traces.values())
        self._report.imported += new
        self._report.duplicates += len(self._traces) - new
        return self._report

    def _records(self, file: Path) -> Iterator[Record]:
        return records_in(file, lambda value: is_run(value, self._options.fields))

    def _transcripts(
        self, file: Path, progress: Callable[[int], object], done_bytes: int
    ) -> Iterator[Transcript]:
        name = _shown(file.name)
        for record in self._records(file):
            if _is_otlp(record.value):
                self._add_otlp(file, record)
            else:
                transcript = transcript_of(record, name, self._options)
                if self._send is None and not self._report.keys:
                    self._report.keys = self._keys_to_map(record.value, transcript)
                has_messages = transcript.part or transcript.messages
                if has_messages or at(record.value, "type") not in _BOOKKEEPING:
                    yield transcript
            progress(done_bytes + record.read_bytes)

    def _keys_to_map(self, record: Json, read: Transcript) -> list[str]:
        if not isinstance(record, dict) or read.problem:
            return []
        named = read.key or "id" in self._options.fields.of(record).values
        timed = read.start_ns or any(message.time_ns for message in read.messages)
        return [] if named and timed else list(islice(record, _KEYS_SHOWN))

    def _check_mapping(self, files: list[Path]) -> None:
        """Before anything is recorded, since a run keeps the labels it first came with."""
        unseen, example = dict(self._options.fields.mapped), None
        records = (record for file in files for record in self._records(file))
        while unseen and (record := next(records, None)):
            example = example or (record.value if isinstance(record.value, dict) else None)
            unseen = {field: it for field, it in unseen.items() if not _has(record.value, it)}
        if unseen and example:
            paths, keys = ", ".join(unseen.values()), ", ".join(islice(example, _KEYS_SHOWN))
            raise BrainLoopError("ERR_INVALID", f"No record has {paths}. The first has: {keys}.")

    def _add(self, file: Path, transcript: Transcript) -> None:
        try:
            run = run_from(transcript, self._options)
            body = encode(run)
            if self._send is None or len(body) > limits.COMMAND_BYTES:
                run = admit(body, Run)
        except BrainLoopError as error:
            self._reject(file, transcript.position, error.message)
            return
        self._count(run)
        self._queue(file, transcript.position, Item(type="run", body=Raw(body)))

    def _add_otlp(self, file: Path, record: Record) -> None:
        try:
            reading = self._reader.read(_export_in(record.value))
        except BrainLoopError as error:
            self._reject(file, record.position, error.message)
            return
        for problem in reading.problems:
            self._reject(file, record.position, problem)
        for spans in (piece.spans for piece in reading.pieces):
            self._count_trace(spans)
            item = Item(type="spans", intent_id=spans.id, body=Raw(encode(spans)))
            self._queue(file, record.position, item)
        for trace_id, review in reading.reviews:
            self._report.found["verdicts"] += 1
            item = Item(type="review", intent_id=trace_id, body=Raw(encode(review)))
            self._queue(file, record.position, item)

    def _queue(self, file: Path, position: str, item: Item) -> None:
        if (
            self._batch_bytes + len(item.body) > _BATCH_BYTES
            or len(self._batch) == limits.BATCH_COMMANDS
        ):
            self._flush()
        self._batch.append((file, position, item))
        self._batch_bytes += len(item.body)

    def _flush(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        items = [item for _, _, item in batch]
        replies = self._send(items) if self._send and items else [Reply()] * len(items)
        for (file, position, item), reply in zip(batch, replies, strict=True):
            if problem := reply.problem:
                hint = _ID_HINT * (problem.code == "ERR_ID_REUSED")
                self._reject(file, position, problem.detail + hint)
            elif trace_id := item.intent_id:
                self._traces[trace_id] = self._traces.get(trace_id) or not reply.duplicate
            else:
                self._report.duplicates += reply.duplicate
                self._report.imported += not reply.duplicate

    def _reject(self, file: Path, position: str, problem: str) -> None:
        self._report.rejected += 1
        if len(self._report.problems) < _PROBLEMS_LISTED:
            self._report.problems.append(BadRecord(_shown(str(file)), position, problem))

    def _count(self, run: Run) -> None:
        intent, actions = run.intent, sum(span.kind == "tool" for span in run.spans)
        start_ns = min((span.start_ns for span in run.spans if span.start_ns), default=None)
        self._report.found.update(actions=actions, verdicts=bool(run.verdict), untimed=not start_ns)
        if self._send is None and len(self._report.preview) < _PREVIEWS:
            failed = "failed" if run.spans[-1].failed else "completed"
            shown = ("id", "agent", "goal", "conversation", "subject", "tags")
            self._report.preview.append(
                {name: getattr(intent, name) for name in shown}
                | {
                    "state": "handed_off" if any(span.hand_off for span in run.spans) else failed,
                    "time": start_ns and from_ns(start_ns),
                    "actions": actions,
                    "verdict": run.verdict and run.verdict.verdict,
                }
            )

    def _count_trace(self, batch: Spans) -> None:
        actions = {f"{batch.id}{span.id}" for span in batch.spans if span.kind == "tool"}
        self._report.found["actions"] += len(actions - self._actions)
        self._actions |= actions
        shown = [it["id"] for it in self._report.preview]
        if self._send is None and len(shown) < _PREVIEWS and batch.id not in shown:
            labels = {name: batch.labels[name][-1] for name in LABELS if name in batch.labels}
            self._report.preview.append(
                {"id": batch.id, **labels, "subject": batch.subject or None}
            )


def _is_otlp(value: Json) -> bool:
    return isinstance(value, bytes) or from_json.request_in(value) is not None


def _export_in(value: Json) -> Export:
    if isinstance(value, bytes):
        return from_protobuf.traces(value)
    request = from_json.request_in(value)
    traces, logs = from_json.traces(request), from_json.logs(request)
    return Export(traces.spans, logs.logs, traces.problems + logs.problems)


def _has(value: Json, path: str) -> bool:
    """In a trace, a path is the name of an attribute."""
    if _is_otlp(value):
        return path.encode() in (value if isinstance(value, bytes) else encode(value))
    return at(value, path) is not None


def _shown(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
