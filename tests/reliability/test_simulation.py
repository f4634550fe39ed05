"""The whole pipeline under faults. BRAINLOOP_TEST_SCALE=100 makes it a million commands."""

import json
from collections import Counter, defaultdict
from contextlib import closing

import pytest

import brainloop
from brainloop.store.backup import events_of
from brainloop.store.opening import open_recorder
from brainloop.store.settings import settings_from
from tests.reliability.simulation import SECRET, Simulation
from tests.support import SCALE, figures

RUNS = max(1, SCALE // 10)
COMMANDS = 10_000 * SCALE // RUNS
FAULTS = ("commit failed", "commit failed once durable", "crash", "clock forward", "clock back")
FAULTS += ("duplicate", "reused id", "policy change")
ENDINGS = ("completed", "failed", "cancelled", "handed_off")


class Audit:
    """Reads the log as plain JSON, in the order of its commits, and owes nothing to the Loop."""

    def __init__(self, thresholds):
        self.commands, self.spans, self.states, self.verdicts = Counter(), Counter(), {}, {}
        self.rulings, self.tokens, self.events = {}, 0, 0
        self.unsettled = set()  # actions
        self._thresholds, self._policies = thresholds, 0
        self._last, self._approved, self._orders = {}, set(), {}
        self._paying = defaultdict(set)  # by order, the payments that are not known to have failed

    def take(self, data):
        assert SECRET.encode() not in data
        event = json.loads(data)
        stream, facts = event["stream"], event.get("facts", {})
        version, last_hash, at_ns = self._last.get(stream, (0, None, 0))
        assert (event["version"], event.get("prev") or None) == (version + 1, last_hash)
        self._last[stream] = event["version"], event["hash"], event["at_ns"]
        self.events += 1
        self._policies += event["type"] == "policy.proposed"
        if stream.startswith("intent/"):
            intent = stream.removeprefix("intent/")
            assert event["at_ns"] >= at_ns
            assert self.states.get(intent) not in ENDINGS or event["state"] in ENDINGS
            self.states[intent] = event["state"]
            if "id" in facts and event["type"] not in ("timer.fired", "spans.observed"):
                self.commands[intent, facts["id"]] += 1
            if handle := getattr(self, "_" + event["type"].replace(".", "_"), None):
                handle(intent, facts, event)

    def _approval_given(self, intent, facts, _):
        if facts["approve"]:
            self._approved.add((intent, facts["step"]))

    def _step_ruled(self, intent, facts, event):
        self.rulings.setdefault((intent, event["command"]), facts["ruling"])
        for contract in event.get("content", {}).get("contracts", ()):
            assert facts["policy"] == f"shop@{self._policies}"
            action, params = (intent, contract["action_id"]), contract["params"]
            self.unsettled.add(action)
            if contract["action_type"] == "pay":
                small = params["amount"] <= self._thresholds[self._policies - 1]
                assert small or (intent, facts["step"]) in self._approved
                assert not self._paying[params["order"]], "An order was paid twice."
                self._paying[params["order"]].add(action)
                self._orders[action] = params["order"]

    def _action_reported(self, intent, facts, _):
        if facts["status"] == "FAILED" and (action := (intent, facts["action_id"])) in self._orders:
            self._paying[self._orders[action]].discard(action)

    def _action_settled(self, intent, facts, _):
        self.unsettled.discard((intent, facts["action_id"]))

    def _spans_observed(self, intent, facts, _):
        self.spans[intent] += len(facts["spans"])
        self.tokens += sum(it.get("input_tokens", 0) for it in facts["spans"])

    def _verdict_given(self, intent, facts, _):
        self.verdicts[intent] = facts["verdict"]

    def figures(self):
        states, wrong = (
            Counter(self.states.values()),
            {it for it, v in self.verdicts.items() if v == "wrong"},
        )
        return {name: states[name] for name in ENDINGS} | {
            "intents": len(self.states),
            "false_successes": sum(self.states[it] == "completed" for it in wrong),
            "input_tokens": self.tokens,
        }


@pytest.mark.usefixtures("either_store")
@pytest.mark.parametrize("seed", range(RUNS))
def test_no_fault_breaks_an_invariant(folder, seed):
    settings = settings_from(folder)
    simulation = Simulation(settings, seed)
    for quarter in (1, 2, 3, 4):
        simulation.run(COMMANDS * quarter // 4)
        if quarter == 2:  # ClickHouse sees the intents half done, and is stopped
            with brainloop.open(folder, clock=lambda: 0) as client:
                assert client.kpis()["intents"]
    simulation.finish()

    audit = Audit(simulation.thresholds)
    with closing(open_recorder(settings)) as recorder:
        for data in events_of(recorder):
            audit.take(data)
    opened_by_a_span = {(trace, trace): None for trace in simulation.spans}
    assert audit.commands == Counter(list(simulation.accepted | opened_by_a_span))
    assert audit.spans == simulation.spans
    assert all(audit.rulings[key] == it for key, it in simulation.accepted.items() if it)
    assert not [it for it in audit.unsettled if audit.states[it[0]] not in ENDINGS], "A lost timer"
    with brainloop.open(folder, clock=simulation.clock) as client:
        kpis = figures(client.kpis())
        assert {name: kpis[name] for name in audit.figures()} == audit.figures()
        client.rebuild()
        for name, value in figures(client.kpis()).items():  # a mean's last bit depends on order
            assert kpis[name] == (pytest.approx(value, 1e-12) if type(value) is float else value)
        replay = client.replay()
        assert (replay.replayed, replay.diverged) == (len(audit.states), 0)
        assert client.verify().ok

    seen = {name: simulation.seen[name] for name in ("commands", *FAULTS, "held", "rejected")}
    print(json.dumps(seen | {"events": audit.events, "intents": len(audit.states)}))
    assert all(seen.values())
