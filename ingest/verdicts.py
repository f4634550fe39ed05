"""A reviewer's table as verdicts. A row that cannot be used is named, and stops no other."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
from msgspec import Struct

from brainloop.domain.commands import Source
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.reviews import RowOutcome, VerdictRow
from brainloop.domain.times import DateOrder, parse_time
from brainloop.domain.values import Json
from brainloop.ingest.admit import invalid
from brainloop.ingest.fields import verdict_from
from brainloop.ingest.tables import Columns, Row, rows_in

Send = Callable[[Sequence[VerdictRow]], list[RowOutcome]]

COLUMNS = {
    "id": "intent_id intent trace_id run_id id",
    "verdict": "verdict correct passed judgement judgment review label result outcome",
    "reason": "reason comment comments note notes explanation remarks",
    "reviewer": "reviewer reviewed_by",
    "time": "reviewed_at reviewed_on review_date date time timestamp",
    "action": "action_id",
    "source": "verdict_source",
    "basis": "basis",
}
_HINT = "Name others with --map id=COLUMN or --map verdict=COLUMN, and a tag to match with --match."
_LISTED = 1000
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")


class Listed(Struct):
    position: str
    problem: str


class VerdictReport(Struct, kw_only=True):
    recorded: int = 0
    duplicates: int = 0  # the intent has this verdict from a table already
    kept: int = 0  # until their intent arrives
    superseded: int = 0  # by a later row about the same thing
    blank: int = 0  # not reviewed
    rejected: int = 0
    problems: list[Listed] = []
    waiting: list[Listed] = []


class VerdictTable:
    def __init__(
        self, match: str | None, mapped: dict[str, str], source: Source, date_order: DateOrder
    ) -> None:
        if unknown := mapped.keys() - COLUMNS.keys():
            message = f"Cannot map {min(unknown)!r}. The fields: {', '.join(COLUMNS)}."
            raise BrainLoopError("ERR_INVALID", message)
        usual = {field: row.split() for field, row in COLUMNS.items() if field not in mapped}
        if match and "id" in usual:
            numbered = [f"{match} {it}" for it in ("id", "no", "number")]
            usual["id"] = [match, f"tag {match}", *numbered]
        headings = {field: [heading] for field, heading in mapped.items()} | usual
        self._columns = Columns(headings, tuple(dict.fromkeys(("id", "verdict", *mapped))), _HINT)
        self._source, self._date_order = source, date_order
        self._report = VerdictReport()

    def record(self, file: Path, send: Send, encoding: str | None = None) -> VerdictReport:
        """Nothing is sent until all of the file has been read."""
        about: dict[tuple[str, str | None], list[tuple[Row, VerdictRow]]] = {}
        for row in rows_in(file, self._columns, encoding):
            try:
                if verdict := self._verdict_in(row):
                    about.setdefault((verdict.key, verdict.action_id), []).append((row, verdict))
                else:
                    self._report.blank += 1
            except BrainLoopError as error:
                self._reject(row, error.message)
        standing = [found for rows in about.values() if (found := self._latest(rows))]
        outcomes = send([verdict for _, verdict in standing])
        for (row, verdict), outcome in zip(standing, outcomes, strict=True):
            self._count(row, verdict, outcome)
        return self._report

    def _verdict_in(self, row: Row) -> VerdictRow | None:
        cells = row.cells
        if row.problem:
            raise BrainLoopError("ERR_INVALID", row.problem)
        if (verdict := verdict_from(cells.get("verdict"), "The verdict")) is None:
            return None
        if "id" not in cells:
            raise BrainLoopError("ERR_INVALID", "It has a verdict, and nothing to match it by.")
        reviewer = cells.get("reviewer") and f"({cells['reviewer']})"
        fields = {
            "key": _key(cells["id"]),
            "verdict": verdict,
            "action_id": cells.get("action") and _key(cells["action"]),
            "source": str(cells.get("source") or self._source).lower(),
            "basis": cells.get("basis") and str(cells["basis"]).lower(),
            "reason": " ".join(str(it) for it in (cells.get("reason"), reviewer) if it),
        }
        try:
            return msgspec.convert(fields, VerdictRow)
        except msgspec.ValidationError as error:
            raise invalid(VerdictRow, error) from None

    def _latest(self, rows: list[tuple[Row, VerdictRow]]) -> tuple[Row, VerdictRow] | None:
        """Of rows that disagree, the last by their dates. Without dates, the one furthest down."""
        if len({it.verdict for _, it in rows}) > 1 and all(it.cells.get("time") for it, _ in rows):
            try:
                rows = sorted(rows, key=lambda it: self._time_of(it[0]))
            except BrainLoopError as error:
                for row, verdict in rows:
                    self._reject(row, f"The rows about {verdict.key} disagree. {error.message}")
                return None
        self._report.superseded += len(rows) - 1
        return rows[-1]

    def _time_of(self, row: Row) -> datetime:
        given = row.cells["time"]
        if re.fullmatch(r"\d{5}(\.\d+)?", str(given)):  # as a spreadsheet counts days
            return datetime(1899, 12, 30, tzinfo=UTC) + timedelta(days=float(given))
        return parse_time(given, UTC, self._date_order)

    def _count(self, row: Row, verdict: VerdictRow, outcome: RowOutcome) -> None:
        report = self._report
        report.recorded += outcome.outcome == "recorded"
        report.duplicates += outcome.outcome == "duplicate"
        if outcome.outcome == "kept":
            report.kept += 1
            if len(report.waiting) < _LISTED:
                report.waiting.append(Listed(row.position, f"No intent has {verdict.key!r} yet."))
        elif outcome.problem:
            self._reject(row, outcome.problem)

    def _reject(self, row: Row, problem: str) -> None:
        self._report.rejected += 1
        if len(self._report.problems) < _LISTED:
            self._report.problems.append(Listed(row.position, problem))


def _key(cell: Json) -> str:
    """A spreadsheet turns an id of digits into a number, and keeps only 15 of them."""
    if (isinstance(cell, float) and abs(cell) >= 1e15) or _ROUNDED.fullmatch(str(cell)):
        message = f"The id {cell} was rounded by a spreadsheet: format its column as text."
        raise BrainLoopError("ERR_INVALID", message)
    if not isinstance(cell, str | int | float):
        raise BrainLoopError("ERR_INVALID", f"{str(cell)[:60]} is not an id: write it as text.")
    return re.sub(r'^(?:="(.*)"|\'([=+@\d-].*)|(\d+)\.0)$', r"\1\2\3", str(cell))
