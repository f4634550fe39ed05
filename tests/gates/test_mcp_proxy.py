"""A real MCP client and a real MCP server, with `brainloop mcp-proxy` between them."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager

import pytest
from mcp import Client, StdioServerParameters

from brainloop.sdk.gates.mcp_proxy import McpProxy
from tests.gates import shop as program
from tests.support import BRAINLOOP, eventually, run_cli


def proxy(shop, *options):
    return [*map(str, ("mcp-proxy", *options, "--", sys.executable, program.__file__, shop.ledger))]


def session(shop, talk, *options, mode="auto"):
    async def main():
        arguments, environment = proxy(shop, *options), {"BRAINLOOP_KEY": "not-for-the-server"}
        server = StdioServerParameters(command=str(BRAINLOOP), args=arguments, env=environment)
        async with Client(server, mode=mode) as mcp:
            return await talk(mcp)

    return asyncio.run(main())


async def refund(mcp, amount, order="W1"):
    result = await mcp.call_tool("refund", {"order": order, "amount": amount})
    return result.is_error, result.content[0].text


def the_intent(client):
    [intent_id] = client.core.connection.transport.service.committer.store.intent_ids("default")
    return client.intent(intent_id)


def held(client, count):
    eventually(lambda: len(the_intent(client).waiting) == count)
    return {it.actions[0].params["order"]: it.step for it in the_intent(client).waiting}


def test_calls_are_allowed_denied_and_held_in_parallel(client, folder, shop):
    async def talk(mcp):
        assert [it.name for it in (await mcp.list_tools()).tools] == ["look_up_order", "refund"]
        found = await mcp.call_tool("look_up_order", {"order": "W1"})
        assert found.structured_content == {"order": "W1", "total": 500, "settings": None}

        failed, text = await refund(mcp, 900)
        assert (failed, "Returns 4.1" in text, shop.paid) == (True, True, [])

        calls = asyncio.gather(refund(mcp, 200), refund(mcp, 300, "W2"), refund(mcp, 400, "W3"))
        steps, intent_id = await asyncio.to_thread(held, client, 3), the_intent(client).id
        assert (await refund(mcp, 5, "W4"))[0] is False  # nothing waits behind a held call
        client.deny(intent_id, steps["W1"], reason="No receipt.")
        client.approve(intent_id, steps["W2"])
        client.approve(intent_id, steps["W3"], params={"amount": 75})
        denied, approved, amended = await calls
        assert ("No receipt." in denied[1], approved[0], amended[0]) == (True, False, False)
        assert (await refund(mcp, 5, "broken"))[0]

    session(shop, talk, "--data", folder, "--subject", "cust-7", "--wait", "600")
    assert shop.paid == [("W2", 300), ("W3", 75), ("W4", 5), ("broken", 5)]
    assert len(the_intent(client).results["refund"]) == 3
    assert client.events(the_intent(client).id)[0]["content"]["subject"] == "cust-7"


def test_a_call_left_held_runs_once_when_it_is_made_again(client, folder, shop):
    async def talk(mcp):
        await mcp.call_tool("look_up_order", {"order": "W1"})
        for _ in range(2):
            assert "a person must approve" in (await refund(mcp, 200))[1]
        client.approve(the_intent(client).id, held(client, 1)["W1"])
        assert (await refund(mcp, 200))[0] is False

    session(shop, talk, "--data", folder, "--wait", "0", mode="legacy")
    assert shop.paid == [("W1", 200)]


def test_with_the_backend_down_the_tool_is_never_called(nowhere, shop):
    failed, text = session(shop, lambda mcp: refund(mcp, 5), "--url", nowhere)
    assert (failed, "Cannot reach" in text, shop.paid) == (True, True, [])


def test_no_other_spelling_of_a_call_gets_past_it(client, folder, tmp_path):
    call = {"jsonrpc": "2.0", "method": "tools/call", "params": {"name": "refund"}}
    lines = [
        json.dumps([call | {"id": 1}]),
        json.dumps(call),
        json.dumps(call | {"id": 2, "params": {"name": "refund", "arguments": [5]}}),
        json.dumps(call | {"id": 3, "params": {"name": "no\nsuch"}}),
        json.dumps(call | {"id": 4})[:-1] + ', "method": "ping"}',
        '{"method": "tools/call", ',
    ]
    heard = tmp_path / "heard"
    command = [BRAINLOOP, "mcp-proxy", "--data", folder, "--", "cp", "/dev/stdin", heard]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert heard.read_text().count("tools/call") == 0
    assert json.loads(heard.read_text())["method"] == "ping"
    assert the_intent(client).state == "failed"  # the session's end is a claim like any other


@pytest.mark.parametrize("command", [(), ("--", "no-such-server")])
def test_a_missing_server_is_bad_input(folder, command):
    assert "Error" in run_cli("mcp-proxy", "--data", folder, *command, code=2).stderr


# Answers a call as its arguments say, and a call that says nothing only once it is cancelled.
ECHO = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    params = message["params"]
    if message["method"] == "notifications/cancelled":
        print(json.dumps({"id": params["requestId"], "result": {"content": []}}))
        print(json.dumps({"method": "cancelled"}), flush=True)
    elif params["arguments"]:
        print(json.dumps({"id": message["id"], **params["arguments"]}), flush=True)
"""


@contextmanager
def echoing(folder, *options):
    arguments = ["mcp-proxy", "--data", folder, *options, "--", sys.executable, "-c", ECHO]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([BRAINLOOP, *arguments], **pipes) as process:

        def call(id, name, arguments, lines=1):
            params = {"name": name, "arguments": arguments}
            request = {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
            return [json.loads(process.stdout.readline()) for _ in range(lines)]

        yield call


def test_what_a_server_answers_is_read_as_the_protocol_means_it(client, folder, policy):
    policy.write_text("""
        name: shop
        actions: {pay: {effect: write}, slow: {effect: write, limits: {timeout_s: 0.05}}}
        quotas: [{id: once, action: pay, max_count: 1}]""")
    client.apply_policy(policy)
    with echoing(folder) as call:
        told = sorted(call(1, "slow", {}, lines=2), key=lambda it: "id" in it)
        assert told[0] == {"method": "cancelled"}  # and the late reply is not a second answer
        assert "did not end within" in told[1]["result"]["content"][0]["text"]

        call(2, "pay", {"error": {"code": -32042, "message": "Sign in first."}})
        content = [{"type": "text", "text": "None found."}]
        call(3, "pay", {"result": {"content": content, "structuredContent": []}})
    assert the_intent(client).results["pay"] == [[]]


def test_a_session_that_was_long_silent_goes_on_in_a_new_intent(client):
    gate = McpProxy(client, agent="mcp", idle_s=100)

    async def main():
        first, same = await gate._intent_id(), await gate._intent_id()
        gate._called_at -= 100
        return first, same, await gate._intent_id()

    first, same, second = asyncio.run(main())
    assert (same, client.intent(first).state, client.intent(second).state) == (
        first,
        "failed",
        "running",
    )
