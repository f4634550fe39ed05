"""The Loop behind the real store."""

from brainloop import ActionRequest, StatusReport, StepDecision
from brainloop.domain.commands import Control
from brainloop.harness.pace import finish
from tests.support import eventually

POLICY = "name: p\nactions: {pay: {effect: write, fallback_plan: {retry_times: 0}}}"


def send(client, command):
    return finish(client.core.connection.send(command, "i1")).answer


def test_a_repeat_gets_the_same_answer_however_many_events_the_command_caused(client, tmp_path):
    (path := tmp_path / "p.yaml").write_text(POLICY)
    client.apply_policy(path)
    client.open_intent("Pay", id="i1", agent="bot")
    actions = (ActionRequest(action_type="pay"),) * 20
    step = StepDecision(id="d1", kind="act", reason="All are due.", actions=actions)
    for n, contract in enumerate(send(client, step).contracts):
        send(client, StatusReport(id=f"r{n}", action_id=contract.action_id, status="FAILED"))
    cancel = Control(id="c1", do="cancel")
    first = send(client, cancel)
    assert (first.state, send(client, cancel)) == ("cancelled", first)


def test_an_intent_whose_agent_says_nothing_ends_by_itself(client):
    client.open_intent("Pay", id="i1", agent="bot", gated=True, idle_s=0.01)
    assert eventually(lambda: client.intent("i1").cause) == "abandoned"
