"""A gap in the heartbeat is downtime, and time that no server watched is unknown."""

from contextlib import closing
from functools import partial
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pytest
from pytest import approx  # noqa: PT013

import brainloop
from brainloop.domain.commands import Intent, Run
from brainloop.domain.spans import Span
from brainloop.domain.times import typed_time
from brainloop.domain.values import from_ns, to_ns
from brainloop.server import heartbeat
from brainloop.server.heartbeat import beat, latest_beats
from brainloop.server.service import Service
from brainloop.store.settings import settings_from
from tests.support import Clock, Server, eventually, log_of

SLA = "name: n\nobjectives: [{kpi: downtime, at_most_minutes: 3}]"


def test_gaps_count_once_and_a_stop_only_where_agents_have_keys(either_store, folder, clock):
    with (
        brainloop.open(folder, clock=clock) as served,
        brainloop.open(folder, clock=clock, project="looked-at") as looked_at,
        closing(Service(settings_from(folder), clock)) as server,
    ):
        served.create_key("support", "agent")
        looked_at.create_key("ana", "viewer")
        for seconds, last in ((1000, False), (5, False), (200, False), (1, True), (60, False)):
            clock.advance(seconds)
            beat(server, last)
        served.outage(from_ns(clock.ns - 30 * 10**9), from_ns(clock.ns))

        assert [it.kpis(only=["downtime_s"])["downtime_s"] for it in (served, looked_at)] == [
            260,
            200,
        ]
        report = served.sla_budgets(text=SLA)
        assert (report.met, report.coverage.intents) == (False, 0)
        assert [it.cause for it in report.outages[:2]] == [
            "The server's heartbeat stopped.",
            "The server was stopped.",
        ]


def test_a_real_server_beats_and_records_the_gap_before_it_started(folder):
    with closing(Service(settings_from(folder))) as beside:
        beats = partial(beside.committer.read, latest_beats)
        with Server(folder) as server:
            server.key("ana", "viewer")
            first = beats()
            eventually(lambda: beats() != first)
        assert beats().stopped
        beside.clock = Clock(first.last_ns - 3600 * 10**9)
        beat(beside)  # the last before a crash
        with Server(folder) as server, server.client("ana", "viewer") as viewer:
            assert viewer.kpis(only=["downtime_s"])["downtime_s"] == approx(3600, abs=300)
            assert viewer.sla_budgets(text=SLA).met is False


def test_a_report_counts_the_time_since_the_last_server_died(folder, clock):
    with (
        brainloop.open(folder, clock=clock) as client,
        closing(Service(settings_from(folder), clock)) as server,
    ):
        client.create_key("bot", "agent")
        client.open_intent("Work", agent="bot")
        beat(server)
        for minutes in (10, 20):
            clock.advance(600)
            report = client.sla_report(text=SLA, month="2026-09")
            assert (report.objectives[0].value, report.met) == (minutes, False)
        clock.advance(60)
        beat(server)
        assert client.sla_report(text=SLA, month="2026-09").objectives[0].value == 21


# One minute of the month counts, 14:14 to 14:15 on 21 September. The clock starts 40 s before it.
MINUTE = """name: n
service_hours: {days: mon, from: "14:14", to: "14:15"}
maintenance:
  - {from: 2026-09-01 00:00, to: 2026-09-21 00:00}
  - {from: 2026-09-22 00:00, to: 2026-10-01 00:00}
objectives: [{kpi: downtime, at_most_minutes: 0.25}]"""


@pytest.mark.parametrize(
    ("work", "served_s", "down_s", "outcome", "shown", "unwatched_s", "kpi"),
    [
        ("governed", 100, 0, "Met", "0 min", 0, 0),
        ("governed", 100, 12, "Met", "12 s", 0, 12),
        ("governed", 80, 0, "Met", "0 min", 15, None),
        ("governed", 80, 6, "Not enough evidence", "≥ 6 s", 15, 6),
        ("governed", 60, 0, "Not enough evidence", "0 min", 35, None),
        ("governed", 0, 0, "No data", "–", 60, None),
        ("imported", 100, 0, "No data", "–", 60, None),
        ("imported", 0, 6, "Not enough evidence", "≥ 6 s", 54, 6),
        ("imported", 0, 18, "Missed", "≥ 18 s", 42, 18),
    ],
)
def test_downtime_is_met_only_if_the_unwatched_time_could_not_have_missed_it(
    engine, clock, monkeypatch, work, served_s, down_s, outcome, shown, unwatched_s, kpi
):
    project, start_ns = f"{work}-{served_s}-{down_s}", clock.ns
    monkeypatch.setattr(heartbeat, "_RECORD_EVERY_NS", 30 * 10**9)
    with (
        brainloop.open(engine, project=project, clock=clock) as client,
        closing(Service(settings_from(engine), clock)) as server,
    ):
        server.committer.store.recorder.set_mark("heartbeat", "")
        monkeypatch.setattr(server.committer.store, "projects", lambda: [project])
        if work == "governed":
            client.open_intent("Work", agent="bot")
        else:
            run = Span(id="s", kind="run", start_ns=start_ns + 50 * 10**9, end_ns=start_ns + 10**11)
            client.send(None, Run(intent=Intent(id="i", goal="Work", agent="bot"), spans=(run,)))
        for second in range(0, served_s + 1, 5) if served_s else ():
            clock.ns = start_ns + second * 10**9
            beat(server, last=second == served_s)
        clock.ns = start_ns + 200 * 10**9
        if down_s:
            client.outage(*(from_ns(start_ns + (40 + it) * 10**9) for it in (0, down_s)))

        assert client.kpis(until=from_ns(start_ns + 100 * 10**9))["downtime_s"] == kpi
        for make in (client.sla_budgets, client.sla_report):
            report = make(text=MINUTE, month="2026-09")
            [it] = report.objectives
            assert (it.outcome, it.shown, it.unwatched_s) == (outcome, shown, unwatched_s)
        beat(server), clock.advance(1), beat(server)
        again = client.sla_report(text=MINUTE, month="2026-09", checkpoint=report.checkpoint.text)
        assert again == report


NOVEMBER = """name: n
timezone: Europe/Berlin
service_hours: {days: mon-sun, from: "06:00", to: "22:00"}
maintenance: [{from: 18 Nov 2026 12:00, to: 18 Nov 2026 13:00}]
objectives: [{kpi: downtime, at_most_minutes: 3}]"""
RESTARTS = {"2026-11-05 10:00": 20, "2026-11-18 12:00": 1800, "2026-11-25 23:00": 600}


def at(text):
    return to_ns(typed_time(text, ZoneInfo("Europe/Berlin")))


def serve(server, clock, until):
    """As if it beat once a second. Only the last beat of each half day is really made."""
    beat(server)
    while clock.ns < at(until):
        clock.ns = min(at(until), clock.ns + 12 * 3600 * 10**9)
        with patch.object(heartbeat, "GAP_NS", 2**62):
            beat(server)


@pytest.mark.parametrize(("imported", "outcome"), [(False, "Met"), (True, "Not enough evidence")])
def test_a_month_with_restarts_is_met_unless_its_agent_worked_outside_the_loop(
    folder, imported, outcome
):
    clock = Clock(at("2026-10-30 09:00"))
    with (
        brainloop.open(folder, clock=clock) as client,
        closing(Service(settings_from(folder), clock)) as server,
    ):
        client.create_key("bot", "agent")
        serve(server, clock, "2026-11-02 09:00")  # the month began on a Sunday
        run = Span(id="s", kind="run", start_ns=at("2026-11-01 09:00"), end_ns=clock.ns)
        agent = "bot" if imported else "another"
        client.send(None, Run(intent=Intent(id="i", goal="Work", agent=agent), spans=(run,)))
        client.open_intent("Work", agent="bot")
        for moment, down_s in RESTARTS.items():
            serve(server, clock, moment)
            beat(server, last=True)
            clock.advance(down_s)
        serve(server, clock, "2026-12-01 09:00")

        report = client.sla_report(text=NOVEMBER)
        [it] = report.objectives
        assert (it.outcome, it.value) == (outcome, approx(20 / 60))
        assert it.unwatched_s == (16 * 3600 if imported else 0)
        kpis = client.kpis(since=from_ns(at("2026-11-01")), only=["downtime_s"])
        assert (kpis["downtime_s"], kpis["watched_share"]) == (2420, 1)
        assert sum(b"heartbeat.kept" in it for it in log_of(folder)) <= 32 + len(RESTARTS)

        serve(server, clock, "2026-12-03 09:00")
        assert client.sla_report(text=NOVEMBER, checkpoint=report.checkpoint.text) == report
        assert client.sla_budgets(text=NOVEMBER).objectives[0].previous.outcome == outcome


def test_nodes_whose_clocks_differ_leave_no_gap(folder, clock):
    with (
        brainloop.open(folder, clock=clock) as client,
        closing(Service(settings_from(folder), clock)) as node,
        closing(Service(settings_from(folder), lambda: clock.ns - 40 * 10**9)) as slow_node,
    ):
        client.open_intent("Work", agent="bot")
        for _ in range(5):
            beat(node), beat(slow_node), clock.advance(1)
        assert client.kpis(only=["downtime_s"])["downtime_s"] == 0


def test_no_downtime_is_zero_only_where_all_the_time_was_watched(folder):
    clock = Clock(at("2026-11-01 12:00"))
    with (
        brainloop.open(folder, clock=clock) as client,
        closing(Service(settings_from(folder), clock)) as server,
    ):
        for until in ("2026-11-02 09:00", "2026-11-02 10:00"):
            client.open_intent("Work", agent="bot")
            serve(server, clock, until)

        def figures(**query):
            found = client.kpis(only=["downtime_s"], tz="Europe/Berlin", **query)
            rows = found if "by" in query else [found]
            return [(it["downtime_s"], it["watched_share"]) for it in rows]

        assert figures() == [(0, 1)]
        assert figures(since=from_ns(at("2026-11-01")), by="day") == [(None, 0.5), (0, 1)]
