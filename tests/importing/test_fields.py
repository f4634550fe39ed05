from zoneinfo import ZoneInfo

import pytest

from brainloop.domain.errors import BrainLoopError
from tests.importing.logs import NOON, NOON_NS, agent, chat, seconds, user


def test_a_users_own_names_are_mapped(read):
    record = {"Ticket": 7.0, "log": {"turns": [user(), agent()]}, "qa": [{"ok": "Yes"}], "at": NOON}
    mapped = {
        "id": "ticket",
        "messages": "log.turns",
        "verdict": "qa.0.ok",
        "time": "at",
        "subject": "customer.id",
        "conversation": "case",
        "tag.shop": "shop",
    }
    run = read(record | {"customer.id": "c9", "case": "a/b", "shop": 3}, mapped=mapped).run

    intent = run.intent
    assert (intent.id, intent.subject, intent.conversation) == ("7", "c9", "a%2Fb")
    assert (intent.tags, run.verdict.verdict) == ({"shop": "3"}, "right")
    assert run.spans[-1].start_ns == NOON_NS


def test_a_mapped_time_is_read_from_each_message_too(read):
    run = read(user(ts=NOON), agent(ts="2026-03-14T12:00:04Z"), mapped={"time": "ts"}).run

    assert run.spans[1].end_ns - run.spans[1].asked_ns == 4 * 10**9


def test_an_empty_path_ignores_a_field(read):
    assert read(chat(user(time="3.2 s"), agent()), mapped={"time": ""}).run.spans[0].end_ns is None
    assert read(chat(time=12.5), mapped={"time": ""}).run.intent.requested_at is None


@pytest.mark.parametrize(
    ("mapped", "cause"),
    [({"verdcit": "qa"}, "verdict"), ({"verdict": "qa"}, "No record has qa. The first has: mess")],
)
def test_a_misspelt_mapping_stops_the_import(read, mapped, cause):
    with pytest.raises(BrainLoopError, match=cause):
        read(chat(), mapped=mapped)


@pytest.mark.parametrize(
    ("value", "verdict"), [(True, "right"), (" PASS ", "right"), (0, "wrong"), ("n/a", None)]
)
def test_verdicts_are_read_as_people_write_them(read, value, verdict):
    given = read(chat(verdict=value)).run.verdict

    assert (given and given.verdict) == verdict


@pytest.mark.parametrize(
    "time",
    [
        *(NOON_NS // 10**digits for digits in (0, 3, 6, 9)),
        NOON_NS / 1e9,
        "2026-03-14T20:00:00+08:00",
        "2026/03/14 12:00",
        "14.03.2026 12:00",
        "Sat, 14 Mar 2026 20:00:00 GMT+8",
        "Sat Mar 14 2026 07:00:00 GMT-0500 (Central Daylight Time)",
        "2026-03-14 17:30 UTC +05:30",
    ],
)
def test_times_are_read_as_programs_write_them(read, time):
    assert read(chat(created_at=time)).run.spans[-1].start_ns == NOON_NS


def test_the_zone_applies_only_to_times_that_name_none(read):
    runs = read(chat(time="2026-03-14 20:00"), chat(time=NOON), zone=ZoneInfo("Asia/Shanghai")).runs

    assert [run.spans[-1].start_ns for run in runs] == [NOON_NS, NOON_NS]


@pytest.mark.parametrize(("order", "month"), [("dmy", 2), ("mdy", 1)])
def test_the_date_order_settles_an_ambiguous_date(read, order, month):
    assert read(chat(time="01/02/2026"), date_order=order).run.intent.requested_at.month == month


@pytest.mark.parametrize("given", [{"duration": 2.5}, {"duration": "2.5"}, {"latency_ms": 2500}])
def test_a_duration_is_in_seconds_unless_its_name_says_ms(read, given):
    assert seconds(read(chat(time=NOON, **given)).run) == 2.5
