"""Verdicts from evaluations, and verdicts that come before their intent."""

from itertools import permutations

import pytest

from tests.support import SUPPORT_POLICY
from tests.traces.otlp import JSON, PROTOBUF, TRACE, evaluation, logs, span, tool, traces


def verdict_of(project, trace=TRACE):
    return project.client.intent(trace).verdict


def as_event(record):
    return {"name": record["eventName"], "attributes": record["attributes"]}


@pytest.mark.parametrize("kind", [JSON, PROTOBUF])
def test_a_log_record_that_comes_first_and_twice_is_one_verdict_from_its_sender(project, kind):
    for _ in range(2):
        project.accept(
            logs(evaluation("Fail"), {"body": {}}), kind, key=project.key("approver", "judge")
        )
    project.send(tool(2))
    project.send(span(1), key=project.key("admin"))

    [given] = [it for it in project.client.events(TRACE) if it["type"] == "verdict.given"]
    assert (given["actor"], given["facts"]["source"]) == ("judge", "program")
    assert project.figures("intents", "verified", "false_successes") == (1, 1, 1)


def test_a_span_event_is_a_verdict_too(project):
    project.send(span(1, events=[as_event(evaluation(1.0))]))

    assert verdict_of(project) == "right"


def test_an_evaluation_of_a_tool_span_is_about_that_action_whichever_comes_first(project):
    project.accept(logs(evaluation("wrong", of=3)))
    project.send(tool(2))
    project.send(tool(3), span(1))

    assert verdict_of(project) is None
    assert project.figures("action_false_success_rate") == (1,)


@pytest.mark.parametrize(("safety", "verdict"), [("pass", "right"), ("fail", "wrong")])
def test_an_intent_is_wrong_while_any_evaluators_latest_result_is(project, safety, verdict):
    results = [("fail", "correctness", 1), ("pass", "correctness", 2), (safety, "safety", 0)]
    for number, order in enumerate(permutations(results), start=1):
        trace = f"{number:032x}"
        project.send(span(1, trace=trace))
        project.accept(logs(*(evaluation(*it, trace=trace) for it in order)))
        assert verdict_of(project, trace) == verdict


def test_what_is_no_verdict_is_refused_with_the_cause(project):
    project.send(span(1))
    reply = project.post(logs(evaluation(0.7), evaluation("toxic"), evaluation("pass", trace="")))

    rejected, message = reply.json()["partialSuccess"].values()
    assert (rejected, "pass or fail" in message, "names no trace" in message) == ("3", True, True)
    assert verdict_of(project) is None


def test_an_agents_key_cannot_judge_its_own_run(project):
    key, passed = project.key("agent"), evaluation("pass")
    requests = traces(span(1, events=[as_event(passed)])), logs(passed)
    spans, records = (project.post(it, key=key).json()["partialSuccess"] for it in requests)

    assert ("rejectedSpans" in spans, records["rejectedLogRecords"]) == (False, "1")
    assert "cannot give a verdict" in spans["errorMessage"]
    assert verdict_of(project) is None


def test_verdicts_through_the_sdk_wait_for_a_governed_intent_and_the_latest_counts(project):
    client = project.client
    client.apply_policy(SUPPORT_POLICY)
    answers = [client.verdict("i1", it, reason="By hand.") for it in ("right", "wrong")]
    assert [(it.code, it.state) for it in answers] == [("KEPT", None)] * 2
    assert project.figures("intents") == (0,)

    first, again = (client.open_intent("Refund W1", id="i1", agent="support") for _ in range(2))

    assert (first, verdict_of(project, "i1"), client.intent("i1").version) == (again, "wrong", 3)
