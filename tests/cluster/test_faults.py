"""Kills each part of a cluster in turn, under load. BRAINLOOP_TEST_BROKERS=3 is the longer run."""

import json
import os
import random
import signal
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, suppress
from itertools import count

import urllib3
from kafka import KafkaAdminClient

import brainloop
from services.kafka import Kafka
from tests.cluster.conftest import Topic
from tests.support import Server, eventually, log_of

BROKERS = int(os.environ.get("BRAINLOOP_TEST_BROKERS", "1"))
SEED = int(os.environ.get("BRAINLOOP_TEST_SEED", "3"))
POLICY = """
name: work
actions:
  work: {effect: read, limits: {timeout_s: 3600}, fallback_plan: {retry_times: 1}}
"""


class Agent(threading.Thread):
    """Sends each command to any node until one acknowledges it, and counts for itself."""

    def __init__(self, name, nodes, key, stop):
        super().__init__(name=name, daemon=True)
        self._nodes, self._key, self._stopping = nodes, key, stop
        self._dice = random.Random(f"{SEED} {name}")
        self.acknowledged, self.counts, self.finished = defaultdict(list), Counter(), False

    def run(self):
        for n in count():
            if self._stopping.is_set():
                break
            self._work(f"{self.name}-{n}")
        self.finished = True

    def _work(self, intent):
        self._send(intent, "", {"id": intent, "goal": "Work", "agent": "a"}, "intents")
        for step in range(self._dice.randint(1, 3)):
            actions = [{"action_type": "work", "params": {"step": step}}]
            decision = {"id": f"d{step}", "kind": "act", "reason": "Next.", "actions": actions}
            [contract] = self._send(intent, "decisions", decision, "actions")["contracts"]
            report = {"id": f"r{step}", "action_id": contract["action_id"], "status": "SUCCESS"}
            self._send(intent, "reports", report, "attempts")
        kind, ending = self._dice.choice([("finish", "completed"), ("give_up", "failed")])
        self._send(intent, "decisions", {"id": "end", "kind": kind, "reason": "Over."}, ending)
        verdict = self._dice.choice(["right", "wrong"])
        self._send(intent, "verdicts", {"id": "v", "verdict": verdict}, "verified")
        self.counts["false_successes"] += (ending, verdict) == ("completed", "wrong")

    def _send(self, intent, route, body, counted):
        path = f"/v1/intents/{intent}/{route}" if route else "/v1/intents"
        while True:
            time.sleep(0.02)
            with suppress(urllib3.exceptions.HTTPError):
                response = random.choice(self._nodes).request("POST", path, self._key, json=body)
                if response.status != 503:
                    assert response.status == 200, response.data
                    self.acknowledged[intent].append(body["id"])
                    self.counts[counted] += 1
                    return response.json()


def test_nothing_acknowledged_is_lost(
    postgres_server, postgres, clickhouse_server, clickhouse, request, tmp_path, monkeypatch
):
    with ExitStack() as stack:
        if BROKERS == 1:
            kafka = request.getfixturevalue("kafka_server")
        else:
            kafka = stack.enter_context(Kafka(tmp_path, BROKERS))
        topic = Topic(kafka.servers, "brainloop.faults")
        monkeypatch.setenv("BRAINLOOP_KAFKA", topic.servers)
        monkeypatch.setenv("BRAINLOOP_TOPIC", topic.name)
        (tmp_path / "policy.yaml").write_text(POLICY)
        with brainloop.open(tmp_path) as local:
            local.apply_policy(tmp_path / "policy.yaml")
            key = local.create_key("ops", "admin").key

        def start(role):
            return stack.enter_context(Server(tmp_path / f"node-{next(numbers)}", "--role", role))

        numbers, dice, stop = count(), random.Random(SEED), threading.Event()
        running = {role: [start(role), start(role)] for role in ("api", "relay", "projector")}
        agents = [Agent(f"a{n}", running["api"], key, stop) for n in range(4)]
        stack.callback(stop.set)
        [agent.start() for agent in agents]

        def writes_go_on():
            goals = [(it, it.counts.total() + dice.randint(10, 30)) for it in agents]
            eventually(lambda: all(it.counts.total() >= goal for it, goal in goals), 120)

        def figures_go_on():
            """Every API node knows of as many intents as were acknowledged just now."""
            acknowledged = sum(it.counts["intents"] for it in agents)

            def current():
                answers = [it.request("GET", "/v1/kpis", key).json() for it in running["api"]]
                return all(it.get("intents", -1) >= acknowledged for it in answers)

            eventually(current, 180)

        for role, nodes in running.items():
            writes_go_on()
            nodes[0].stop(signal.SIGKILL)  # of the relays, it is the active one
            writes_go_on()
            if role != "api":
                figures_go_on()
            nodes[0] = start(role)

        with closing(KafkaAdminClient(bootstrap_servers=topic.servers)) as admin:
            leader = admin.describe_topics([topic.name])[0]["partitions"][0]["leader_id"]
        for service in (kafka.brokers[leader - 1], postgres_server, clickhouse_server):
            writes_go_on()
            service.kill()
            try:
                time.sleep(1) if service is postgres_server else writes_go_on()
                if BROKERS > 1 and service in kafka.brokers:
                    figures_go_on()
            finally:
                service.start()
            figures_go_on()

        stop.set()
        [agent.join(120) for agent in agents]
        assert all(agent.finished for agent in agents)
        figures_go_on()
        kpis = running["api"][0].request("GET", "/v1/kpis", key).json()
        counted = sum((agent.counts for agent in agents), Counter())
        assert {name: kpis[name] for name in counted} == counted

        first_seen = list(dict.fromkeys(it.value for it in topic.records()))
        assert sorted(first_seen) == sorted(log_of(tmp_path))
        versions, commands = defaultdict(list), defaultdict(dict)
        for event in map(json.loads, first_seen):
            versions[event["stream"]].append(event["version"])
            if event["stream"].startswith("intent/"):
                commands[event["stream"][7:]][event["command"]] = None
        assert all(it == list(range(1, len(it) + 1)) for it in versions.values())
        acknowledged = {name: ids for it in agents for name, ids in it.acknowledged.items()}
        assert {name: list(ids) for name, ids in commands.items()} == acknowledged
        with brainloop.Client(running["api"][1].url, key) as client:
            assert client.replay().diverged == 0
        print(f"{len(first_seen):,} events, {len(topic.records()):,} records, {dict(counted)}")
