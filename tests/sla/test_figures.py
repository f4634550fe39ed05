"""The report against pandas, which is given what was done and none of the product's code."""

from contextlib import closing
from math import comb

import msgspec
import numpy
import pandas
import pytest
from pytest import approx  # noqa: PT013

import brainloop
from brainloop import BrainLoopError, StepDecision
from brainloop.dashboards.report import render
from brainloop.domain.commands import Intent, Run
from brainloop.domain.sla_views import SlaText
from brainloop.domain.spans import Span
from brainloop.server.service import Service
from brainloop.store.settings import settings_from
from tests.sla.seeded import OUTAGES, WATCHED, ZONE, utc
from tests.support import SUPPORT_POLICY

MAINTENANCE = [
    ("2026-11-10 22:00", "2026-11-11 03:30"),
    ("2026-11-11 02:00", "2026-11-11 12:00"),
    ("2026-11-30 23:00", "2026-12-01 01:00"),
]


def calendar(times):
    wall = pandas.DatetimeIndex(times).tz_convert(ZONE).tz_localize(None)
    shift = wall - pandas.Timedelta(hours=20)
    service = shift.day_of_week.isin([0, 1, 2, 5]) & (shift.hour < 10)
    kept = numpy.any([(wall >= start) & (wall < end) for start, end in MAINTENANCE], axis=0)
    columns = {"month": wall.month, "day": wall.day, "service": service, "counts": service & ~kept}
    return pandas.DataFrame(columns)


@pytest.fixture(scope="module")
def intents(seeded):
    return seeded.intents.join(calendar(seeded.intents.start)).query("agent == 'line'")


@pytest.fixture(scope="module")
def seconds(intents):
    """A row for each second of October and November."""
    times = pandas.date_range("2026-10-01", "2026-12-01", freq="s", tz=ZONE, inclusive="left")
    down = [(utc(start), utc(end)) for start, end, agent in OUTAGES if agent != "other"]
    for it in intents[intents.critical & (intents.tries.str.len() == 2)].itertuples():
        down.append([it.start + pandas.Timedelta(seconds=s) for s in (it.tries[0][1], it.latency)])
    flags = numpy.zeros(len(times), bool)
    for start, end in down:
        flags[times.searchsorted(start) : times.searchsorted(end)] = True
    beat = pandas.Timedelta(seconds=5)
    beating = numpy.any([(times >= utc(a)) & (times < utc(b) + beat) for a, b in WATCHED], axis=0)
    return calendar(times).assign(down=flags, known=flags | beating)


def expected(intents, seconds):
    tries = pandas.DataFrame(intents.tries.explode().dropna().tolist(), columns=["how", "seconds"])
    done = intents[(intents.state == "completed") & intents.verdict.notna()]
    tasks = (intents.verdict.dropna() == "right").groupby(intents.task).agg(["sum", "size"])
    good = {
        "latency": (intents.state == "completed") & (intents.latency <= 8),
        "downtime": ~seconds.down[seconds.known],
        "review_pass_rate": intents.review.dropna() == "right",
        "action_false_success_rate": tries.how[tries.how != "failed"] == "good",
        "false_success_rate": done.verdict == "right",
        "recovery_rate": intents.tries[intents.tries.str.len() == 2].notna(),
        "action_latency": (tries.how == "good") & (tries.seconds <= 3),
        "pass_k": pandas.Series([comb(c, 2) / comb(n, 2) for c, n in tasks.to_numpy() if n >= 2]),
    }
    return {kpi: (approx(it.sum()), len(it)) for kpi, it in good.items()}


@pytest.mark.parametrize(
    ("standing", "rows"),
    [
        (lambda it: it, "month == 11 and counts"),
        (lambda it: it.previous, "month == 10 and counts"),
        (lambda it: it.without_exclusions, "month == 11"),
    ],
    ids=["the month", "the month before", "without exclusions"],
)
def test_counts_equal_those_of_pandas(seeded, intents, seconds, standing, rows):
    counts = {it.kpi: (standing(it).good, standing(it).total) for it in seeded.report.objectives}
    assert counts == expected(intents.query(rows), seconds.query(rows))
    assert all(total for _, total in counts.values())
    unwatched_s = standing(seeded.report.objectives[1]).unwatched_s
    assert unwatched_s == (~seconds.query(rows).known).sum()


def test_days_are_local_and_one_lasts_25_hours(seeded, intents, seconds):
    latency, downtime = seeded.report.objectives[:2]
    for objective, rows in ((latency, intents), (downtime, seconds[seconds.known])):
        days = rows.query("month == 11 and counts").groupby("day")
        assert {it.day.day: it.total for it in objective.days if it.total} == days.size().to_dict()
    lost = {it.day.day: it.total - it.good for it in downtime.days if it.total}
    assert lost == days.down.sum().to_dict()
    assert downtime.days[0].total == 7 * 3600  # midnight until six
    whole = downtime.without_exclusions
    assert whole.unwatched_s > 0
    assert whole.total + whole.unwatched_s == (30 * 24 + 1) * 3600


def test_what_is_excluded_and_verified_adds_up(seeded, intents, seconds):
    reasons = {"Outside service hours": "not service", "Maintenance": "service and not counts"}
    assert [it.reason for it in seeded.report.excluded] == list(reasons)
    for it in seeded.report.excluded:
        rows = f"month == 11 and {reasons[it.reason]}"
        time = seconds.query(rows)
        assert (it.intents, it.hours) == (len(intents.query(rows)), len(time) / 3600)
        assert it.downtime_s == time.down.sum()
    counted, coverage = intents.query("month == 11 and counts"), seeded.report.coverage
    assert (coverage.intents, coverage.verified) == (len(counted), counted.verdict.count())
    assert coverage.open == (counted.state == "open").sum() > 0


def test_values_and_outcomes_follow_from_the_counts(seeded):
    latency, downtime, review, action, false_success, *_ = seeded.report.objectives
    assert (latency.value, latency.met) == (latency.good / latency.total, latency.value >= 0.6)
    assert (downtime.value, downtime.met) == (approx((downtime.total - downtime.good) / 60), False)
    assert (action.value, action.met) == (approx(1 - action.good / action.total), True)
    assert (review.met, false_success.met, seeded.report.met) == (False, None, False)


def test_the_worst_incidents_have_causes_and_lie_in_the_month(seeded, intents):
    incidents = seeded.report.incidents
    assert len(incidents) == 10
    assert {it.intent_id for it in incidents} <= set(intents.query("month == 11 and counts").id)
    assert all(it.cause and it.against for it in incidents)
    assert seeded.report.outages[0].counted_s == 150 * 60


def test_a_month_with_no_work_meets_nothing(seeded):
    for month in ("2026-08", "2030-01"):
        report = seeded.client.sla_budgets(file=seeded.sla, month=month)
        assert {(it.met, it.value, it.outcome) for it in report.objectives} == {
            (None, None, "No data")
        }
        assert report.met is None
        assert report.warnings == ["January 2030 has not begun."] * (month == "2030-01")
        assert b"No data" in render(report, "html")


def test_a_checkpoint_gives_the_same_report_after_late_events(seeded, intents):
    client, first = seeded.client, seeded.report
    counted = intents.query("month == 11 and counts")
    seeded.clock.advance(86_400)
    for it in counted.query("state == 'completed'").id:
        client.verdict(it, "wrong")
    client.propose(counted.query("state == 'open'").id.iloc[0], StepDecision(kind="give_up"))
    client.outage(utc("2026-11-24 05:00"), utc("2026-11-24 06:00"))

    def report(**options):
        return client.sla_report(file=seeded.sla, month="2026-11", **options)

    later = report()
    assert [it.value for it in later.objectives[1:3]] != [it.value for it in first.objectives[1:3]]
    assert report() == later
    again = report(checkpoint=first.checkpoint.text)
    assert msgspec.to_builtins(again) == msgspec.to_builtins(first)
    assert all(render(again, it) == render(first, it) for it in ("html", "pdf", "csv"))
    with pytest.raises(BrainLoopError, match="signature"):
        report(checkpoint=first.checkpoint.text.replace(f"\n{first.checkpoint.size}\n", "\n9\n"))


def test_an_open_intent_counts_against_latency_once_it_is_past_the_limit(seeded):
    sla = "name: n\nagent: slow\nobjectives: [{kpi: latency, within_s: 8}]"
    seeded.client.open_intent("Wait", agent="slow")
    seeded.clock.advance(8)
    assert seeded.client.sla_report(text=sla, month="2026-12").objectives[0].total == 0
    seeded.clock.advance(0.001)
    report = seeded.client.sla_report(text=sla, month="2026-12")
    assert (report.objectives[0].total, report.met, report.final) == (1, False, False)


def test_a_slow_run_with_no_timed_parts_still_has_a_cause(seeded):
    start_s = int(utc("2026-09-10").timestamp())
    run = {"kind": "run", "start_ns": start_s * 10**9, "end_ns": (start_s + 12) * 10**9}
    intent = Intent(id="logged", goal="Pay", agent="logged")
    seeded.client.send(None, Run(intent=intent, spans=(Span(id="s", **run),)))
    sla = "name: n\nagent: logged\nobjectives: [{kpi: latency, within_s: 8}]"
    [incident] = seeded.client.sla_report(text=sla, month="2026-09").incidents
    assert incident.cause == "It took 12 s."


@pytest.mark.parametrize(
    ("terms", "action", "warnings"),
    [
        ("agent: line, tags: {task: 3}", "grade", []),
        ("agent: Lime", "grade", ["There is no agent 'Lime'", "The nearest is 'line'."]),
        ("tags: {tsak: 3}", "grade", ["There is no tag 'tsak=3'", "The nearest is 'task=3'."]),
        ("agent: line, tags: {task: 11x}", "grade", ["Agent 'line' has no tag", "is 'task=11'."]),
        ("agent: line", "Grde", ["Agent 'line' has no action 'Grde'", "The nearest is 'grade'."]),
    ],
)
def test_a_name_that_selects_nothing_is_told_with_the_nearest(seeded, terms, action, warnings):
    objective = f"{{kpi: action_failure_rate, action: {action}, at_most: 1%}}"
    sla = f"{{name: n, {terms}, objectives: [{objective}]}}"
    for month in ("2026-11", "2026-08"):  # with work, and with none
        found = seeded.client.sla_budgets(text=sla, month=month).warnings
        assert len(found) == bool(warnings)
        assert all(it in found[0] for it in warnings)


def test_before_any_work_the_policy_s_names_are_known(seeded):
    sla = "{name: n, agent: support, objectives: [{kpi: recovery_rate, action: %s, at_least: 9%%}]}"
    with brainloop.open(seeded.folder, project="new", clock=seeded.clock) as client:
        client.apply_policy(SUPPORT_POLICY)
        assert client.sla_report(text=sla % "refund").warnings == []
        [warning] = client.sla_report(text=sla % "refnud").warnings
    assert warning.endswith("The nearest is 'refund'.")


def test_a_stored_sla_is_replaced_by_its_name_and_removed(seeded):
    client = seeded.client
    first = client.apply_sla(seeded.sla)
    seeded.clock.advance(1)
    assert client.apply_sla(seeded.sla) == first
    second = client.apply_sla(SlaText(text=first.text.replace("minutes: 3", "minutes: 600")))
    assert client.slas() == [second]
    assert client.sla_budgets(first.name, month="2026-11").objectives[1].limit == 600
    assert client.remove_sla(first.name) == []
    with pytest.raises(BrainLoopError, match="Stored: none"):
        client.sla_report(first.name)


def test_no_report_is_signed_on_a_projection_with_a_hole(seeded):
    with closing(Service(settings_from(seeded.folder), seeded.clock)) as service:
        hole = "ALTER TABLE events DELETE WHERE position = 50 SETTINGS mutations_sync = 1"
        service.clickhouse.query([hole], {}, fresh=True)
    with pytest.raises(BrainLoopError, match="lacks 1 of the events"):
        seeded.client.sla_report(file=seeded.sla)
    seeded.client.rebuild()
    again = {"month": "2026-11", "checkpoint": seeded.report.checkpoint.text}
    assert seeded.client.sla_report(file=seeded.sla, **again) == seeded.report
