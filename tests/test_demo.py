import json
import shutil
import subprocess
import sys
from contextlib import closing
from datetime import date, datetime, timedelta
from importlib import import_module

import pytest

import brainloop
from brainloop.demo import history
from brainloop.demo.premises import POLICIES, SUPERVISOR, Premises
from brainloop.server.service import Service
from brainloop.store.settings import settings_from
from tests.support import ROOT, Server, eventually, run_cli

INCIDENTS = ("shipping", "backups", "rollout", "paging")
STATES = {"completed": 12, "waiting_human": 1, "failed": 1}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "data"
    summary = run_cli("demo", "--no-serve", "--json", "--data", folder).json
    assert summary["states"] == STATES
    assert summary["simulated"] > 900
    return folder


@pytest.fixture(scope="module")
def demo(original, tmp_path_factory):
    """For tests that only read."""
    copy = shutil.copytree(original, tmp_path_factory.mktemp("read") / "data")
    with brainloop.open(copy) as client:
        yield client


@pytest.fixture
def copy(original, folder):
    return shutil.copytree(original, folder)


def facts(client, intent_id, kind, name):
    return [it["facts"].get(name) for it in client.events(intent_id) if it["type"] == kind]


def test_all_of_it_replays(demo):
    report = demo.replay(None)
    assert (report.diverged, report.replayed) == (0, demo.kpis()["intents"])


def test_the_line_and_the_case_file_show_what_they_claim(demo):
    assert facts(demo, "demo-inspection-2", "tactic.settled", "code") == [None]
    assert "long-scratch-is-severe" in facts(demo, "demo-inspection-3", "step.ruled", "rule")
    assert "alternative" in facts(demo, "demo-inspection-4", "action.settled", "recovered_by")
    codes = list(filter(None, facts(demo, "demo-case-1", "step.ruled", "code")))
    assert codes[:3] == ["ERR_STAGE_PRECONDITION", "ERR_NOT_DONE", "ASK_ACTION"]


def test_each_incident_is_wrong_beside_a_right_run(demo):
    for agent in INCIDENTS:
        assert [demo.intent(f"demo-{agent}-{n}").verdict for n in (1, 2)] == ["right", "wrong"]


@pytest.mark.parametrize(
    ("agent", "state"),
    [
        ("shipping", "completed"),
        ("backups", "waiting_human"),
        ("rollout", "waiting_human"),
        ("paging", "completed"),
    ],
)
def test_under_its_fix_an_incident_is_prevented_or_reaches_a_person(folder, agent, state):
    with brainloop.open(folder, actor=SUPERVISOR) as client:
        client.apply_policy(POLICIES / f"{agent}.fixed.yaml")
        runs = import_module(f"brainloop.demo.{agent}").run(Premises(client, folder / "work"))
        assert [it.state for it in runs] == ["completed", state]
        assert "wrong" not in [client.intent(it.id).verdict for it in runs]


@pytest.mark.parametrize(
    ("agent", "blame", "pattern"),
    [
        ("shipping", "brain", "ambiguous_contract"),
        ("backups", "harness", "silent_overrun"),
        ("rollout", "harness", "semantic_drift"),
        ("paging", "environment", "single_point_of_failure"),
    ],
)
def test_an_incident_is_explained_and_the_backtest_of_its_fix_catches_it(
    demo, agent, blame, pattern
):
    found = demo.explain(f"demo-{agent}-2")
    assert (found.blame, found.pattern) == (blame, pattern)
    caught = demo.backtest(POLICIES / f"{agent}.fixed.yaml").caught
    assert (caught.wrong, caught.right) == (1, 0)


def test_the_reflex_stops_raising_false_alarms(demo):
    before, after = demo.reflexes(by="policy")
    assert before.false_alarm_rate > 0.25
    assert after.false_alarm_rate == 0


def test_enforcing_the_rule_lowers_false_successes_in_the_history(demo):
    shadow, enforced = demo.kpis(by="policy", tags={"simulated": "true"})
    assert shadow["false_success_rate"] > 0.015 > enforced["false_success_rate"]
    assert min(shadow["verified"], enforced["verified"]) >= 300


def test_the_history_is_enough_for_a_report_on_downtime(demo):
    last_month = datetime.now(history.ZONE).replace(day=1) - timedelta(days=1)
    report = demo.sla_report("Demo line (simulated)", month=f"{last_month:%Y-%m}")
    assert [it.met for it in report.objectives if it.kpi == "downtime"] == [True]


def test_the_history_has_a_canary_and_drifting_output(demo):
    stable, canary = (it for it in demo.action_versions() if it.action == "measure")
    assert 0 < canary.matched <= canary.compared == canary.attempts < stable.attempts / 10
    assert demo.kpis()["drifting_inputs"] > 0


def test_running_it_again_changes_nothing_and_keeps_your_fix(copy, cli):
    def files():
        return {it: it.stat().st_mtime_ns for it in (copy / "demo").rglob("*")}

    cli("policy", "apply", POLICIES / "backups.fixed.yaml")
    with closing(Service(settings_from(copy))) as service:
        position, written = service.committer.store.recorder.position, files()
        before, again = position(), cli("demo", "--no-serve", "--json").json
        assert (again["states"], files()) == (STATES, written)
        assert position() == before or again["simulated"]  # midnight may have passed


def test_the_quickstart_runs_beside_it(copy):
    command = [sys.executable, ROOT / "examples/quickstart.py"]
    printed = subprocess.check_output(command, env={"BRAINLOOP_DATA": copy}, text=True)
    assert printed == "ticket-7731 completed\n"


def test_while_it_serves_an_approval_lets_the_case_finish(copy):
    with Server(copy, command="demo") as server, server.client("ana", "approver") as ana:
        ana.approve("demo-case-2", ana.intent("demo-case-2").waiting[0].step)
        eventually(lambda: ana.intent("demo-case-2").state == "completed")
    assert json.loads(next(copy.glob("demo/**/case-2/served.json")).read_text())["case"] == 2


def test_it_keeps_off_an_agent_of_yours(cli, tmp_path):
    (tmp_path / "p.yaml").write_text("name: ours\nagents: [shipping]\n")
    cli("policy", "apply", tmp_path / "p.yaml")
    assert "--project demo" in cli("demo", "--no-serve", code=2).stderr
    assert len(cli("policy", "list", "--json").json) == 1


def test_the_history_grows_by_the_day_beside_running_timers(either_store, folder, monkeypatch):
    monkeypatch.setattr(history, "PANELS_A_DAY", 2)
    with closing(Service(settings_from(folder))) as service, brainloop.open(folder) as client:
        added = [
            history.simulate(service.committer, "default", date(2026, 3, n)) for n in (3, 5, 5)
        ]
        assert added == [2 * 43, 2 * 2, 0]
        assert client.intent("demo-sim-20260304-01").state == "completed"
        assert client.replay(None).diverged == 0
