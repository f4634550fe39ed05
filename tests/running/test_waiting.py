import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import brainloop
from brainloop import ActionFailed, BrainLoopError
from tests.running.test_leases import trips
from tests.support import Server, eventually
from tests.test_run import Desk


@pytest.fixture
def background():
    with ThreadPoolExecutor() as threads:
        yield threads.submit


def test_a_waiting_runner_asks_once_and_is_woken_by_another_process(
    either_store, client, cli, monkeypatch, background
):
    monkeypatch.setattr("brainloop.sdk.runner.LONG_POLL_S", 60)
    desk, made = Desk(total=180), trips(client, monkeypatch)
    step = desk.run(client).waiting[0].step
    running = background(desk.run, client, wait=True)
    eventually(lambda: "change" in made)
    cli("approve", "i1", step)
    assert (running.result().state, desk.paid) == ("completed", [180])
    assert made.count("change") == 2  # the wait, and a fresh look once the lease is taken


def test_it_gives_up_waiting_when_the_time_is_up(client):
    assert Desk(total=180).run(client, wait=0.05).state == "waiting_human"


@pytest.mark.parametrize("action", [None, "refund"])
def test_a_halted_runner_proposes_nothing_until_the_halt_is_lifted(client, background, action):
    desk = Desk()
    client.halt("support", action=action)
    client.open_intent("Refund W1", id="i1", agent="support")
    running = background(desk.run, client, wait=True)
    eventually(lambda: client.intent("i1").rejection)
    client.halt("another")
    client.halt("support", action=action, lift=True)
    assert running.result().state == "completed"
    assert sum(it["facts"].get("code") == "ERR_HALTED" for it in client.events("i1")) == 1


def test_a_cancel_ends_the_wait_for_a_retry(client, background):
    def busy(_):
        raise ActionFailed("Busy.")

    def brain(briefing):
        plan = {"retry_times": 1, "retry_delay_ms": 3_600_000}
        return briefing.act("look_up_order", {"order": "W1"}, reason="Find.", fallback_plan=plan)

    client.open_intent("Refund W1", id="i1", agent="support")
    running = background(Desk(look_up=busy).run, client, brain=brain)
    eventually(lambda: client.intent("i1").state == "retrying")
    client.cancel("i1")
    assert running.result().state == "cancelled"


def test_waiters_hold_no_server_thread_and_do_not_hold_up_its_end(client, folder):
    client.open_intent("Wait", id="i1", agent="support")
    view = client.intent("i1")

    async def main(server):
        async with brainloop.AsyncClient(server.url, server.key("support", "agent")) as agent:
            waiters = asyncio.gather(*(agent.watch(view, seconds=60) for _ in range(150)))
            descriptors = Path(f"/proc/{server.process.pid}/fd")
            await asyncio.to_thread(eventually, lambda: len(list(descriptors.iterdir())) > 150)
            await agent.caller()
            assert len(list(descriptors.with_name("task").iterdir())) < 20
            client.pause("i1")
            woken = await waiters
            assert {it.state for it in woken} == {"paused"}

            last = asyncio.ensure_future(agent.watch(woken[0], seconds=60))
            await agent.caller()
            assert await asyncio.to_thread(server.stop) == 0
            last.cancel()

    with Server(folder) as server:
        asyncio.run(main(server))


def test_a_report_outlasts_an_outage_and_is_shipped_by_itself(client, folder, monkeypatch):
    monkeypatch.setattr("brainloop.sdk.transport._RETRY_AFTER_S", ())
    monkeypatch.setattr("brainloop.sdk.keeper._SHIP_EVERY_S", 0.1)
    server = Server(folder)
    desk = Desk(pay=lambda: server.stop(signal.SIGKILL))
    with server.client("support", "agent") as agent:
        with pytest.raises(BrainLoopError, match="ERR_UNAVAILABLE"):
            desk.run(agent, lease_s=0.5)
        with Server(folder, port=server.url.rpartition(":")[2]):
            eventually(lambda: "refund" in client.intent("i1").results)
            assert (desk.run(agent).state, desk.paid) == ("completed", [42.5])


@pytest.mark.parametrize("lost", ["request", "answer"])
def test_a_waiting_runner_outlasts_an_outage_at_every_trip(client, monkeypatch, lost):
    transport, failed = client.core.connection.transport, set()
    send = transport.send

    async def flaky(operation, request, path):
        if request in failed or threading.current_thread() is not threading.main_thread():
            return await send(operation, request, path)
        failed.add(request)
        if lost == "answer":
            await send(operation, request, path)
        raise BrainLoopError("ERR_UNAVAILABLE", "The database is restarting.")

    monkeypatch.setattr("brainloop.sdk.runner._MOMENT_S", 0.001)
    monkeypatch.setattr(transport, "send", flaky)
    desk = Desk()
    assert (desk.run(client, wait=True).state, desk.paid) == ("completed", [42.5])
    monkeypatch.undo()
    assert (len(failed) >= 6, len(client.events("i1"))) == (True, 12)
