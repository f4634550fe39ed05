"""A conversation that is traced turn by turn, against the same one imported whole."""

import gzip
import json
import random

from brainloop.ingest.importer import Importer
from brainloop.ingest.transcripts import Options
from tests.importing.logs import write
from tests.support import ROOT, real_data
from tests.traces.otlp import PROTOBUF, span, tool

POLICY = ROOT / "examples" / "airline.policy.yaml"


def spans_of(run, number):
    """A trace for each message of the user's."""
    spans, calls, turn = [], [], 0
    for at, message in enumerate(run["traj"], start=2):
        if message["role"] == "user":
            trace = f"{number:016x}{(turn := turn + 1):016x}"
            spans.append(span(1, None, {"session.id": f"run-{number}"}, trace=trace, at=(at, at)))
        calls += [it["function"] for it in message.get("tool_calls") or ()]
        if message["role"] == "tool":
            call, output = calls.pop(), message["content"]
            failed = output.startswith("Error")
            spans.append(
                tool(at, call["name"], call["arguments"], output, trace=trace, failed=failed)
            )
    return spans


def by_rule(backtest):
    return {it.id: it.actions for it in backtest.rules}


def test_one_trace_a_turn_gives_the_rule_results_of_the_whole_in_any_order(new_project, tmp_path):
    runs = json.loads(gzip.decompress(real_data("tau-bench/gpt-4o-airline.json.gz").read_bytes()))
    ruled_on = ("cancel_reservation", "send_certificate", "book_reservation")
    runs = [run for run in runs if any(it.get("name") in ruled_on for it in run["traj"])]
    whole, split = new_project(), new_project()
    Importer(Options(), whole.client.send_all).run([write(tmp_path / "runs.jsonl", *runs)], id)
    spans = [it for number, run in enumerate(runs, start=1) for it in spans_of(run, number)]
    random.Random(1).shuffle(spans)
    for start in range(0, len(spans), 100):
        split.send(*spans[start : start + 100], kind=PROTOBUF)

    expected, found = whole.client.backtest(POLICY), split.client.backtest(POLICY)

    assert (expected.denied.intents, expected.asked.intents) == (19, 2)
    assert by_rule(found) == by_rule(expected)
    assert found.unevaluable == expected.unevaluable


def test_a_verdict_on_a_conversation_falls_on_the_turn_that_began_last(project):
    for number in (2, 3, 1):
        project.send(
            span(1, None, {"session.id": "s1"}, trace=f"{number:032x}", at=(number, number + 2))
        )

    assert project.client.verdict("s1", "wrong", conversation=True).id == f"{3:032x}"
    assert project.figures("reply_p50_s") == (2,)
