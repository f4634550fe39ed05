"""Two months of work in Los Angeles, with a plain table of what was done beside the record."""

import random
from contextlib import closing
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pandas

import brainloop
from brainloop import StepDecision
from brainloop.domain.alerts import HEARTBEAT, HeartbeatKept
from brainloop.domain.loop import Stamp
from brainloop.domain.values import to_ns
from brainloop.server.service import Service
from brainloop.store.settings import settings_from
from tests.support import Clock, act

ZONE = ZoneInfo("America/Los_Angeles")
NASTY = "=cmd|' /C calc'!A0 <script>alert(1)</script> **门板** [a](b) {{ 7*7 }} </td>"
POLICY = """
name: line
actions:
  grade: {effect: read, check: output.ok, fallback_plan: {retry_times: 1}}
"""
# The night shift crosses both month ends, and the hour that 1 November has twice.
SLA = f"""
name: "{NASTY}"
customer: "@SUM(1+1) 示例汽车"
agent: line
timezone: America/Los_Angeles
service_hours: {{days: [mon, tue, wed, sat], from: "20:00", to: "06:00"}}
maintenance:
  - {{from: 2026-11-10 22:00, to: 2026-11-11 03:30, reason: "+{NASTY}"}}
  - {{from: 2026-11-11 02:00, to: 2026-11-11 12:00}}
  - {{from: 2026-11-30 23:00, to: 2026-12-01 01:00}}
objectives:
  - {{kpi: latency, within_s: 8, at_least: 60%}}
  - {{kpi: downtime, at_most_minutes: 3}}
  - {{kpi: review_pass_rate, at_least: 99.5%}}
  - {{kpi: action_false_success_rate, at_most: 30%}}
  - {{kpi: false_success_rate, at_most: 1%, min_verified: 300}}
  - {{kpi: recovery_rate, at_least: 50%}}
  - {{kpi: action_latency, action: grade, within_s: 3, at_least: 90%}}
  - {{kpi: pass_k, k: 2, at_least: 10%}}
"""
OUTAGES = [
    ("2026-11-01 06:40", "2026-11-01 09:30", "line"),  # in UTC, as all of these
    ("2026-11-01 09:00", "2026-11-01 09:45", None),
    ("2026-11-01 09:10", "2026-11-01 09:20", "line"),
    ("2026-11-11 05:50", "2026-11-11 06:10", "line"),  # into maintenance
    ("2026-11-17 13:55", "2026-11-17 15:00", None),  # past the end of the shift
    ("2026-11-18 05:00", "2026-11-18 06:00", "other"),
    ("2026-12-01 06:58", "2026-12-01 09:30", "line"),
]
WATCHED = [("2026-10-01", "2026-11-17 07:00"), ("2026-11-17 14:30", "2026-12-05")]
EDGES = [
    *("2026-11-01 06:59:59", "2026-11-01 07:00", "2026-11-01 08:30", "2026-11-01 09:30"),
    *("2026-11-01 13:59:59", "2026-11-01 14:00", "2026-11-11 05:59:59", "2026-11-11 06:00"),
    *("2026-12-01 06:59:59", "2026-12-01 07:59:59", "2026-12-01 08:00"),
]


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def keep_heartbeat(folder, clock, start_ns, end_ns, project="default"):
    """As a server would have recorded it, without a beat for each second."""
    kept, stamp = HeartbeatKept(start_ns=start_ns, end_ns=end_ns), Stamp(clock(), "(server)")
    with closing(Service(settings_from(folder), clock)) as it:
        it.committer.write(
            lambda draft: draft.append(draft.stream(project, HEARTBEAT), kept, stamp)
        )


class Seeded:
    def __init__(self, home):
        self.folder, self.sla = home / "data", home / "line.sla.yaml"
        self.sla.write_text(SLA)
        (home / "line.yaml").write_text(POLICY)
        self.clock, self._dice = Clock(to_ns(utc("2026-10-01"))), random.Random(7)
        self.client = brainloop.open(self.folder, actor="ana", clock=self.clock)
        self.client.apply_policy(home / "line.yaml")
        minutes = sorted(self._dice.sample(range(0, 45 * 24 * 60, 2), 260))
        starts = [utc("2026-10-20") + timedelta(minutes=it) for it in minutes]
        starts = sorted(starts + [utc(it) for it in EDGES])
        self.intents = pandas.DataFrame(self._work(n, at) for n, at in enumerate(starts))
        self.clock.ns = to_ns(utc("2026-12-05"))
        for start, end, agent in OUTAGES:
            self.client.outage(utc(start), utc(end), agent=agent, reason=NASTY)
        for start, end in WATCHED:
            keep_heartbeat(self.folder, self.clock, to_ns(utc(start)), to_ns(utc(end)))
        self.report = self.client.sla_report(file=self.sla, month="2026-11")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()

    def _work(self, n, start):
        client, dice, self.clock.ns = self.client, self._dice, to_ns(start)
        row = {"id": f"i{n}", "start": start, "task": str(dice.randrange(12))}
        row["agent"] = "other" if dice.random() < 0.1 else "line"
        row["critical"] = dice.random() < 0.5
        labels = {"agent": row["agent"], "critical": row["critical"], "tags": {"task": row["task"]}}
        client.open_intent(NASTY, id=row["id"], **labels)
        row["state"] = dice.choices(["completed", "failed", "open"], [8, 1, 1])[0]
        row["tries"] = [] if row["state"] == "open" else self._grade(row["id"])
        row["latency"] = sum(seconds for _, seconds in row["tries"])
        if row["state"] != "open":
            kind = "finish" if row["state"] == "completed" else "give_up"
            assert (
                client.propose(row["id"], StepDecision(kind=kind, reason="So.")).state
                == row["state"]
            )
            for _ in range(dice.choice([0, 1, 1, 2])):
                row["verdict"] = dice.choices(["right", "wrong"], [3, 1])[0]
                source = dice.choice(["person", "check"])
                row |= {"review": row["verdict"]} if source == "person" else {}
                client.verdict(row["id"], row["verdict"], source=source)
        return row

    def _grade(self, intent_id):
        outcomes = self._dice.choice([["good"]] * 3 + [["failed", "good"], ["untrue", "good"]])
        tries = [(it, self._dice.choice([1, 3, 4, 8, 9])) for it in outcomes]
        [contract] = self.client.propose(intent_id, act("grade", {})).contracts
        for outcome, seconds in tries:
            times = {"start_ns": self.clock.ns, "end_ns": self.clock.ns + seconds * 10**9}
            self.clock.advance(seconds)
            status, output = (
                "FAILED" if outcome == "failed" else "SUCCESS",
                {"ok": outcome == "good"},
            )
            self.client.report(intent_id, contract.action_id, status, output=output, **times)
        return tries
