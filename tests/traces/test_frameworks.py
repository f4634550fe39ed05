import os
import subprocess
import sys

import pytest

from tests.gates.scripted import GOAL
from tests.gates.shop import POLICY
from tests.support import ROOT


@pytest.mark.parametrize("framework", ["LangChain", "OpenAIAgents", "PydanticAI"])
def test_the_stock_exporter_delivers_a_live_run_and_a_gated_one_counts_once(
    project, tmp_path, framework
):
    (tmp_path / "policy.yaml").write_text(POLICY)
    project.client.apply_policy(tmp_path / "policy.yaml")
    url, key = project.server.url, project.key("agent", "shop")
    exporter = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": url,
        "OTEL_EXPORTER_OTLP_HEADERS": f"Authorization=Bearer%20{key}",
    }
    gate = {"BRAINLOOP_URL": url, "BRAINLOOP_KEY": key, "LANGSMITH_TRACING": "false"}
    command = [sys.executable, "-m", "tests.traces.live", framework, tmp_path / "ledger"]
    subprocess.run(command, cwd=ROOT, env=os.environ | exporter | gate, check=True)

    counted = ("intents", "completed", "actions", "input_tokens", "output_tokens")
    assert project.figures(*counted, agent="shop") == (2, 2, 4, 60, 12)
    [bare] = [it for it in project.client.intents() if it.id != "i1"]
    calls = [it for it in project.story(bare.id).spans if it.kind == "tool"]
    assert [(it.name, it.params["order"]) for it in calls] == [
        ("look_up_order", "W1"),
        ("refund", "W1"),
    ]
    assert (calls[1].params["amount"], calls[1].output) == (50, {"refunded": 50})
    # That scripted model reports no input.
    assert bare.goal == ("Agent workflow" if framework == "OpenAIAgents" else GOAL)
