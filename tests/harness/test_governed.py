"""The Harness under the real Loop."""

import signal
import subprocess
import sys
import threading

import pytest

import brainloop
from brainloop import BrainLoopError, Harness
from brainloop.harness.jail import Jail
from brainloop.harness.pace import finish
from brainloop.sdk.link import RunnerLink
from tests.harness.bench import PLUGINS, contract
from tests.support import ROOT, Server, eventually

POLICY = """
name: line
actions:
  act: {effect: write, fallback_plan: {retry_times: %d}, %s}
"""


def brain(briefing):
    if briefing.tactic:
        return briefing.choose("crop")
    if briefing.results["act"]:
        return briefing.finish(reason="Done.")
    return briefing.act("act", reason="It is next.")


def run(client, harness, **options):
    return client.run("Act", id="i1", agent="line", brain=brain, harness=harness, **options)


def facts(client, kind):
    return [it["facts"] for it in client.events("i1") if it["type"] == kind]


@pytest.fixture
def governed(folder, tmp_path):
    def apply(declaration="", retries=0):
        (tmp_path / "line.yaml").write_text(POLICY % (retries, declaration))
        client.apply_policy(tmp_path / "line.yaml")
        return client

    with brainloop.open(folder) as client:
        yield apply


def test_a_jailed_canary_asks_the_brain_and_all_of_it_is_on_record(governed, harness, needs, cli):
    needs("jail")
    client = governed("isolation: jail")
    harness.add("act", Jail(f"{PLUGINS}:count"), version="1")
    harness.add("act", Jail(f"{PLUGINS}:ask"), version="2", canary=1)
    assert run(client, harness).results["act"] == ["crop"]
    [settled] = facts(client, "action.settled")
    assert (settled["version"], settled["canary"]) == ("2", True)
    assert settled["resource_usage"]["peak_memory_mb"] > 0
    assert cli("replay", "--all", "--json").json["diverged"] == 0
    assert "2 (canary)" in cli("harness", "compare", "act").stdout


@pytest.mark.parametrize("declaration", ["isolation: jail", "limits: {max_memory_mb: 15}"])
def test_a_function_does_not_run_where_the_policy_needs_a_jail(governed, harness, declaration):
    client, ran = governed(declaration), []
    harness.add("act", lambda: ran.append(1))
    assert (run(client, harness).state, ran) == ("waiting_human", [])
    assert facts(client, "action.settled")[0]["code"] == "ERR_ISOLATION_UNAVAILABLE"


def test_a_contract_in_shadow_is_no_leave_to_act(governed, harness):
    watched, ran = contract(shadow=True), []
    harness.add("act", lambda: ran.append(1))
    link = RunnerLink(governed().core.connection, watched, brain, None)
    assert (finish(harness.execute(watched, link)).error_code, ran) == ("ERR_NOT_APPROVED", [])


@pytest.mark.parametrize("idempotent", ["true", "false"])
def test_a_late_write_happens_once_and_its_result_settles_the_doubt(governed, harness, idempotent):
    client = governed(f"idempotent: {idempotent}, limits: {{timeout_s: 0.05}}", retries=1)
    go_on, calls = threading.Event(), []
    harness.add("act", lambda: calls.append(1) or (go_on.wait(60) and "paid"))
    assert run(client, harness).state == "waiting_human"
    go_on.set()
    eventually(lambda: client.intent("i1").state == "running")
    intent = run(client, harness)
    assert (intent.state, intent.results["act"], calls) == ("completed", ["paid"], [1])


@pytest.mark.parametrize(
    ("declaration", "options", "code"),
    [
        ("", {"verify": lambda params, output: False}, "ERR_EFFECT_MISSING"),
        (
            "level: READY_FOR_TRAFFIC, limits: {timeout_s: 0.5}",
            {"healthy": lambda _: True, "ready": lambda _: False},
            "ERR_LEVEL_NOT_REACHED",
        ),
    ],
)
def test_a_success_that_the_world_denies_is_false(governed, harness, declaration, options, code):
    client = governed(declaration)
    harness.add("act", lambda: "done", **options)
    run(client, harness)
    settled = facts(client, "action.settled")[-1]
    assert (settled["outcome"], settled["code"]) == ("false_success", code)


def test_a_report_outlasts_an_outage(governed, folder):
    governed()
    harness, server, done = Harness(), Server(folder), []
    key, port = server.key("line", "agent"), server.url.rpartition(":")[2]

    @harness.action
    def act():
        done.append(server.stop(signal.SIGKILL))
        return "paid"

    with brainloop.Client(server.url, key) as client, pytest.raises(BrainLoopError):
        client.run("Act", id="i1", brain=brain, harness=harness, lease_s=1)
    with Server(folder, port=port), brainloop.Client(server.url, key) as client:
        intent = run(client, harness)
    assert (intent.state, intent.results["act"], len(done)) == ("completed", ["paid"], 1)


KILLED_BEFORE_SENDING = """
import os, sys, brainloop
from brainloop.harness.log import ReportLog
from tests.harness.test_governed import run
append = ReportLog.append
ReportLog.append = lambda *arguments: append(*arguments) or os.kill(os.getpid(), 9)
harness = brainloop.Harness()
harness.add("act", lambda: "paid")
run(brainloop.open(sys.argv[1]), harness, lease_s=1)
"""


def test_an_operator_sees_and_ships_what_a_killed_agent_left(governed, folder, cli):
    client = governed()
    assert "No Harness has run" in cli("harness", "log", code=2).stderr
    subprocess.run([sys.executable, "-c", KILLED_BEFORE_SENDING, folder], cwd=ROOT)
    [line] = cli("harness", "log", "--json").json
    assert (line["intent_id"], line["status"], line["shipped"]) == ("i1", "SUCCESS", False)
    assert cli("harness", "ship", "--json").json == {"shipped": 1}
    assert client.intent("i1").results["act"] == ["paid"]


def test_a_write_whose_report_a_power_cut_tore_goes_to_a_person(governed, folder, harness):
    client, ran = governed(retries=3), []
    subprocess.run([sys.executable, "-c", KILLED_BEFORE_SENDING, folder], cwd=ROOT)
    ring = folder / "harness" / "default.ring"
    ring.write_bytes(ring.read_bytes().replace(b'"paid"', b'"void"'))
    harness.add("act", lambda: ran.append(1))
    assert (run(client, harness).state, ran) == ("waiting_human", [])
    assert [it["outcome"] for it in facts(client, "action.settled")] == ["unknown"]
