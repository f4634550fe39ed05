import json

import pytest

from brainloop import BrainLoopError
from brainloop.domain.policy_file import parse_policy
from brainloop.ingest.importer import Importer
from brainloop.ingest.transcripts import Options
from tests.support import SUPPORT_POLICY, looked_up, real_data, run_cli
from tests.traces.otlp import span, tool


def drafted(project, **filters):
    text = project.client.draft_policy(**filters).text
    return text, parse_policy(text, "draft.yaml")


def test_a_draft_has_the_actions_seen_with_their_schemas_and_timeouts(project):
    def refund(n):
        params = {"order": "Zoe's", "amount": n, "lines": [{"sku": None if n % 2 else "a"}]}
        return tool(n, "refund", json.dumps(params | ({"note": ""} if n == 2 else {})), at=(0, n))

    odd = "no: #1 ✓"
    others = (
        tool(20, "getOrder", '{"order": "W1"}'),
        tool(21, "find_and_delete"),
        tool(22, odd, "text"),
    )
    project.send(span(1), *map(refund, range(2, 12)), *others, resource={"service.name": "shop"})

    text, policy = drafted(project)

    effects = {name: it.effect for name, it in policy.actions.items()}
    assert effects == {
        "refund": "write",
        "getOrder": "read",
        "find_and_delete": "write",
        odd: "write",
    }
    sku = {
        "type": "object",
        "required": ["sku"],
        "properties": {"sku": {"type": ["null", "string"]}},
    }
    assert policy.actions["refund"].params == {
        "type": "object",
        "required": ["order", "amount", "lines"],
        "properties": {
            "order": {"type": "string"},
            "amount": {"type": "number"},
            "lines": {"type": "array", "items": sku},
            "note": {"type": "string"},
        },
    }
    assert policy.actions["refund"].limits.timeout_s == 33  # three times the p99 of 2 to 11 s
    seen_once = policy.actions["getOrder"]
    assert (seen_once.limits.timeout_s, "required" in seen_once.params) == (None, False)
    assert (policy.name, policy.agents) == ("shop", ("shop",))
    assert ("Zoe" in text, "amount was from 2 to 11" in text) == (False, True)


def test_governed_history_is_drafted_from_too_and_none_is_an_error(project):
    project.client.apply_policy(SUPPORT_POLICY)
    looked_up(project.client, "i1")

    assert list(drafted(project)[1].actions) == ["look_up_order"]
    with pytest.raises(BrainLoopError, match="has called a tool"):
        drafted(project, agent="another")


def test_a_draft_from_real_runs_passes_its_backtest_and_overwrites_no_file(project, tmp_path):
    Importer(Options(), project.client.send_all).run(
        [real_data("tau2/gpt-4.1_telecom.json.gz")], id
    )
    file = tmp_path / "draft.yaml"
    server = ("--url", project.server.url, "--key", project.key("viewer"))
    arguments = (*server, "policy", "draft", "-o", file)

    assert "from 40 intents" in run_cli(*arguments).stdout
    assert "exists" in run_cli(*arguments, code=2).stderr

    found = project.client.backtest(file)
    assert (found.intents, found.denied.intents, found.asked.intents) == (40, 0, 0)
    project.client.apply_policy(file)
