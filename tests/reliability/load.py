"""Agents that keep a real server busy, and know what it has acknowledged."""

import json
from collections import Counter
from itertools import count

import urllib3

import brainloop
from tests.support import log_of

POLICY = """
name: work
actions:
  work: {effect: read, limits: {timeout_s: 36000}, fallback_plan: {retry_times: 1}}
"""


def prepare(folder):
    """Puts the policy in force, and gives a key."""
    file = folder.with_name("work.policy.yaml")
    file.write_text(POLICY)
    with brainloop.open(folder) as local:
        local.apply_policy(file)
        return local.create_key("ops", "admin").key


class Agent:
    """A command that gets no answer, or a 503, is the first that it sends next time."""

    def __init__(self, name, key, output=""):
        self.acknowledged, self.counts = [], Counter()
        self._key, self._script = key, self._commands(name, output)
        self._pending = next(self._script)

    def _commands(self, name, output):
        for n in count():
            intent, at = f"{name}-{n}", f"/v1/intents/{name}-{n}"
            yield "intents", "/v1/intents", {"id": intent, "goal": "Work", "agent": "a"}
            for k in range(3):
                actions = [{"action_type": "work", "params": {"step": k}}]
                decision = {"id": f"d{k}", "kind": "act", "reason": "Next.", "actions": actions}
                [contract] = (yield "actions", f"{at}/decisions", decision)["contracts"]
                report = {"id": f"r{k}", "action_id": contract["action_id"], "status": "SUCCESS"}
                yield "attempts", f"{at}/reports", report | {"output": output}
            yield "completed", f"{at}/decisions", {"id": "end", "kind": "finish", "reason": "Done."}
            yield "verified", f"{at}/verdicts", {"id": "v", "verdict": "right"}

    def step(self, server):
        """Whether the command was acknowledged."""
        figure, path, body = self._pending
        try:
            response = server.request("POST", path, self._key, json=body)
        except urllib3.exceptions.HTTPError:
            return False
        if response.status == 503:
            return False
        assert response.status == 200, response.data
        self.acknowledged.append((path, body, response.json()))
        self.counts[figure] += 1
        self._pending = self._script.send(response.json())
        return True


def check_nothing_is_lost_or_doubled(folder, agents):
    """Each agent's last command must have been acknowledged. Gives the number of commands."""
    sent = [(answer["id"], body["id"]) for it in agents for _, body, answer in it.acknowledged]
    recorded = [
        (event["stream"].removeprefix("intent/"), event["command"])
        for event in map(json.loads, log_of(folder))
        if event["stream"].startswith("intent/a") and "id" in event["facts"]
    ]
    assert sorted(recorded) == sorted(sent)
    counts = sum((it.counts for it in agents), Counter())
    with brainloop.open(folder) as local:
        kpis = local.kpis(agent="a")
        assert {name: kpis[name] for name in counts} == counts
        assert local.replay().diverged == 0
        assert local.verify().ok
    return len(sent)
