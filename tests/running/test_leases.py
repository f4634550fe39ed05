import asyncio
import threading

import pytest

import brainloop
from brainloop import ActionRequest, BrainLoopError
from tests.test_run import Desk


def leases(client):
    return client.core.connection.transport.service.committer.store.recorder.rows(
        "SELECT stream FROM leases"
    )


def trips(client, monkeypatch):
    transport, names = client.core.connection.transport, []
    send = transport.send
    monkeypatch.setattr(transport, "send", lambda *it: names.append(it[0].name) or send(*it))
    return names


@pytest.mark.parametrize(("total", "commands", "events"), [(42.5, 6, 12), (180, 4, 7)])
def test_a_lease_costs_no_trip_and_no_event(client, monkeypatch, total, commands, events):
    made = trips(client, monkeypatch)
    Desk(total).run(client, lease_s=600)
    assert made == ["commands"] * commands
    assert (len(client.events("i1")), leases(client)) == (events, [])


@pytest.mark.parametrize("stage", ["look_up", "pay"])
def test_a_second_runner_leaves_a_slow_one_alone(client, folder, stage):
    entered, leave = threading.Event(), threading.Event()
    slow, second = Desk(**{stage: lambda *_: (entered.set(), leave.wait())}), Desk()
    first = threading.Thread(target=slow.run, args=(client,), kwargs={"lease_s": 4})
    first.start()
    entered.wait()
    with brainloop.open(folder) as other:
        state = second.run(other, brain=lambda _: 1 / 0).state
    leave.set()
    first.join()
    assert (state, slow.paid, second.paid) == ("waiting_external", [42.5], [])
    assert len(client.events("i1")) == 12


def test_of_racing_runners_only_one_thinks(either_store, client, folder):
    desk, thoughts = Desk(), []

    async def brain(briefing):
        thoughts.append(briefing.intent.version)
        await asyncio.sleep(0.01)
        return desk.brain(briefing)

    async def race():
        async with brainloop.open_async(folder) as both:
            runs = [desk.run(both, brain=brain, wait=True, lease_s=600) for _ in range(4)]
            return await asyncio.gather(*runs)

    assert {it.state for it in asyncio.run(race())} == {"completed"}
    assert (desk.paid, len(thoughts)) == ([42.5], 3)


def test_a_runner_that_raises_lets_go_at_once(client):
    desk = Desk()
    with pytest.raises(ZeroDivisionError):
        desk.run(client, brain=lambda _: 1 / 0, lease_s=3600)
    assert (desk.run(client).state, leases(client)) == ("completed", [])


def test_a_runner_that_lost_its_lease_still_reports_what_it_did(
    either_store, client, folder, monkeypatch
):
    def frozen_while_paying():
        with brainloop.open(folder) as other:
            assert Desk().run(other).waiting[0].code == "ERR_RUNNER_LOST"

    monkeypatch.setattr("brainloop.sdk.keeper.Keeper._start", lambda _: None)
    desk = Desk(pay=frozen_while_paying)
    assert (desk.run(client, lease_s=0.05).state, desk.paid) == ("completed", [42.5])


@pytest.mark.parametrize("lease_s", [0, -1, 1e9])
def test_a_lease_has_a_sensible_length(client, lease_s):
    with pytest.raises(BrainLoopError, match="lease_s"):
        Desk().run(client, lease_s=lease_s)


def test_a_contract_that_arrives_after_another_runner_did_its_work_is_not_run(
    client, folder, monkeypatch
):
    desk, transport = Desk(), client.core.connection.transport
    send = transport.send

    async def cut_off(operation, request, path):
        answer = await send(operation, request, path)
        if b'"action_type":"refund"' in request and not desk.paid:
            with brainloop.open(folder, actor="bo") as other:
                other.approve("i1", desk.run(other).waiting[0].step)
                desk.run(other)
            raise BrainLoopError("ERR_UNAVAILABLE", "The answer was lost.")
        return answer

    monkeypatch.setattr("brainloop.sdk.keeper.Keeper._start", lambda _: None)
    monkeypatch.setattr("brainloop.sdk.runner._MOMENT_S", 0.01)
    monkeypatch.setattr(transport, "send", cut_off)
    assert (desk.run(client, wait=True, lease_s=0.05).state, desk.paid) == ("completed", [42.5])


def test_the_rest_of_a_step_is_not_started_once_the_intent_is_paused(client):
    def brain(briefing):
        look = ActionRequest(action_type="look_up_order", params={"order": "W1"})
        return briefing.step("act", reason="Twice.", actions=(look, look))

    intent = Desk(look_up=lambda _: client.pause("i1")).run(client, brain=brain)
    assert (len(intent.results["look_up_order"]), intent.waiting[0].code) == (1, "ERR_NOT_STARTED")
