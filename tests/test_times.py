"""The one reader of dates, as SLA files and the command line use it."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from brainloop import BrainLoopError
from brainloop.domain.times import parse_time, typed_month, typed_time

BERLIN = ZoneInfo("Europe/Berlin")


@pytest.mark.parametrize(
    "text",
    [
        *("2026-11-18", "2026/11/18", "2026.11.18 0:00", "20261118", "2026年11月18日"),
        *("18 Nov 2026", "18-Nov-26", "november 18th, 2026 12 am", "18.11.2026", "11/18/26"),
        *("2026-11-17 24:00", "17 Nov 2026 11:00 pm utc", "2026-11-17t23:00z", "1794956400"),
        *("18\N{NO-BREAK SPACE}Nov 2026 07\uff1a00 GMT+8", " Wed, 18 Nov 2026 00:00:00 +0100 "),
    ],
)
def test_a_clear_spelling_gives_the_same_time_whether_typed_or_imported(text):
    expected = datetime(2026, 11, 17, 23, tzinfo=UTC)
    assert typed_time(text, BERLIN) == parse_time(text, BERLIN) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("11/12/2026", "day and month could be either way round; write it as"),
        ("26-11-18 12:00", "the year could be first or last"),
        ("18 Nov", "it lacks the year"),
        ("31 Nov 2026", "range"),
        ("18 Nov 2026 12:00 CST", "CST names more than one zone"),
        ("25 Oct 2026 02:30", "the clocks change then in Europe/Berlin"),
        ("next week", "it is not a date"),
        pytest.param("1 " * 100_000, "too long", id="long"),
    ],
)
def test_an_unclear_one_is_refused_with_its_cause(text, cause):
    with pytest.raises(BrainLoopError, match=cause):
        typed_time(text, BERLIN)


def test_a_day_whose_midnight_is_skipped_still_has_a_start():
    assert typed_time("2026-09-06", ZoneInfo("America/Santiago")).hour == 4


def test_a_month_is_a_year_and_a_month_and_no_more():
    for text in ("2026-11", "2026/11", "2026.11", "11/2026", "Nov. 2026", "2026年11月"):
        assert typed_month(text) == date(2026, 11, 1), text
    for text in ("2026", "Nov", "Nov 26", "2026-13", "2026-11-01", "2026-11-18", ""):
        assert typed_month(text) is None, text
