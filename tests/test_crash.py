import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import urllib3

import brainloop
from tests.support import SUPPORT_POLICY, Server, eventually


class Agent:
    """Sends commands until the server dies. Its first, next time, is the one left unanswered."""

    def __init__(self, name):
        self.acknowledged = []
        self._script = self._commands(name)
        self.pending = next(self._script)

    def _commands(self, name):
        for n in count():
            intent = f"{name}-{n}"
            yield "/v1/intents", {"id": intent, "goal": "Look"}
            for k in range(3):
                actions = [{"action_type": "look_up_order", "params": {"order": f"W{k}"}}]
                decision = {"id": f"d{k}", "kind": "act", "reason": "Next.", "actions": actions}
                ruling = yield f"/v1/intents/{intent}/decisions", decision
                report = {"action_id": ruling["contracts"][0]["action_id"], "status": "SUCCESS"}
                yield f"/v1/intents/{intent}/reports", {"id": f"r{k}", **report}

    def run(self, server, key, stop):
        while not stop.is_set():
            try:
                response = server.request("POST", self.pending[0], key, json=self.pending[1])
            except urllib3.exceptions.HTTPError:
                return
            assert response.status == 200, response.data
            self.acknowledged.append((*self.pending, response.json()))
            self.pending = self._script.send(response.json())


def test_kill_9_loses_nothing_acknowledged_and_a_retry_doubles_nothing(folder, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(SUPPORT_POLICY.read_text().replace("timeout_s: 3", "timeout_s: 600"))
    with brainloop.open(folder) as local:
        local.apply_policy(policy)
        key = local.create_key("support", "agent").key
    agents, dice = [Agent(f"a{n}") for n in range(8)], random.Random(9)

    def acknowledged():
        return [it for agent in agents for it in agent.acknowledged]

    for last in [False] * 6 + [True]:
        server, stop = Server(folder), threading.Event()
        goals = [len(agent.acknowledged) + dice.randint(5, 40) for agent in agents]
        with ThreadPoolExecutor(len(agents)) as pool:
            running = [pool.submit(agent.run, server, key, stop) for agent in agents]
            try:
                eventually(
                    lambda goals=goals: all(
                        len(a.acknowledged) >= n for a, n in zip(agents, goals, strict=True)
                    )
                )
            finally:
                stop.set() if last else server.stop(signal.SIGKILL)
            [it.result() for it in running]

    with server, brainloop.open(folder) as local:
        for path, body, answer in dice.sample(acknowledged(), 100):
            assert server.request("POST", path, key, json=body).json() == answer
        recorded = [
            (intent, event["command"])
            for intent in {answer["id"] for *_, answer in acknowledged()}
            for event in local.events(intent)
            if "id" in event["facts"]
        ]
        assert sorted(recorded) == sorted((it["id"], body["id"]) for _, body, it in acknowledged())
        assert local.kpis()["attempts"] == sum("reports" in path for path, *_ in acknowledged())
        assert local.replay().diverged == 0
