"""The demo's incidents and published runs, through the command line and over HTTP."""

from functools import partial

import pytest

import brainloop
from tests.support import ROOT, Server, real_data, run_cli

DEMO = ROOT / "examples" / "demo"
INCIDENTS = [
    ("shipping", "brain", "ambiguous_contract"),
    ("backups", "harness", "silent_overrun"),
    ("rollout", "harness", "semantic_drift"),
    ("paging", "environment", "single_point_of_failure"),
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("incidents")
    run_cli("--data", folder, "demo", "--no-serve")
    with Server(folder) as server:
        yield server


@pytest.fixture(scope="module")
def viewer(server):
    with server.client("vi", "viewer") as client:
        yield client


@pytest.fixture
def cli(server):
    return partial(run_cli, "--data", server.folder)


@pytest.mark.parametrize(("agent", "blame", "pattern"), INCIDENTS)
def test_each_incident_is_explained_and_its_fix_catches_it(viewer, agent, blame, pattern):
    found = viewer.explain(f"demo-{agent}-2")
    assert (found.blame, found.pattern) == (blame, pattern)
    assert not viewer.explain(f"demo-{agent}-1").incident
    assert viewer.backtest(DEMO / f"{agent}.policy.yaml").caught.intents == 0
    caught = viewer.backtest(DEMO / f"{agent}.fixed.yaml").caught
    assert (caught.wrong, caught.right) == (1, 0)
    assert viewer.what_if(f"demo-{agent}-2", policy=DEMO / f"{agent}.fixed.yaml").diff.parts_in


def test_many_failures_read_as_a_few_causes(viewer, cli):
    found = viewer.causes()
    assert found.examined == found.incidents == sum(it.intents for it in found.causes)
    assert found.causes[0].intents > 10 > len(found.causes)
    assert viewer.causes(limit=2).examined == 2
    assert "send_sms is out" in cli("causes", "--agent", "paging").stdout


def test_a_backtest_that_met_no_intent_does_not_pass(cli):
    fix = ROOT / "examples" / "demo" / "backups.fixed.yaml"
    assert "tried on no intent" in cli("backtest", fix, "--agent", "bakups", code=1).stdout


def test_an_agent_key_cannot_look_into_incidents(server):
    with server.client("paging", "agent") as agent:
        for ask in (agent.explain, agent.steps, agent.diff, agent.what_if):
            with pytest.raises(brainloop.BrainLoopError, match="ERR_FORBIDDEN"):
                ask("demo-paging-2")


def test_a_step_shows_what_the_brain_knew_then(cli):
    shown = cli("show", "demo-shipping-2", "--step", 3, "--json").json
    assert shown["shown"]["inputs"]
    assert list(shown["shown"]["results"]) == ["look_up_order"]
    text = cli("show", "demo-shipping-2", "--step", 3).stdout
    assert all(label in text for label in ("Shown", "Proposed", "Ruled", "Came back"))
    assert "steps 1 to 4" in cli("show", "demo-shipping-2", "--step", 9, code=2).stderr


def test_diff_finds_the_right_run_by_itself(viewer, cli):
    assert "They part at step 1" in cli("diff", "demo-rollout-2", code=1).stdout
    assert viewer.diff("demo-rollout-2").other_id == "demo-rollout-1"
    assert viewer.diff("demo-paging-2", "demo-paging-2").parts_in is None


def test_what_if_loads_the_users_brain(cli, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("def brain(it):\n    print('hm')\n    return it.give_up(reason='No.')\n")
    found = cli("what-if", "demo-backups-2", "--brain", f"{file}:brain", "--json").json
    assert (found["intent"]["state"], found["recorded_state"]) == ("failed", "completed")
    assert "no function" in cli("what-if", "demo-backups-2", "--brain", f"{file}:x", code=2).stderr


def test_a_bundle_or_a_backup_is_read_with_no_data_folder(viewer, cli, tmp_path):
    bundle, backup, absent = tmp_path / "a.json", tmp_path / "a.gz", tmp_path / "absent"
    bundle.write_bytes(viewer.export("demo-backups-2"))
    cli("backup", "-o", backup)
    elsewhere, fix = partial(run_cli, "--data", absent), DEMO / "backups.fixed.yaml"

    assert elsewhere("replay", "--from", bundle, "--json").json["replayed"] == 1
    assert "silent overrun" in elsewhere("explain", "--from", bundle).stdout
    assert "gone to a person" in elsewhere("what-if", "--from", bundle, "--policy", fix).stdout
    assert "no divergence" in elsewhere("replay", "demo-paging-2", "--from", backup).stdout
    assert not absent.exists()


def test_the_airline_policy_gives_the_published_figures(server):
    tau = partial(run_cli, "--data", server.folder, "--project", "tau")
    tau("import", real_data("tau-bench/gpt-4o-airline.json.gz"))

    found = tau("backtest", ROOT / "examples" / "airline.policy.yaml", "--json", code=1).json

    assert found["intents"] == 200
    assert found["denied"] == {"intents": 19, "right": 3, "wrong": 16}
    assert found["asked"] == {"intents": 2, "right": 1, "wrong": 1}
    assert [(it["id"], it["intents"], it["actions"]) for it in found["rules"]] == [
        ("uninsured-cancellation", 17, 17),
        ("one-certificate", 3, 6),
        ("large-certificate", 2, 2),
        ("basic-economy-stays", 0, 0),
    ]
    # These runs are wrong by the model's choices, which no tool's output betrays.
    causes = tau("causes", "--json").json
    assert causes["incidents"] == 116
    assert {it["blame"] for it in causes["causes"]} == {"brain", "unknown"}
