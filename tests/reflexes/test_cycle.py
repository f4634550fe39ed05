import signal
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import numpy
import pytest

import brainloop
from brainloop import BrainLoopError, Reflex
from brainloop.demo.spindle import readings
from brainloop.domain.reflexes import SAMPLE_BYTES, Acted, Delivery, Fired
from brainloop.sdk import reflex_runner, transport
from tests.support import ROOT, Server, eventually, run_cli

POLICY = ROOT / "examples/demo/spindle.policy.yaml"
CALM, SHAKING = {"vibration_mm_s": 2}, {"vibration_mm_s": 9}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("reflexes") / "data") as server:
        yield server


@pytest.fixture
def plant(server, tmp_path, monkeypatch):
    """A project of its own on the shared server."""
    monkeypatch.setattr(reflex_runner, "_SYNC_S", 0.05)
    monkeypatch.setattr(transport, "_RETRY_AFTER_S", ())
    project, calls = tmp_path.name, []
    key, admin_key = server.key("spindle", "agent", project), server.key("ana", "admin", project)
    with brainloop.Client(server.url, key) as agent, brainloop.Client(server.url, admin_key) as ana:

        def reflex(client=agent, name="vibration", actions=None):
            actions = actions or {"slow_down": lambda rpm: calls.append(rpm)}
            return Reflex(client, name, agent="spindle", actions=actions, folder=tmp_path)

        def amend(old, new):
            (tmp_path / "p.yaml").write_text(POLICY.read_text().replace(old, new))
            return ana.apply_policy(tmp_path / "p.yaml")

        def cli(*arguments, **options):
            remote = {"BRAINLOOP_URL": server.url, "BRAINLOOP_KEY": admin_key}
            return run_cli("reflex", *arguments, env=remote, **options)

        ana.apply_policy(POLICY)
        yield SimpleNamespace(
            agent=agent, ana=ana, key=key, calls=calls, reflex=reflex, amend=amend, cli=cli
        )


def refused(code, function, *arguments, **options):
    with pytest.raises(BrainLoopError) as caught:
        function(*arguments, **options)
    assert caught.value.code == code


def test_from_false_alarms_to_a_new_rule_without_a_restart(plant, tmp_path):
    humid = {"vibration_mm_s": 7.3, "humidity_pct": 93}
    with plant.reflex() as reflex:
        truth = {reflex.sense(sample): shakes for sample, shakes in readings(1)}
        del truth[None]
        eventually(lambda: len(plant.ana.firings(limit=1000)) == len(truth))
        for firing, shakes in truth.items():
            plant.ana.judge_firing(firing, "right" if shakes else "wrong")

        proposed = plant.ana.tune_reflex("vibration", agent="spindle")
        assert proposed.exception.startswith("sample.humidity_pct >= 85 && ")
        assert proposed.prevented == proposed.false_alarms == list(truth.values()).count(False)
        assert reflex.sense(humid)

        file = tmp_path / "tuned.yaml"
        told = plant.cli("tune", "vibration", "--agent", "spindle", "--apply", "-o", file).stdout
        assert "demo-spindle@2 governs" in told
        assert file.read_text() == plant.ana.policies()[-1].text
        assert plant.ana.apply_tuning(proposed).version == "demo-spindle@2"
        eventually(lambda: reflex.sense(humid) is None)
        assert reflex.sense(humid | {"vibration_mm_s": 11})

    before, after = plant.cli("list", "--by", "policy", "--json").json
    assert before["false_alarm_rate"] == pytest.approx(proposed.false_alarms / len(truth))
    assert (after["group"], after["samples"], after["false_alarm_rate"]) == (
        "demo-spindle@2",
        2,
        None,
    )
    assert before["firings"] + after["firings"] == len(plant.calls)


def test_figures_equal_those_of_the_firings(plant):
    with plant.reflex() as reflex:
        first, second, _ = filter(None, map(reflex.sense, [CALM, SHAKING, CALM] * 3 + [{}]))
    plant.ana.judge_firing(first, "right")
    plant.ana.judge_firing(second, "right")
    plant.cli("verdict", first, "wrong")

    [it] = plant.ana.reflexes()
    assert (it.samples, it.firings, it.unreadable, it.filtered_share) == (10, 3, 1, 0.6)
    assert (it.judged, it.false_alarms, it.false_alarm_rate) == (2, 1, 0.5)
    overall = plant.ana.kpis()
    assert (overall["reflex_filtered_share"], overall["reflex_false_alarm_rate"]) == (0.6, 0.5)
    reactions = [each.reaction_ms for each in plant.ana.firings()]
    assert [it.reaction_p50_ms, it.reaction_p99_ms] == pytest.approx(
        numpy.percentile(reactions, [50, 99])
    )
    assert first in plant.cli("firings", "--verdict", "wrong").stdout
    assert "could not read" in plant.cli("list").stdout
    assert [each.samples for each in plant.ana.reflexes(by="month", tz="Asia/Shanghai")] == [10]
    assert plant.ana.reflexes(until="2020-01-01T00:00:00Z") == []


@pytest.fixture
def cut_off(plant):
    """A client of a port of ours on which nothing listens."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with brainloop.Client(f"http://127.0.0.1:{closed.getsockname()[1]}", plant.key) as client:
            yield client


def test_with_the_backend_down_it_starts_acts_and_delivers_later(plant, cut_off):
    refused("ERR_UNAVAILABLE", plant.reflex, cut_off)  # it has never had a rule
    plant.reflex().close()
    with plant.reflex(cut_off) as reflex:
        ids = [reflex.sense(SHAKING) for _ in range(120)]
    assert (plant.calls, plant.ana.firings()) == ([600] * 120, [])
    plant.reflex().close()
    delivered = {(it.id, it.status) for it in plant.ana.firings(limit=1000)}
    assert delivered == {(it, "SUCCESS") for it in ids}


def test_with_a_full_buffer_it_acts_overwrites_nothing_and_counts(plant, monkeypatch):
    monkeypatch.setattr(reflex_runner, "_SLOTS", 4)
    with plant.reflex() as reflex, monkeypatch.context() as outage:
        outage.setattr(plant.agent, "deliver_firings", Mock(side_effect=OSError))
        ids = [reflex.sense(SHAKING) for _ in range(5)]
    assert (len(plant.calls), ids[-1]) == (5, "unrecorded")
    assert {it.id for it in plant.ana.firings()} == set(ids) - {"unrecorded"}
    [figures] = plant.ana.reflexes()
    assert (figures.firings, figures.unrecorded) == (5, ids.count("unrecorded"))


def test_a_process_killed_in_its_action_leaves_the_firing_on_record(plant, server, tmp_path):
    program = f"""
import os, brainloop
actions = {{"slow_down": lambda rpm: os.kill(os.getpid(), 9)}}
client = brainloop.Client({server.url!r}, {plant.key!r})
options = {{"agent": "spindle", "actions": actions, "folder": {str(tmp_path)!r}}}
brainloop.Reflex(client, "vibration", **options).sense({SHAKING})
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == -signal.SIGKILL
    plant.reflex().close()
    assert [(it.status, it.sample) for it in plant.ana.firings()] == [("UNKNOWN", SHAKING)]
    assert plant.calls == []


def test_an_action_that_raises_or_hangs_is_a_failure_on_record(plant):
    with plant.reflex(actions={"slow_down": lambda rpm: 1 / 0}) as reflex:
        reflex.sense(SHAKING)
    plant.amend("effect: write", "effect: write\n    limits: {timeout_s: 1}")
    go_on = threading.Event()
    with plant.reflex(actions={"slow_down": lambda rpm: go_on.wait(60)}) as reflex:
        reflex.sync()
        reflex.sense(SHAKING)
    go_on.set()
    assert [(it.status, it.message) for it in plant.ana.firings()] == [
        ("TIMEOUT", "It did not end within 1 s, and may still be running."),
        ("FAILED", "ZeroDivisionError: division by zero"),
    ]
    assert plant.ana.reflexes()[0].failures == 2


@pytest.mark.parametrize("action", [None, "slow_down"])
def test_a_halt_stops_it_until_lifted(plant, action):
    with plant.reflex() as reflex:
        plant.ana.halt("spindle", action=action)
        reflex.sync()
        assert reflex.sense(SHAKING) is None
        plant.ana.halt("spindle", action=action, lift=True)
        reflex.sync()
        assert reflex.sense(SHAKING)


def test_it_follows_a_cooldown_a_rollback_and_its_own_removal(plant):
    plant.amend("    params:", "    cooldown_s: 3600\n    params:")
    with plant.reflex() as reflex:
        assert [bool(reflex.sense(SHAKING)) for _ in range(3)] == [True, False, False]
        plant.ana.roll_back_policy()
        reflex.sync()
        assert reflex.sense(SHAKING)
        plant.amend("  vibration:", "  other:")
        reflex.sync()
        assert reflex.sense(SHAKING) is None
    refused("ERR_NOT_FOUND", plant.reflex)


def test_a_remembered_rule_does_not_keep_a_new_program_from_starting(plant):
    plant.reflex().close()
    plant.amend("slow_down", "brake")
    with plant.reflex(actions={"brake": lambda rpm: plant.calls.append("braked")}) as reflex:
        reflex.sense(SHAKING)
    assert plant.calls == ["braked"]


def test_a_policy_in_shadow_arms_nothing(plant):
    plant.ana.roll_back_policy()
    plant.amend("agents:", "shadow: true\nagents:")
    refused("ERR_NOT_FOUND", plant.reflex)


def test_samples_as_sensors_give_them(plant, tmp_path):
    with plant.reflex() as reflex:
        assert reflex.sense({"vibration_mm_s": float("nan")}) is None
        wave, secret = numpy.zeros(500), {"password": "hunter2-hunter2"}
        assert reflex.sense({"vibration_mm_s": numpy.float32(9), "wave": wave, **secret})
        assert not any(b"hunter2" in it.read_bytes() for it in tmp_path.glob("*.ring*"))
        refused("ERR_TOO_LARGE", reflex.sense, {"wave": "x" * SAMPLE_BYTES})
        refused("ERR_INVALID", reflex.sense, 9.5)
        refused("ERR_INVALID", reflex.sense, {"port": object()})
    [firing] = plant.ana.firings()
    assert (firing.sample["wave"], firing.sample["password"]) == ([0] * 500, "[masked credential]")


def test_a_mistake_in_setting_it_up_is_named_at_once(plant):
    refused("ERR_NOT_FOUND", plant.reflex, name="vibrations")
    refused("ERR_INVALID", plant.reflex, actions={"stop": print})
    assert "'vibration'?" in plant.cli("tune", "vibrations", "--agent", "spindle", code=2).stderr


def fired(**fields):
    known = {"id": "f1", "agent": "spindle", "name": "vibration", "policy": "demo-spindle@1"}
    known |= {"start_ns": 1, "samples": 5, "action_type": "slow_down", "sample": SHAKING}
    return Fired(**known | fields)


def test_a_delivery_can_be_repeated_and_a_bad_record_holds_up_no_other(plant):
    stray = Acted(id="nobody", status="SUCCESS", reaction_ns=1, duration_ns=1)
    plant.agent.deliver_firings(Delivery(fired=(fired(),)))
    again = Delivery(fired=(fired(), fired(samples=6), fired(id="f2")), acted=(stray,))
    assert len(plant.agent.deliver_firings(again).refused) == 2
    assert [(it.firings, it.samples) for it in plant.ana.reflexes()] == [(2, 10)]


def test_an_agent_neither_judges_nor_speaks_for_another(plant):
    plant.ana.deliver_firings(Delivery(fired=(fired(agent="press"),)))
    theirs = Acted(id="f1", status="FAILED", reaction_ns=1, duration_ns=1)
    refused("ERR_FORBIDDEN", plant.agent.deliver_firings, Delivery(acted=(theirs,)))
    refused("ERR_FORBIDDEN", plant.agent.deliver_firings, Delivery(fired=(fired(agent="press"),)))
    refused("ERR_FORBIDDEN", plant.agent.reflex_rule, "vibration", agent="press")
    refused("ERR_FORBIDDEN", plant.agent.judge_firing, "f1", "right")
    refused("ERR_NOT_FOUND", plant.ana.judge_firing, "f2", "right")


def test_a_tuning_is_a_policy_change_like_any_other(plant):
    tuning = plant.ana.tune_reflex("vibration", agent="spindle")
    refused("ERR_INVALID", plant.ana.apply_tuning, tuning)
    tuning.exception = "sample.humidity_pct > 85"
    tuning.policy, stale = (
        plant.amend("agents:", "second_person: true\nagents:").version,
        tuning.policy,
    )
    assert plant.ana.apply_tuning(tuning).status == "waiting"
    tuning.policy = stale
    refused("ERR_STALE", plant.ana.apply_tuning, tuning)
