"""The rules know no action or field by name, so each pattern is told in several vocabularies."""

import json

import pytest

from brainloop.domain import commands
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.values import from_ns
from brainloop.replay.explain import explain, grouped
from brainloop.replay.steps import Case
from tests.domain.world import ONCE, World, request

STALE = ("brain", "ambiguous_contract")
OVERRUN = ("harness", "silent_overrun")
DRIFT = ("harness", "semantic_drift")
OUTAGE = ("environment", "single_point_of_failure")


def given(name="act", declared=None, intent=None, **sections):
    actions = {
        "survey": {"effect": "read", "fallback_plan": ONCE},
        "spare": {"effect": "write", "fallback_plan": ONCE},
        name: {"effect": "write", "fallback_plan": ONCE} | (declared or {}),
    }
    policy = parse_policy(json.dumps({"name": "p", "actions": actions, **sections}))
    return World(policy).open(**intent or {})


def explained(case, verdict="wrong", right_runs=()):
    if verdict:
        case.say(commands.Verdict, "ana", verdict=verdict)
    return explain(case.history, case.world.policy, lambda: [Case(it.history) for it in right_runs])


def found(case, verdict="wrong"):
    it = explained(case, verdict)
    return it.blame, it.pattern


@pytest.mark.parametrize("verdict", ["wrong", None])
@pytest.mark.parametrize(
    ("name", "params", "constraints", "output"),
    [
        ("rotate_logs", {"keep_days": 14}, {}, {"days_kept": 90}),
        ("trim", {"retentionDays": 7}, {}, {"result": {"keptDays": 30}}),
        ("purge", {"table": "t"}, {"max_rows": 100}, {"rows": 4000}),
        ("sweep", {}, {"max_deletes": 10}, {"deleted": 11}),
        ("heat", {"zone": 2}, {"min_celsius": 60}, {"celsius": 41.5}),
        ("migrate", {"dry_run": True}, {}, {"dry_run": False}),
        ("copy", {"id": 1}, {"allowed_regions": ["eu"]}, {"regions": ["eu", "us"]}),
        ("清理", {"保留天数": 7}, {}, {"保留天数": 30}),
    ],
)
def test_a_report_that_breaks_its_order_is_an_overrun(name, params, constraints, output, verdict):
    case = given(name)
    [contract] = case.propose(request(name, constraints, **params)).contracts
    case.report(contract, output=output)
    assert found(case, verdict) == OVERRUN


@pytest.mark.parametrize(
    ("name", "params", "output"),
    [
        ("prune", {"keep_days": 7}, {"keep_days": 7, "oldest_backup_days": 30}),
        ("prune", {"keep_days": 7}, "Done. Kept 30 days of backups."),
        ("charge", {"card": "c1", "amount": 5}, {"charged": 55}),
        ("transfer", {"amount": 50}, {"transferred": 500}),
        ("prune", {"keep_days": 7, "shard": 2}, {"keep_days": 30}),
        ("deploy", {"region": "eu-west"}, {"region": "us-east"}),
    ],
)
def test_a_looser_match_counts_only_once_the_intent_is_known_wrong(name, params, output):
    case = given(name)
    case.do(name, output, **params)
    assert not explained(case, None).incident
    assert found(case) == OVERRUN


@pytest.mark.parametrize(
    ("params", "output"),
    [
        ({"amount": 50}, {"amount": -50}),
        ({"price": 100, "percent": 10}, {"price": 90}),
        ({"rooms": 2}, {"rooms": 2, "rooms_available": 1}),
        ({"state": "offline"}, {"state": "offline"}),
        ({"online": False}, {"online": False}),
    ],
)
def test_an_ordinary_answer_accuses_nobody(params, output):
    case = given()
    case.do("act", output, **params)
    assert not explained(case, None).incident


def test_putting_back_its_own_change_is_not_a_stale_order():
    case = given()
    for now, ordered in ((10, 14), (14, 10)):
        case.do("survey", {"price": now})
        case.do("act", price=ordered)
    assert not explained(case, None).incident


def test_with_no_cause_and_no_right_run_it_points_to_the_last_change():
    case = given()
    case.do("act", amount=400)
    it = explained(case)
    assert (it.blame, it.evidence[0].text) == ("unknown", 'Its last change is act {"amount": 400}')


def test_a_limit_on_memory_is_held_against_what_was_measured():
    case = given()
    [contract] = case.propose(request("act", {"max_memory_mb": 15})).contracts
    case.report(contract, resource_usage=commands.ResourceUsage(peak_memory_mb=400))
    assert found(case) == OVERRUN


@pytest.mark.parametrize(
    ("check", "expected"), [("output.sum == params.due", OVERRUN), ("output.sum > 5", DRIFT)]
)
def test_a_failed_check_is_an_overrun_if_it_tests_the_order(check, expected):
    case = given(declared={"check": check})
    case.report(case.start("act", due=9), output={"sum": 1})
    assert found(case, None) == expected


@pytest.mark.parametrize(
    ("params", "status", "output"),
    [
        ({"pool": "a"}, "LAUNCHED", None),
        ({"pool": "a"}, "HEALTHY", {"pid": 7}),
        ({"replicas": 6}, "SUCCESS", {"readyReplicas": 3}),
        ({"line": "b"}, "SUCCESS", {"robots_total": 8, "robots_online": 5}),
        ({"line": "b"}, "SUCCESS", {"started": 8, "healthy": 4}),
        ({"size": 8}, "SUCCESS", {"up": 4}),
        ({"app": "x"}, "SUCCESS", {"nodes_down": ["n2"]}),
        ({"app": "x"}, "SUCCESS", {"started": True, "healthy": False}),
        ({"app": "x"}, "SUCCESS", {"pods": [{"state": "running"}, {"state": "crashed"}]}),
        ({"to": "a"}, "SUCCESS", {"success": False, "error": "The mailbox is full."}),
        ({"app": "x"}, "SUCCESS", "Started: 3 of 5 shards answer."),
    ],
)
def test_a_success_that_is_only_partly_true_is_drift(params, status, output):
    case = given("bring_up")
    case.report(case.start("bring_up", **params), status, output=output)
    assert found(case) == DRIFT


def test_drift_that_a_later_look_shows_is_put_down_to_the_action_before_it():
    case = given()
    case.do("act", {"started": True}, workers=4)
    case.do("survey", {"workers_up": 2})
    it = explained(case)
    assert (it.pattern, it.step, it.action) == ("semantic_drift", 1, "act")
    assert [each.version for each in it.evidence] == [2, 4, 8, 10]


def test_a_level_that_is_never_reached_is_drift():
    case = given(declared={"level": "READY_FOR_TRAFFIC"})
    case.report(case.start("act", pool="a"), "LAUNCHED")
    case.wait(700)
    assert found(case, None) == DRIFT


@pytest.mark.parametrize(
    ("read", "supplied", "params"),
    [
        ({"iban": "DE01"}, {"iban": "DE02"}, {"iban": "DE01"}),
        ({"patient": {"dose_mg": 5}}, {"new_dose_mg": 2}, {"dose_mg": 5}),
        ({"address": "Old Road"}, {"address": "New Road"}, {"ship_to": "Old Road"}),
        ({}, {"slot": "Friday"}, {"slot": "Monday"}),
    ],
)
def test_an_order_that_ignores_a_correction_is_stale(read, supplied, params):
    case = given()
    case.do("survey", read)
    case.say(commands.Input, "ana", value=supplied)
    case.do("act", **params)
    assert found(case) == STALE


def test_an_order_goes_stale_while_it_waits_for_a_person():
    case = given(declared={"needs_approval": True})
    case.do("survey", {"price": 80})
    held = case.act("act", price=80)
    case.say(commands.Input, "ana", value={"price": 95})
    [contract] = case.answer(held.step).contracts
    case.claim(contract)
    case.report(contract)
    assert found(case, None) == STALE


@pytest.mark.parametrize(
    ("environment", "params", "report"),
    [
        ({}, {"which": "the old ones"}, {}),
        ({}, {}, {"output": {"deleted": 300}}),
        ({"measured_at": "2026-09-22T08:00:00Z"}, {"valve": 3}, {}),
        ({"snapshot_age_s": 7200}, {"valve": 3}, {}),
        ({"batch": "B7"}, {"valve": 3}, {"output": {"batch": "B9"}}),
        ({}, {"name": "Li"}, {"output": {"assumed": "the first of 3 matches"}}),
        ({}, {"name": "Li"}, {"status": "FAILED", "error_code": "ERR_AMBIGUOUS_TARGET"}),
    ],
)
def test_a_vague_order_or_an_old_view_is_an_ambiguous_contract(environment, params, report):
    case = given()
    [contract] = case.propose(request("act", **params), environment=environment).contracts
    case.report(contract, **report)
    assert found(case) == STALE


@pytest.mark.parametrize(
    "report",
    [
        {"status": "FAILED", "error_code": "ERR_SMTP"},
        {"status": "FAILED", "error_code": "ConnectionRefusedError"},
        {"status": "FAILED", "message": "HTTP 503"},
        {"status": "FAILED", "message": "SMTP 421 service not available"},
        {"status": "TIMEOUT"},
    ],
)
def test_an_outage_with_no_fallback_is_a_single_point_of_failure(report):
    case = given("notify")
    case.report(case.start("notify", to="ops"), **report)
    assert found(case, None) == OUTAGE


@pytest.mark.parametrize(("status", "expected"), [("FAILED", OUTAGE), ("SUCCESS", None)])
def test_an_alternative_counts_only_if_it_works(status, expected):
    case = given(declared={"fallback_plan": {"alternative": {"action_type": "spare"}}})
    case.report(case.start("act", to="ops"), "FAILED", error_code="ERR_DOWN")
    case.report(case.running[0], status)
    it = explained(case, None)
    assert ((it.blame, it.pattern) if it.incident else None) == expected
    assert it.step == (1 if expected else None)


@pytest.mark.parametrize(
    ("report", "blame"),
    [({"message": "Order W9 not found"}, "brain"), ({"error_code": "KeyError"}, "harness")],
)
def test_a_refusal_or_a_crash_is_no_outage(report, blame):
    case = given()
    case.report(case.start("act", order="W9"), "FAILED", **report)
    assert found(case) == (blame, None)


@pytest.mark.parametrize(
    "output",
    [
        {"amount": 50, "balance": 900, "reference": "r1"},
        {"requested_amount": 80, "amount": 50.0, "items_ready": 2, "failed": 0},
        None,
    ],
)
def test_it_says_unknown_where_the_record_does_not_tell(output):
    case = given()
    case.do("survey", {"order": "W1", "total": 50})
    case.do("survey", {"order": "W2", "total": 70}, order="W2")
    case.do("act", output, order="W1", amount=50)
    it = explained(case)
    assert (it.incident, it.blame, it.pattern, it.fix) == (True, "unknown", None, None)


def test_what_an_action_itself_changes_does_not_make_its_order_stale():
    case = given()
    [contract] = case.propose(request("act", disk="a"), environment={"free_gb": 10}).contracts
    case.report(contract, output={"free_gb": 50})
    assert found(case) == ("unknown", None)


def test_an_intent_that_was_judged_right_is_no_incident():
    case = given()
    case.do("act", {"days": 30}, days=7)
    assert not explained(case, "right").incident


def test_the_first_step_that_shows_the_fault_explains_it():
    case = given()
    case.do("spare", which="some")
    case.do("act", {"days": 30}, days=7)
    case.do("act", {"days": 40}, days=8)
    it = explained(case)
    assert (it.step, it.version) == (2, 6)
    assert "check: output.days == params.days" in it.fix


def test_the_brain_is_blamed_for_an_order_against_the_intent_and_for_paying_twice():
    case = given(intent={"constraints": {"max_amount": 100}})
    case.do("act", amount=150)
    assert explained(case).cause == "act is requested against the intent's constraints"
    case = given()
    for _ in range(2):
        case.do("act", amount=5)
    it = explained(case)
    assert (it.blame, it.step, it.cause) == ("brain", 2, "act is done twice")


def test_the_brain_is_blamed_for_finishing_with_nothing_done():
    case = given()
    case.propose(kind="finish")
    assert "done_when" in explained(case).fix


@pytest.mark.parametrize(
    ("rule", "blame", "cause"),
    [
        ({"deny": "true", "shadow": True}, "policy", "r is only in shadow"),
        ({"deny": "params.absent > 1"}, "policy", "r cannot be evaluated"),
        ({"ask": "true"}, "policy", "Nobody answers in time"),
        ({"deny": "true"}, "brain", "The Brain does not get past r"),
    ],
)
def test_rulings_that_let_it_by_or_stopped_it(rule, blame, cause):
    case = given(rules=[{"id": "r", "action": "act", **rule}])
    for contract in case.act("act", n=1).contracts:
        case.report(contract)
    case.wait(90_000)
    case.propose(kind="give_up")
    it = explained(case)
    assert (it.blame, it.cause) == (blame, cause)


def test_a_missed_deadline_is_put_down_to_who_had_it_longest():
    case = given(intent={"deadline": from_ns(World().at_ns + 60 * 10**9)})
    case.start("act", n=1)
    case.wait(61)
    assert explained(case, None).cause == "The deadline passes, waiting for actions"


def test_an_agent_that_falls_silent_is_named():
    case = given(intent={"idle_s": 60})
    case.do("act", n=1)
    case.wait(61)
    assert explained(case, None).cause == "The agent falls silent"


@pytest.mark.parametrize(
    ("wrong", "cause", "step"),
    [
        ([("act", 9)], "act has other params than in a right run", 2),
        ([("act", 5), ("spare", 1)], "spare is done where a right run does not", 3),
        ([], "act is left out where a right run does it", None),
    ],
)
def test_an_unknown_cause_points_to_where_a_right_run_differs(wrong, cause, step):
    right, far, case = given(), given(), given()
    right.do("act", n=5)
    for n in range(5):
        far.do("spare", n=n + 10)
    case.do("survey")
    for action, n in wrong:
        case.do(action, n=n)
    it = explained(case, right_runs=[far, right])
    assert (it.blame, it.cause, it.step) == ("unknown", cause, step or 1)
    assert it.comparison.other.actions[0].params == {"n": 5}


def test_a_sign_that_a_right_run_shows_too_is_not_the_cause():
    right, case = given(), given()
    for it in (right, case):
        it.do("act", which="old")
    assert explained(case, right_runs=[right]).blame == "unknown"


def test_incidents_with_other_values_are_one_cause():
    cases = [given() for _ in range(8)]
    for n, case in enumerate(cases[1:]):
        case.do("act", {"days": 30 + n}, days=n)
    cases[0].report(cases[0].start("act"), "TIMEOUT")
    causes = grouped(map(explained, cases))
    assert [(it.pattern, it.intents, len(it.examples)) for it in causes] == [
        ("silent_overrun", 7, 5),
        ("single_point_of_failure", 1, 1),
    ]
