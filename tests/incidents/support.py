import json

from brainloop.domain.commands import Intent, Run, Verdict
from brainloop.domain.requests import PolicyText
from brainloop.domain.spans import Span
from tests.domain.world import ACTIONS
from tests.support import act


def draft(**sections):
    """A keyword that names an action adds to that action's declaration."""
    actions = {name: declared | sections.pop(name, {}) for name, declared in ACTIONS.items()}
    return PolicyText(text=json.dumps({"name": "p", "actions": actions, **sections}))


def do(client, intent_id, action, params, output=None, status="SUCCESS"):
    """Opens the intent if it is new. Returns the ruling."""
    client.open_intent("Pay", id=intent_id, agent="bot")
    answer = client.propose(intent_id, act(action, params))
    for contract in answer.contracts:
        client.report(intent_id, contract.action_id, status, output=output)
    return answer


def call(name, params, at_s=None, **fields):
    times = {"start_ns": at_s * 10**9, "end_ns": at_s * 10**9} if at_s else {}
    return {"kind": "tool", "name": name, "params": params, **times, **fields}


def observe(client, intent_id, *calls, verdict=None, **fields):
    spans = [Span(id=f"s{n}", **it) for n, it in enumerate([*calls, {"kind": "run"}])]
    intent = Intent(id=intent_id, goal="Pay", **{"agent": "bot"} | fields)
    given = verdict and Verdict(id="v", verdict=verdict)
    client.send(None, Run(intent=intent, spans=tuple(spans), verdict=given))
