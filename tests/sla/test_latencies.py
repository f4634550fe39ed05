"""What each kind of latency, and each figure of reflexes, counts."""

import brainloop
from brainloop import StepDecision
from brainloop.domain.commands import TacticalAnswer, TacticalRequest
from brainloop.domain.reflexes import Acted, Delivery, Fired
from tests.support import act

POLICY = """
name: desk
actions:
  look: {effect: read, fallback_plan: {retry_times: 0}}
  pay: {effect: irreversible, fallback_plan: {retry_times: 0}}
"""
SLA = """name: desk
objectives:
  - {kpi: latency, within_s: 10}
  - {kpi: net_latency, within_s: 10}
  - {kpi: reply_latency, within_s: 10}
  - {kpi: approval_wait, within_s: 60}
  - {kpi: tactical_round_trip, within_s: 0.8}
"""


def test_what_failed_timed_out_or_still_waits_is_not_within_the_limit(seeded, tmp_path, clock):
    clock.ns = seeded.clock.ns  # or its client, on the same store, would fire these timers
    (tmp_path / "desk.yaml").write_text(POLICY)
    with brainloop.open(seeded.folder, project="desk", actor="ana", clock=clock) as client:
        client.apply_policy(tmp_path / "desk.yaml")
        for name in ("answered", "waiting", "failed", "asking"):
            client.open_intent("Go", id=name, agent="a", conversation=name)
        held, _ = (client.propose(it, act("pay", {})) for it in ("answered", "waiting"))
        client.propose("failed", StepDecision(kind="give_up", reason="No."))
        [contract] = client.propose("asking", act("look", {})).contracts
        asked = {"action_id": contract.action_id, "question": "?", "options": ("x",)}
        asked["default"] = "x"  # so the action goes on, whenever the timer fires
        client.send("asking", TacticalRequest(id="t1", **asked))
        clock.advance(0.8)
        client.send("asking", TacticalAnswer(id="u", request="t1", choice="x"))
        client.send("asking", TacticalRequest(id="t2", timeout_ms=100, **asked))
        clock.advance(0.2)
        client.report("asking", contract.action_id, "SUCCESS")
        client.propose("asking", StepDecision(kind="finish", reason="Done."))
        clock.advance(59)
        [contract] = client.approve("answered", held.step).contracts
        client.report("answered", contract.action_id, "SUCCESS")
        client.propose("answered", StepDecision(kind="finish", reason="Done."))
        clock.advance(1)
        counts = {it.kpi: (it.good, it.total) for it in client.sla_budgets(text=SLA).objectives}
    assert counts == {
        "latency": (1, 4),
        "net_latency": (2, 3),
        "reply_latency": (1, 4),
        "approval_wait": (1, 2),
        "tactical_round_trip": (1, 2),
    }


def test_reflexes_are_counted_and_keep_to_the_checkpoint(seeded, clock):
    sla = """name: spindle\nobjectives:
      - {kpi: reflex_reaction, within_s: 0.083}
      - {kpi: reflex_filtered_share, at_least: 90%}
      - {kpi: reflex_false_alarm_rate, at_most: 50%}"""
    same = {"agent": "a", "name": "r", "policy": "p@1", "action_type": "stop", "sample": {}}
    fired = [Fired(id=str(n), start_ns=clock.ns, samples=10, **same) for n in range(4)]
    acted = [
        Acted(id=str(n), status=status, reaction_ns=ms * 10**6, duration_ns=1)
        for n, (status, ms) in enumerate((("SUCCESS", 83), ("SUCCESS", 84), ("FAILED", 1)))
    ]
    with brainloop.open(seeded.folder, project="spindle", clock=clock) as client:
        client.deliver_firings(Delivery(fired=tuple(fired), acted=tuple(acted)))
        client.judge_firing("0", "wrong")
        client.judge_firing("1", "right")
        report = client.sla_report(text=sla, month="2026-09")
        assert [(it.good, it.total) for it in report.objectives] == [(1, 4), (36, 40), (1, 2)]
        client.judge_firing("1", "wrong")
        again = client.sla_report(text=sla, month="2026-09", checkpoint=report.checkpoint.text)
        assert again == report
        only = ["reflex_firings", "reflex_false_alarm_rate", "reflex_reaction_p50_s"]
        for by in ("day", "agent"):
            assert client.kpi_frame(by=by, only=only)[only].to_numpy().tolist() == [[4, 1, 0.083]]
        assert client.kpis(only=only, model="m")["reflex_firings"] == 0
