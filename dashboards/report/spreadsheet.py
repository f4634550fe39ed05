"""CSV in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Iterator

from brainloop.domain.sla_views import Day, SlaReport, Standing

_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # and their wide forms


def to_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """With a byte-order mark, without which Excel does not read it as UTF-8."""
    out = io.StringIO()
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_cell, row) for row in rows)
    return out.getvalue().encode("utf-8-sig")


def report_rows(report: SlaReport) -> Iterator[Iterable[object]]:
    """One table: each objective for the month, for the month before, and for each day."""
    yield (
        *("sla", "customer", "kpi", "objective", "label", "limit", "span", "period"),
        *("value", "good", "total", "unwatched_s", "outcome", "timezone", "as_of", "checkpoint"),
    )
    signed = report.checkpoint and report.checkpoint.text
    for it in report.objectives:
        what = report.name, report.customer, it.kpi, it.promise, it.label, it.limit
        when = report.timezone, report.as_of.isoformat()
        for span, period, of in (
            ("month", report.month, it),
            ("month_without_exclusions", report.month, it.without_exclusions),
            ("previous_month", report.previous_month, it.previous),
        ):
            basis = signed if of is it else None
            yield *what, span, period, *_numbers(of), of.outcome, *when, basis
        for day in it.days:
            yield *what, "day", str(day.day), *_numbers(day), None, *when, None


def _numbers(of: Standing | Day) -> tuple[float | None, ...]:
    return of.value, of.good, of.total, of.unwatched_s


def _cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = str(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA) or text[:1] in ("\t", "\r") else text
