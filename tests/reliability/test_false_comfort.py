"""Where nothing looks wrong, and yet "allowed", "met" or "ready" would be untrue."""

import json
from datetime import UTC, datetime

import psutil

import brainloop
from tests.reliability.load import POLICY, prepare
from tests.support import Server, eventually

RULE = "rules: [{id: large, deny: params.amount > 100}]"
SLA = "name: s\nobjectives: [{kpi: false_success_rate, at_most: 0.3%}]"


def test_no_odd_number_slips_past_a_rule_and_readiness_asks_clickhouse(folder):
    key = prepare(folder)
    with Server(folder) as server:
        server.request("POST", "/v1/policies", key, json={"text": POLICY + RULE})
        server.request("POST", "/v1/intents", key, json={"id": "i", "goal": "Pay"})

        def ruling(amount):
            action = {"action_type": "work", "params": {"amount": "@"}}
            step = json.dumps(
                {"id": amount[:20], "kind": "act", "reason": "Next.", "actions": [action]}
            )
            body = step.replace('"@"', amount)
            return server.request("POST", "/v1/intents/i/decisions", key, body=body).json()[
                "ruling"
            ]

        for amount in ("NaN", "Infinity", "1e999", "9" * 400, "18446744073709551617", "true"):
            assert ruling(amount) == "rejected", amount
        assert ruling("100") == "approved"

        def projector_is_ready():
            return server.request("GET", "/readyz").json()["components"].get("projector")

        eventually(projector_is_ready)
        children = psutil.Process(server.process.pid).children()
        [clickhouse] = [it for it in children if "embedded_server" in str(it.cmdline())]
        clickhouse.suspend()  # its port still takes connections
        try:
            assert not projector_is_ready()
        finally:
            clickhouse.resume()


def test_ten_clean_verdicts_do_not_meet_a_limit_of_three_in_a_thousand(folder, tmp_path, clock):
    month = f"{datetime.fromtimestamp(clock.ns / 1e9, UTC):%Y-%m}"
    (tmp_path / "policy.yaml").write_text(POLICY)
    with brainloop.open(folder, clock=clock) as client:
        client.apply_policy(tmp_path / "policy.yaml")
        for _ in range(10):
            intent = client.open_intent("Work", agent="a").id
            client.propose(intent, brainloop.StepDecision(kind="finish", reason="Done."))
            client.verdict(intent, "right")
        clock.advance(40 * 86_400)
        [objective] = client.sla_report(text=SLA, month=month).objectives
    assert (objective.good, objective.total, objective.met) == (10, 10, None)
