"""Published transcripts against figures from their authors and from a separate script."""

from collections import Counter
from functools import partial

import pytest

import brainloop
from tests.importing.logs import stored_bytes
from tests.support import ROOT, real_data, run_cli

TAU, SONNET, TELECOM = "gpt-4o-airline", "claude-sonnet-4-5_airline", "gpt-4.1_telecom"
ANTHROPIC = "derived/claude-sonnet-4-5_airline.anthropic.jsonl.gz"
COUNTED = (
    *("intents", "completed", "handed_off", "failed", "actions", "action_failures"),
    *("verified_right", "false_successes", "wrong_handoffs"),
)
FIGURES = {
    TAU: ((200, 147, 48, 5, 1164, 73, 84, 98, 13), (None, None)),
    SONNET: ((50, 32, 18, 0, 371, 1, 36, 11, 3), (108.6, 228.4)),
    TELECOM: ((40, 15, 25, 0, 207, 0, 18, 6, 16), (53.0, 76.6)),
    "gpt-4.1-sft_telecom": ((40, 18, 16, 6, 656, 10, 30, 0, 4), (56.4, 175.4)),
    "gpt-4.1_telecom_no-user": ((40, 27, 13, 0, 626, 2, 20, 12, 8), (77.5, 107.3)),
    "anthropic": ((50, 32, 18, 0, 371, 1, 36, 11, 3), (108.6, 228.4)),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A project each for τ-bench, τ²-bench, and the Anthropic file that repeats τ²-bench ids."""
    folder = tmp_path_factory.mktemp("published")
    assert import_all(folder) == [(200, 0), (170, 0), (50, 0)]
    with brainloop.open(folder):  # keeps one ClickHouse running for the module
        yield folder


def import_all(folder):
    run = partial(run_cli, "--data", folder, "import", "--json")
    reports = [
        run(real_data("tau-bench"), "--project", "tau").json,
        run(real_data("tau2"), "--project", "tau2").json,
        run(real_data(ANTHROPIC), "--project", "logs", "--agent", "anthropic").json,
    ]
    return [(report["imported"], report["duplicates"]) for report in reports]


def figures_in(folder):
    rows = []
    for project in ("tau", "tau2", "logs"):
        with brainloop.open(folder, project=project) as client:
            rows += client.kpis(by="agent")
    return {row["group"]: row for row in rows}


@pytest.fixture(scope="module")
def figures(data):
    return figures_in(data)


@pytest.mark.parametrize("agent", FIGURES)
def test_each_file_gives_its_reference_figures(figures, agent):
    counts, latencies = FIGURES[agent]
    row = figures[agent]

    assert tuple(row[name] for name in COUNTED) == counts
    assert (row["latency_p50_s"], row["latency_p95_s"]) == pytest.approx(latencies, abs=0.05)


def test_tau_bench_gives_its_published_pass_k(data):
    kpis = run_cli("--data", data, "--project", "tau", "kpi", "--json").json

    assert [round(rate, 3) for rate in kpis["pass_k"]] == [0.420, 0.273, 0.220, 0.200]
    assert (kpis["input_tokens"], kpis["cost_usd"]) == (None, None)


def test_tokens_and_cost_are_the_agents_only(figures):
    row = figures[SONNET]

    assert (row["input_tokens"], row["output_tokens"]) == (3_838_336, 195_216)
    assert round(row["cost_usd"] / row["intents"], 5) == 0.28886
    assert row["pass_k"] == pytest.approx([0.72])


@pytest.mark.parametrize(
    ("agent", "digits", "expected"), [(SONNET, 1, [15.9, 55.4]), (TELECOM, 2, [2.14, 6.25])]
)
def test_reply_latency_runs_from_a_users_text_to_the_next_answer(figures, agent, digits, expected):
    assert [round(figures[agent][it], digits) for it in ("reply_p50_s", "reply_p95_s")] == expected


def test_importing_again_and_rebuilding_change_no_figure(data, figures):
    assert import_all(data) == [(0, 200), (0, 170), (0, 50)]
    run_cli("--data", data, "rebuild")

    for agent, row in figures_in(data).items():
        for name in row.keys() - {"as_of", "lag_events", "lag_s"}:
            before = figures[agent][name]
            assert row[name] == (pytest.approx(before) if type(before) is float else before), name


@pytest.mark.parametrize(("project", "intents"), [("tau", 200), ("tau2", 170), ("logs", 50)])
def test_imported_runs_replay_without_divergence(data, project, intents):
    report = run_cli("--data", data, "--project", project, "replay", "--all", "--json").json

    assert (report["replayed"], report["diverged"]) == (intents, 0)


def test_the_airline_policy_flags_the_runs_that_it_would_have_stopped(data):
    policy = ROOT / "examples" / "airline.policy.yaml"
    arguments = ("--data", data, "--project", "tau", "replay", "--all", "--json")
    report = run_cli(*arguments, "--policy", policy, code=1).json

    with brainloop.open(data, project="tau") as client:
        verdicts = {row.id: row.verdict for row in client.intents(limit=200)}
    flagged = Counter((it["recomputed"], verdicts[it["intent_id"]]) for it in report["divergences"])
    assert flagged == {
        ("rejected", "wrong"): 16,
        ("rejected", "right"): 3,
        ("held", "wrong"): 1,
        ("held", "right"): 1,
    }


def test_the_answer_key_and_the_run_settings_are_not_stored(data):
    stored = stored_bytes(data)

    assert b"transfer_to_human_agents" in stored
    for key in ("llm_args", "reward_info", "evaluation_criteria", "gt_data_hash", '"kwargs"'):
        assert key.encode() not in stored, key
