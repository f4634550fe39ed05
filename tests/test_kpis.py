"""KPIs against figures worked out by hand, or by numpy, on a supplied clock."""

import random
import shutil
from datetime import UTC, datetime

import clickhouse_connect
import numpy
import pytest
from pytest import approx  # noqa: PT013

import brainloop
from brainloop import BrainLoopError, StepDecision
from brainloop.domain.commands import TacticalAnswer, TacticalRequest
from brainloop.domain.values import from_ns, to_ns
from brainloop.projections import tables
from tests.evidence import traces
from tests.support import Clock, act, eventually, log_of

POLICY = """
name: shop
done_when: size(results.pay) > 0
actions:
  look:
    effect: read
    fallback_plan: {retry_times: 1, alternative: {action_type: cached}}
  cached: {effect: read, fallback_plan: {retry_times: 0}}
  pay: {effect: write, check: output.ok, fallback_plan: {retry_times: 0}}
rules:
  - {id: big, action: pay, ask: params.n > 100}
  - {id: huge, action: pay, deny: params.n > 1000}
  - {id: odd, action: pay, deny: params.n % 2 == 1, shadow: true}
"""
FINISH = StepDecision(kind="finish", reason="Done.")
# Los Angeles leaves summer time on this day, which so lasts 25 hours.
START = datetime(2026, 11, 1, 7, 30, tzinfo=UTC)


def figures(kpis):
    return {name: value for name, value in kpis.items() if name != "as_of"}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    home, clock = tmp_path_factory.mktemp("kpis"), Clock(to_ns(START))
    (home / "shop.yaml").write_text(POLICY)
    with brainloop.open(home / "data", actor="ana", clock=clock) as client:
        client.apply_policy(home / "shop.yaml")

        def report(intent, answer, status, seconds, **fields):
            times = {"start_ns": clock.ns, "end_ns": clock.ns + seconds * 10**9}
            clock.advance(seconds)
            return client.report(intent, answer.contracts[0].action_id, status, **times, **fields)

        # Asked 1 s before opening; 2 s of Brain, 60 s of people and 3 s of Harness.
        client.open_intent(
            "Slow", id="slow", agent="a", requested_at=from_ns(clock.ns - 10**9), conversation="c"
        )
        clock.advance(2)
        client.propose("slow", FINISH)
        client.propose("slow", act("pay", {"n": 2000}, model="m1", input_tokens=10, cost_usd=0.5))
        held = client.propose("slow", act("pay", {"n": 201}, model="m2", input_tokens=7))
        clock.advance(60)
        approved = client.approve("slow", held.step)
        report("slow", approved, "SUCCESS", 3, output={"ok": True})
        client.propose("slow", FINISH)
        client.verdict("slow", "right")
        client.verdict("slow", "wrong", source="check")
        client.verdict("slow", "wrong", action_id=approved.contracts[0].action_id)

        client.open_intent("Flaky", id="flaky", agent="b", critical=True)
        retry = report(
            "flaky", client.propose("flaky", act("look", {})), "FAILED", 1, error_code="E"
        )
        report("flaky", retry, "SUCCESS", 4, output=1)
        retry = report("flaky", client.propose("flaky", act("look", {"again": 1})), "FAILED", 1)
        report("flaky", report("flaky", retry, "TIMEOUT", 20), "SUCCESS", 20)
        looking = client.propose("flaky", act("look", {}))
        asked = {"action_id": looking.contracts[0].action_id, "question": "?", "options": ("x",)}
        client.send("flaky", TacticalRequest(id="t", **asked))
        clock.advance(1)
        client.send("flaky", TacticalAnswer(id="u", request="t", choice="x"))
        report("flaky", looking, "SUCCESS", 1, output=2)
        report(
            "flaky",
            client.propose("flaky", act("pay", {"n": 2})),
            "SUCCESS",
            1,
            output={"ok": False},
        )
        clock.advance(100)
        client.take_over("flaky")
        client.verdict("flaky", "wrong")

        clock.advance(24 * 3600)  # still 1 November in Los Angeles
        for n, seconds in enumerate((1, 2, 4, 8, 16, 32)):
            client.open_intent("Task", id=f"t{n}", agent="c", tags={"task": str(n % 2)})
            report(
                f"t{n}",
                client.propose(f"t{n}", act("pay", {"n": n * 2})),
                "SUCCESS",
                seconds,
                output={"ok": True},
            )
            client.propose(f"t{n}", FINISH)
            client.verdict(f"t{n}", "wrong" if n == 1 else "right", source="program")
        clock.advance(7200)
        client.open_intent("Late", id="late", agent="d", deadline=from_ns(clock.ns + 10**9))
        clock.advance(1)
        with pytest.raises(BrainLoopError):
            client.pause("late")
        client.open_intent("Open", id="open", agent="d")
        for first, last, agent in ((50, 58, "c"), (55, 65, None)):  # minutes after 23:00 local
            start, end = (
                from_ns(to_ns(START) + (23 * 60 + 30 + it) * 60 * 10**9) for it in (first, last)
            )
            client.outage(start, end, agent=agent)
    with brainloop.open(home / "data", clock=clock) as client:
        client.home = home / "data"
        yield client


def holds(kpis, **expected):
    assert {name: kpis[name] for name in expected} == expected


def test_outcomes_and_truth(shop):
    holds(shop.kpis(), intents=10, completed=7, failed=1, handed_off=1, open=1, missed_deadlines=1)
    holds(shop.kpis(), verified=8, verified_right=5, false_successes=2, wrong_handoffs=1)
    holds(shop.kpis(), false_success_rate=2 / 7, wrong_rate=3 / 8, review_pass_rate=1 / 2)
    holds(
        shop.kpis(),
        false_success_rate_low=approx(0.08222, abs=1e-5),
        false_success_rate_high=approx(0.64107, abs=1e-5),
    )
    assert shop.kpis()["pass_k"] == approx([5 / 6, 2 / 3, 1 / 2])


def test_unknown_is_null_and_never_zero(shop):
    unknown = (
        "false_success_rate",
        "wrong_rate",
        "cost_usd",
        "input_tokens",
        "recovery_rate",
        "reply_p50_s",
    )
    for agent in ("d", "nobody"):
        holds(shop.kpis(agent=agent), **dict.fromkeys(unknown), pass_k=[], actions=0)


def test_latency_interpolates_as_numpy_does(shop):
    expected = numpy.percentile([1, 2, 4, 8, 16, 32], [50, 95, 99])
    assert [shop.kpis(agent="c")[f"latency_p{it}_s"] for it in (50, 95, 99)] == approx(expected)


def test_time_is_split_and_control_is_counted(shop):
    kpis = shop.kpis(agent="a")
    holds(kpis, latency_p50_s=66, net_latency_p50_s=6, reply_p50_s=66, approval_wait_p50_s=60)
    holds(kpis, brain_mean_s=2, loop_mean_s=1, harness_mean_s=3, people_mean_s=60)
    holds(kpis, rejections=2, refused_finishes=1, holds=1, rejections_by_rule={"huge": 1})
    holds(kpis, shadow_findings={"odd": 1}, action_false_success_rate=1)
    holds(kpis, input_tokens=17, output_tokens=None, cost_usd=0.5, unpriced_calls=1)


def test_recovery_and_stalls(shop):
    kpis = shop.kpis(agent="b", until=from_ns(to_ns(START) + 3600 * 10**9))
    holds(kpis, actions=5, attempts=7, action_failures=3, drifting_inputs=1, tactical_p50_s=1)
    holds(kpis, recovery_rate=2 / 3, recovery_by_retry_rate=1 / 3, recovery_within_30s_rate=1 / 3)
    holds(kpis, recovery_by_alternative_rate=1 / 3, downtime_s=4 + 40 + 100)
    holds(kpis, error_codes={"E": 1, "FAILED": 1, "TIMEOUT": 1, "ERR_CHECK_FAILED": 1})


@pytest.mark.parametrize(
    ("query", "kpi", "expected"),
    [
        ({"by": "action"}, "attempts", {None: 0, "cached": 1, "look": 5, "pay": 8}),
        ({"by": "action"}, "drifting_inputs", {None: None, "cached": 0, "look": 1, "pay": 1}),
        ({"by": "model"}, "input_tokens", {None: None, "m1": 10, "m2": 7}),
        ({"by": "policy"}, "intents", {None: 2, "shop@1": 8}),
        ({"by": "tag:task"}, "verified_right", {None: 0, "0": 3, "1": 2}),
        ({"by": "verdict_source"}, "verified", {None: 0, "check": 1, "person": 1, "program": 6}),
        ({"by": "agent"}, "downtime_s", {"a": 600, "b": 744, "c": 900, "d": 600}),
        ({"by": "day"}, "intents", {"2026-11-01": 2, "2026-11-02": 8}),
        ({"by": "day", "tz": "America/Los_Angeles"}, "intents", {"2026-11-01": 8, "2026-11-02": 2}),
        (
            {"by": "day", "tz": "America/Los_Angeles"},
            "downtime_s",
            {"2026-11-01": 744, "2026-11-02": 300},
        ),
        ({"by": "week"}, "intents", {"2026-10-26": 2, "2026-11-02": 8}),
        ({"by": "agent", "action": "look", "policy": "shop"}, "actions", {"b": 3, "c": 0}),
    ],
)
def test_groups(shop, query, kpi, expected):
    assert {row["group"]: row[kpi] for row in shop.kpis(**query)} == expected


def test_frames_and_lists(shop):
    assert shop.kpi_frame(by="agent").loc["c", "completed"] == 6
    assert shop.kpi_frame(by="agent", agent="nobody").empty
    assert shop.kpi_frame()["intents"].tolist() == [10]
    assert shop.intent_frame(false_success=True)["id"].tolist() == ["t1", "slow"]
    assert [it.id for it in shop.intents(verdict="none", limit=1, offset=1)] == ["late"]


def test_rebuild_changes_no_figure(shop):
    before = figures(shop.kpis())
    assert shop.rebuild().events > 80
    assert figures(shop.kpis()) == before


def test_duplicates_and_disorder_change_no_row_even_before_a_merge(shop, tmp_path):
    events = list(enumerate(log_of(shop.home), start=1))
    clickhouse = clickhouse_connect.get_client(
        interface="chdb", path=str(tmp_path), settings=tables.SETTINGS
    )

    def rows_after(batches):
        tables.create_tables(clickhouse)
        clickhouse.command("SYSTEM STOP MERGES")
        for batch in batches:
            tables.project(clickhouse, batch)
        return clickhouse.raw_query("SELECT * FROM intents FINAL ORDER BY id", fmt="JSONEachRow")

    shuffled = random.Random(1).sample(events * 2, len(events) * 2)
    in_order = rows_after([events])
    assert rows_after([shuffled[n::12] for n in range(12)]) == in_order
    assert in_order.count(b"\n") == 10
    clickhouse.close()


def test_damaged_or_foreign_tables_are_made_again(folder, tmp_path):
    def count_after(*ids):
        with brainloop.open(folder) as client:
            for it in ids:
                client.open_intent("Go", id=it, agent="a")
            return client.kpis()["intents"]

    assert count_after("1", "2") == 2
    for part in folder.glob("clickhouse/data/store/**/data.bin"):
        part.write_bytes(b"")
    assert count_after() == 2
    for file in folder.glob("events.sqlite*"):
        shutil.move(file, tmp_path)
    assert count_after("3", "4", "5") == 3


def test_queries_outlive_the_process_that_ran_clickhouse(folder):
    with brainloop.open(folder) as second:
        with brainloop.open(folder) as first:
            first.open_intent("Go", agent="a")
            assert first.kpis()["intents"] == second.kpis()["intents"] == 1
        assert second.kpis()["intents"] == 1


def test_only_gives_the_same_figures_and_no_others(shop):
    for by, only in ((None, ["wrong_rate", "cost_usd"]), ("action", ["attempts", "action_p99_s"])):
        some, every = (shop.kpi_frame(by=by, only=it)[only].dropna() for it in (only, None))
        assert some.to_dict() == every.to_dict()
    assert shop.kpis(only=["open"]).keys() == {"open", "as_of", "lag_events"}
    with pytest.raises(BrainLoopError, match="Did you mean 'intents'"):
        shop.kpis(only=["intent"])


def test_a_group_by_action_equals_a_filter_by_it(shop):
    [group] = (it for it in shop.kpis(by="action") if it["group"] == "look")
    assert figures(group) == figures(shop.kpis(action="look")) | {"group": "look", "action": "look"}


def test_success_is_reported_and_verified_and_failure_has_causes(shop):
    kpis = shop.kpis()
    holds(kpis, reported_success_rate=7 / 9, verified_success_rate=5 / 8, completed_right=5)
    holds(kpis, failure_causes={"deadline": 1, "take_over": 1}, holds_by_rule={"big": 1})
    holds(kpis, action_failure_rate=3 / 12, action_false_successes=2)


@pytest.mark.parametrize(
    ("query", "ids"),
    [
        ({"having": "drifting_inputs"}, ["t1", "flaky"]),
        ({"having": "action_false_success_rate", "order": "oldest"}, ["slow", "flaky"]),
        ({"code": "E"}, ["flaky"]),
        ({"code": "deadline"}, ["late"]),
        ({"rule": "odd"}, ["slow"]),
        ({"agent": "c", "order": "slowest", "since": START}, ["t5", "t4", "t3", "t2", "t1", "t0"]),
        ({"search": "FLAK", "since": START}, ["flaky"]),
    ],
)
def test_a_figure_leads_to_its_intents(shop, query, ids):
    assert [it.id for it in shop.intents(**query)] == ids
    assert shop.count_intents(**query) == len(ids)


def test_every_listable_kpi_can_be_listed(shop):
    kpis = shop.kpis()
    for it in (it for it in shop.kpi_definitions() if it.listable):
        assert bool(shop.count_intents(having=it.name)) == bool(kpis[it.name]), it.name


def test_a_random_order_depends_on_its_seed_alone(shop):
    first, again, other = (
        [it.id for it in shop.intents(order="random", seed=n)] for n in (1, 1, 2)
    )
    assert first == again != other
    assert sorted(first) == sorted(other)


def test_agents_and_their_period(shop):
    assert shop.agents() == ["a", "b", "c", "d"]
    assert to_ns(shop.period().first) == to_ns(START) - 10**9
    assert shop.period(agent="nobody").last is None


def test_the_silence_of_an_abandoned_intent_is_no_latency(shop, clock):
    with brainloop.open(shop.home, project="abandoned", clock=clock) as client:
        client.open_intent("Go", id="i", agent="a", idle_s=60)
        clock.advance(61)
        eventually(lambda: client.intent("i").state == "failed")
        holds(client.kpis(), failure_causes={"abandoned": 1}, latency_p50_s=None, brain_mean_s=None)


def test_rounding_leaves_the_loop_no_negative_time(shop, clock):
    with brainloop.open(shop.home, project="rounding", clock=clock) as client:
        client.apply_policy(shop.home.parent / "shop.yaml")
        client.open_intent("Go", id="i", agent="a")
        clock.advance(0.1)
        [contract] = client.propose("i", act("cached", {})).contracts
        times = {"start_ns": clock.ns, "end_ns": clock.ns + 2 * 10**8}
        clock.advance(0.2)
        client.report("i", contract.action_id, "SUCCESS", **times)
        client.take_over("i")
        assert str(client.kpis()["loop_mean_s"]) in ("0", "0.0")


def test_a_canary_stands_beside_the_stable_version(shop):
    with brainloop.open(shop.home, project="canary") as client:
        client.apply_policy(shop.home.parent / "shop.yaml")
        client.open_intent("Look", id="i", agent="a")
        for n, version, status, output in (
            *((1, "1", "SUCCESS", "a"), (2, "1", "SUCCESS", "b")),
            *((1, "2", "SUCCESS", "a"), (2, "2", "SUCCESS", "c"), (3, "2", "FAILED", None)),
        ):
            [contract] = client.propose("i", act("cached", {"n": n})).contracts
            facts = {"version": version, "canary": version == "2", "output": output}
            client.report("i", contract.action_id, status, **facts)
        stable, canary = client.action_versions()
    assert (stable.version, stable.canary, stable.attempts, stable.failures) == ("1", False, 2, 0)
    assert (canary.canary, canary.statuses) == (True, {"SUCCESS": 2, "FAILED": 1})
    assert (canary.shared_inputs, canary.same_outputs, canary.p50_s) == (2, 1, None)


def test_a_trace_is_listed_under_the_goal_that_came_encrypted(folder):
    with brainloop.open(folder) as client:
        traces.send(client, traces.tool(2))
        traces.send(client, traces.ROOT)
        assert client.intents()[0].goal == traces.TEXT
