"""Reads transcripts, and sends them on in batches. A bad record never stops the good ones."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path

from msgspec import Raw, Struct

from brainloop.domain import limits
from brainloop.domain.commands import Run
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.payloads import encode
from brainloop.domain.requests import Item
from brainloop.domain.values import Object, from_ns
from brainloop.domain.views import Reply
from brainloop.ingest.admit import admit
from brainloop.ingest.fields import at
from brainloop.ingest.gathering import whole_runs
from brainloop.ingest.records import Record, records_in
from brainloop.ingest.runs import run_from
from brainloop.ingest.transcripts import Options, Transcript, is_run, transcript_of

Send = Callable[[Sequence[Item]], list[Reply]]

_BATCH_BYTES = limits.MIB // 2  # agents wait while a batch holds the write lock
_PROBLEMS_LISTED = 1000
_PREVIEWS = 5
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


class Importer:
    """Without `send` it is a dry run, which reads and checks, and cannot know of duplicates."""

    def __init__(self, options: Options, send: Send | None) -> None:
        self._options, self._send = options, send
        self._report = ImportReport(dry_run=send is None, found=Counter())
        self._batch: list[tuple[Path, str, Item]] = []
        self._batch_bytes = 0

    def run(self, files: list[Path], progress: Callable[[int], object]) -> ImportReport:
        self._check_mapping(files)
        done_bytes = 0
        for file in files:
            for transcript in whole_runs(self._transcripts(file, progress, done_bytes)):
                self._add(file, transcript)
            done_bytes += file.stat().st_size
        self._flush()
        return self._report

    def _records(self, file: Path) -> Iterator[Record]:
        return records_in(file, lambda value: is_run(value, self._options.fields))

    def _transcripts(
        self, file: Path, progress: Callable[[int], object], done_bytes: int
    ) -> Iterator[Transcript]:
        name = _shown(file.name)
        for record in self._records(file):
            transcript = transcript_of(record, name, self._options)
            has_messages = transcript.part or transcript.messages
            if has_messages or at(record.value, "type") not in _BOOKKEEPING:
                yield transcript
            progress(done_bytes + record.read_bytes)

    def _check_mapping(self, files: list[Path]) -> None:
        """Before anything is recorded, since a run keeps the labels it first came with."""
        unseen, example = dict(self._options.fields.mapped), None
        records = (record for file in files for record in self._records(file))
        while unseen and (record := next(records, None)):
            example = example or (record.value if isinstance(record.value, dict) else None)
            unseen = {field: it for field, it in unseen.items() if at(record.value, it) is None}
        if unseen and example:
            paths, keys = ", ".join(unseen.values()), ", ".join(islice(example, 30))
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
        if (
            self._batch_bytes + len(body) > _BATCH_BYTES
            or len(self._batch) == limits.BATCH_COMMANDS
        ):
            self._flush()
        self._batch.append((file, transcript.position, Item(type="run", body=Raw(body))))
        self._batch_bytes += len(body)

    def _flush(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, [], 0
        if self._send is None or not batch:
            self._report.imported += len(batch)
            return
        replies = self._send([item for _, _, item in batch])
        for (file, position, _), reply in zip(batch, replies, strict=True):
            if problem := reply.problem:
                self._reject(
                    file, position, problem.detail + _ID_HINT * (problem.code == "ERR_ID_REUSED")
                )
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
        self._report.found.update(actions=actions, verdicts=bool(run.verdict), times=bool(start_ns))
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


def _shown(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
