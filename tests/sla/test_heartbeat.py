"""The time for which no server ran is downtime."""

from contextlib import closing

from pytest import approx  # noqa: PT013

import brainloop
from brainloop.domain.values import from_ns
from brainloop.server.heartbeat import beat
from brainloop.server.service import Service
from brainloop.store.settings import settings_from
from tests.support import Server, eventually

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
        last_beat = lambda: beside.committer.store.recorder.mark("heartbeat")  # noqa: E731
        with Server(folder) as server:
            server.key("ana", "viewer")
            first = last_beat()
            eventually(lambda: last_beat() != first)
        assert last_beat().endswith("stopped")
        crashed_ns = int(first) - 3600 * 10**9
        beside.committer.store.recorder.set_mark("heartbeat", str(crashed_ns))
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
