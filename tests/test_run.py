import asyncio
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import brainloop
from brainloop import ActionContext, ActionFailed, BrainLoopError, Harness
from tests.support import ROOT, SUPPORT_POLICY, eventually


class Desk:
    def __init__(self, total=42.5, look_up=None, pay=None):
        self.harness, self.paid = Harness(), []

        @self.harness.action
        def look_up_order(context: ActionContext, order):
            look_up and look_up(context)
            return {"order": order, "total": total}

        @self.harness.action
        def refund(order, amount):
            self.paid.append(amount)
            pay and pay()
            return {"refunded": amount}

    def brain(self, briefing):
        if not briefing.results["look_up_order"]:
            return briefing.act("look_up_order", {"order": "W1"}, reason="Find it.")
        if not briefing.results["refund"]:
            params = {"order": "W1", "amount": briefing.results["look_up_order"][-1]["total"]}
            return briefing.act("refund", params, reason="Broken.", next_stage="refund")
        return briefing.finish(reason="Paid.")

    def run(self, client, **options):
        options = {"id": "i1", "agent": "support", "brain": self.brain} | options
        return client.run("Refund W1", harness=self.harness, **options)


def test_the_quickstart_runs_twice_and_refunds_once(folder, cli):
    command = [sys.executable, ROOT / "examples" / "quickstart.py"]
    for _ in range(2):
        printed = subprocess.check_output(command, env=os.environ | {"BRAINLOOP_DATA": str(folder)})
        assert printed == b"ticket-7731 completed\n"
    assert cli("kpi", "--json").json["actions"] == 2


def test_a_held_step_returns_and_resumes_after_approval(client):
    desk = Desk(total=180)
    [wait] = desk.run(client).waiting
    assert (wait.rule, desk.run(client).state, desk.paid) == ("large-refund", "waiting_human", [])

    client.approve("i1", wait.step)
    assert (desk.run(client).state, desk.paid) == ("completed", [180])


def test_over_http_it_can_wait_for_the_person(client, server):
    desk = Desk(total=180)

    async def both():
        async with brainloop.AsyncClient(server.url, server.key("support", "agent")) as agent:
            await agent.open_intent("Refund W1", id="i1")
            running = asyncio.ensure_future(desk.run(agent, wait=True))
            [wait] = await asyncio.to_thread(eventually, lambda: client.intent("i1").waiting)
            client.approve("i1", wait.step, params={"amount": 90})
            return await running

    assert (asyncio.run(both()).state, desk.paid) == ("completed", [90])


def test_a_retry_keeps_its_action_id(client):
    attempts = []

    def flaky(context):
        attempts.append((context.action_id, context.attempt))
        if context.attempt == 1:
            raise ActionFailed("Busy.")

    assert Desk(look_up=flaky).run(client).state == "completed"
    assert attempts == [(attempts[0][0], 1), (attempts[0][0], 2)]


def test_a_write_that_raises_goes_to_a_person_and_is_not_repeated(client):
    desk = Desk(pay=lambda: 1 / 0)
    [wait] = desk.run(client).waiting
    assert (wait.needs, wait.code, desk.run(client).state) == (
        "recovery",
        "ZeroDivisionError",
        "waiting_human",
    )

    client.reconcile("i1", wait.step, happened=True, output={"refunded": 42.5})
    assert (desk.run(client).state, desk.paid) == ("completed", [42.5])


def test_a_runner_that_died_in_a_write_is_not_followed_by_a_second_write(client):
    desk = Desk(pay=sys.exit)
    with pytest.raises(SystemExit):
        desk.run(client)
    assert (desk.run(client).state, desk.paid) == ("waiting_human", [42.5])


def test_a_brain_that_is_always_rejected_is_told_why_and_then_stopped(client):
    told = []

    def boastful(briefing):
        told.append(briefing.rejection and briefing.rejection.code)
        return briefing.finish(reason="Trust me.")

    assert Desk().run(client, brain=boastful).state == "failed"
    assert told == [None] + ["ERR_NOT_DONE"] * 4


def test_a_halt_leaves_the_intent_open(client):
    desk = Desk()
    client.halt("support")
    assert desk.run(client).rejection.code == "ERR_HALTED"
    client.halt("support", lift=True)
    assert desk.run(client).state == "completed"


def test_without_a_policy_nothing_runs(folder):
    desk = Desk()
    with brainloop.open(folder) as client:
        with pytest.raises(BrainLoopError, match="ERR_POLICY_MISSING"):
            desk.run(client)
        client.apply_policy(SUPPORT_POLICY)
        assert desk.run(client, environment={"shift": "night"}).state == "completed"
        assert client.events("i1")[1]["content"]["environment"] == {"shift": "night"}


def test_the_same_id_with_another_goal_is_refused(client):
    desk = Desk()
    desk.run(client)
    with pytest.raises(BrainLoopError, match="ERR_ID_REUSED"):
        client.run("Another", id="i1", agent="support", brain=desk.brain, harness=desk.harness)


def test_an_agent_loads_no_server_side_and_in_process_no_clickhouse(folder):
    script = f"""
import sys, brainloop
brainloop.Client, brainloop.Harness
print(sorted({{"eventsourcing", "fastapi"}} & sys.modules.keys()))
brainloop.open({str(folder)!r}).open_intent("Go", agent="a")
print(sorted({{"chdb", "pandas", "streamlit", "fastapi"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"[]\n[]\n"


def test_a_halt_of_a_misspelt_action_is_refused(client):
    with pytest.raises(BrainLoopError, match="look_up_order, refund"):
        client.halt("support", action="refnd")


def test_a_web_page_in_place_of_the_api_is_named_as_that():
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Page) as page:
        threading.Thread(target=page.handle_request).start()
        with pytest.raises(BrainLoopError, match="not BrainLoop's API"):
            brainloop.Client(f"http://127.0.0.1:{page.server_port}", "key").caller()


def test_a_runner_cannot_call_its_intent_a_gate_s(client):
    with pytest.raises(BrainLoopError, match="no option 'gated'"):
        Desk().run(client, gated=True)


def test_a_brain_cannot_replace_the_environment_that_it_was_shown(client):
    def brain(briefing):
        return briefing.give_up(reason="No.", environment={"shift": "day"})

    Desk().run(client, brain=brain, environment={"shift": "night"})
    assert client.events("i1")[1]["content"]["environment"] == {"shift": "night"}
