"""What goes wrong over weeks, or in the middle of a start or a recovery."""

import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import brainloop
from brainloop.domain.commands import Intent, Run
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.spans import Span
from brainloop.domain.values import to_ns
from brainloop.server.service import Service
from brainloop.store.settings import settings_from
from brainloop.store.sqlite import SqliteRecorder
from tests.support import SCALE, SUPPORT_POLICY, eventually, figures, looked_up, refund


def observed(client, name, at):
    root = Span("run", "run", start_ns=to_ns(at), end_ns=to_ns(at) + 1)
    client.send(None, Run(intent=Intent(id=name, goal="Work", agent="a"), spans=(root,)))


def ask(folder, *queries):
    with closing(Service(settings_from(folder))) as service:
        return service.clickhouse.query(queries, {}, fresh=True).tables


def test_small_inserts_and_a_backfill_of_decades_leave_few_parts_and_no_system_log(client, folder):
    start, inserts = datetime(2001, 1, 1, tzinfo=UTC), 20 * min(SCALE, 20)
    for month in range(300):  # ClickHouse refuses an insert that spans over 100 partitions
        observed(client, f"old-{month}", start + timedelta(days=31 * month))
    for n in range(inserts):
        observed(client, f"new-{n}", start)
        assert client.kpis(only=["intents"])["intents"] == 301 + n
    parts = """SELECT table, count() AS parts, uniqExact(partition) AS partitions FROM system.parts
               WHERE active GROUP BY table"""
    logs = "SELECT name FROM system.tables WHERE database = 'system' AND engine LIKE '%MergeTree'"
    assert {it["partitions"] for it in ask(folder, parts)[0]} == {1}
    eventually(lambda: all(it["parts"] < 15 for it in ask(folder, parts)[0]))
    assert ask(folder, logs) == [[]]

    spring = datetime(2026, 3, 8, 8, tzinfo=UTC)  # midnight in Los Angeles, before a short day
    for hour in range(25):
        observed(client, f"spring-{hour}", spring + timedelta(hours=hour))
    days = client.kpis(by="day", tz="America/Los_Angeles", since=spring, only=["intents"])
    assert [it["intents"] for it in days][:2] == [23, 2]


def test_timers_that_fell_due_fire_although_the_store_fails_during_recovery(
    folder, clock, monkeypatch
):
    with brainloop.open(folder, clock=clock) as client:
        client.apply_policy(SUPPORT_POLICY)
        looked_up(client, "i1")
        client.propose("i1", refund(50))
    clock.advance(86_400)
    failures = []

    def fail(_):
        failures.append(1)
        raise BrainLoopError("ERR_UNAVAILABLE", "The database is restarting.")

    with monkeypatch.context() as patch:
        patch.setattr(SqliteRecorder, "exclusive", fail)
        client = brainloop.open(folder, clock=clock)
        eventually(lambda: len(failures) > 2)
        assert client.intent("i1").state == "waiting_external"
    with client:
        eventually(lambda: client.intent("i1").state == "waiting_human")
        assert [it.id for it in client.intents(waiting=True)] == ["i1"]


_KILLED_WHILE_MAKING_TABLES = """
import os, signal, sys
import clickhouse_connect
from brainloop.projections import tables

client = clickhouse_connect.get_client(interface="chdb", path=sys.argv[1])
command, left = client.command, [2]

def mortal(statement, **options):
    command(statement, **options)
    left[0] -= 1
    left[0] or os.kill(os.getpid(), signal.SIGKILL)

client.command = mortal
tables.create_tables(client)
"""


def test_a_start_finishes_the_tables_that_a_killed_one_was_making(folder):
    with brainloop.open(folder) as client:
        client.open_intent("Work", agent="a")
        before = figures(client.kpis())
    killed = [sys.executable, "-c", _KILLED_WHILE_MAKING_TABLES, folder / "clickhouse" / "data"]
    assert subprocess.run(killed).returncode == -9
    with brainloop.open(folder) as client:
        assert figures(client.kpis()) == before


_KILLED_WHILE_MAKING_THE_STORE = """
import os, signal, sqlite3, sys
import brainloop

connect = sqlite3.connect

def mortal(*arguments, **options):
    connection = connect(*arguments, **options)
    kill = lambda sql: "TABLE leases" in sql and os.kill(os.getpid(), signal.SIGKILL)
    connection.set_trace_callback(kill)
    return connection

sqlite3.connect = mortal
brainloop.open(sys.argv[1])
"""


def test_a_start_finishes_the_store_that_a_killed_one_was_making(folder):
    killed = [sys.executable, "-c", _KILLED_WHILE_MAKING_THE_STORE, folder]
    assert subprocess.run(killed).returncode == -9
    with brainloop.open(folder) as client:
        assert client.open_intent("Work", agent="a").version == 1
