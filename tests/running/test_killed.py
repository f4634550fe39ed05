import multiprocessing
import signal
from collections import Counter
from itertools import count

import pytest

import brainloop
from tests.running import mortal


@pytest.fixture
def ledger(client, tmp_path):
    (tmp_path / "policy.yaml").write_text(mortal.POLICY)
    client.apply_policy(tmp_path / "policy.yaml")
    (tmp_path / "ledger").touch()
    return tmp_path / "ledger"


def killed_at_every_point(where, name, ledger):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        ["brainloop.server.local", "urllib3", "pytest", mortal.__name__]
    )
    for at in count():
        process = processes.Process(target=mortal.die, args=(where, f"{name}-{at}", ledger, at))
        process.start()
        process.join()
        if process.exitcode != -signal.SIGKILL:
            break
    assert (process.exitcode, at > 20) == (0, True)
    return [f"{name}-{n}" for n in range(at)]


def resume(person, runner, intent_id, ledger):
    """Returns how many effects were in doubt, which a person then looked up in the ledger."""
    for doubts in range(2):
        intent = mortal.run(runner, intent_id, ledger)
        if intent.state == "failed":
            return doubts
        [wait] = intent.waiting
        assert wait.code == "ERR_RUNNER_LOST"
        if f"{intent_id} {wait.actions[0].action_type}\n" in ledger.read_text():
            person.reconcile(intent_id, wait.step, happened=True)
        else:
            person.approve(intent_id, wait.step)
    raise AssertionError(intent)


def assert_each_effect_happened_once(client, ids, ledger):
    effects = Counter(ledger.read_text().splitlines())
    assert {effects[f"{it} {name}"] for it in ids for name in ("pay", "take_back")} == {1}
    assert client.replay().diverged == 0


def test_a_runner_killed_at_any_point_is_resumed_and_no_effect_repeats(client, folder, ledger):
    ids = killed_at_every_point(folder, "retried", ledger)
    doubts = [resume(client, client, it, ledger) for it in ids]
    assert_each_effect_happened_once(client, ids, ledger)
    # Only from a contract's handing over until its report is logged: four points for each effect,
    # and two for the attempt that fails.
    assert sum(doubts) == 10


def test_the_same_over_http_from_a_machine_without_its_log(client, server, ledger):
    ids = killed_at_every_point((server.url, server.key("a", "agent")), "direct", ledger)
    with brainloop.Client(server.url, server.key("a", "agent")) as elsewhere:
        doubts = [resume(client, elsewhere, it, ledger) for it in ids]
    assert_each_effect_happened_once(client, ids, ledger)
    assert sum(doubts) == 10  # five for each effect
