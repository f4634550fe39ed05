"""Hot swap, canary, and the file of plugins."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from brainloop import ActionFailed, BrainLoopError, Harness
from tests.harness.bench import run


def test_a_swap_lets_the_call_under_way_end_on_its_own_version(harness):
    begun, go_on = threading.Event(), threading.Event()
    harness.add("act", lambda: begun.set() or go_on.wait(60), version="1")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(run, harness)
        begun.wait(60)
        harness.add("act", lambda: "new", version="2")
        second = run(harness)
        go_on.set()
    assert [(it.version, it.output) for it in (first.result(), second)] == [
        ("1", True),
        ("2", "new"),
    ]


def test_a_canary_takes_its_share_and_never_a_retry(harness):
    harness.add("act", lambda: 1, version="1")
    harness.add("act", lambda: 2, version="2", canary=0.05)
    reports = [run(harness, action_id=f"n{n}") for n in range(2000)]
    chosen = [it for it in reports if it.canary]
    assert 70 <= len(chosen) <= 130
    assert {(it.version, it.output, it.matches_stable) for it in chosen} == {("2", 2, None)}
    assert run(harness, action_id=chosen[0].action_id, attempt=2).version == "1"
    harness.withdraw("act")
    assert run(harness, action_id=chosen[0].action_id).version == "1"


def test_a_promoted_canary_is_the_stable_version(harness):
    harness.add("act", lambda: 1)
    harness.add("act", lambda: 2, version="2", canary=0.01)
    harness.promote("act")
    report = run(harness)
    assert (report.version, report.canary, report.output) == ("2", False, 2)
    with pytest.raises(ValueError, match="No canary"):
        harness.promote("act")


@pytest.mark.parametrize(
    "options", [{"canary": 0.05}, {"canary": 5, "version": "2"}, {"canary": 0.1, "version": "1"}]
)
def test_a_canary_that_could_not_be_told_apart_is_refused(harness, options):
    harness.add("act", lambda: 1, version="1")
    with pytest.raises(ValueError, match="canary"):
        harness.add("act", lambda: 2, **options)


def test_versions_are_compared_and_only_a_read_is_run_twice(harness):
    stable_saw = []

    def new(n: int):
        if n == 3:
            raise ActionFailed("No.", code="ERR_NEW")
        return n * n

    harness.add("act", lambda n: stable_saw.append(n) or n + n, version="1")
    harness.add("act", new, version="2", canary=1)
    reads = [run(harness, params={"n": n}, effect="read") for n in (0, 1, 2, 3)]
    assert run(harness, params={"n": 5}).output == 25
    assert [it.matches_stable for it in reads] == [True, False, True, False]
    assert stable_saw == [0, 1, 2, 3]


def test_the_file_of_plugins_is_followed_while_it_runs(needs, tmp_path, caplog):
    needs("jail")
    (tmp_path / "tool.py").write_text("def old(): return 1\ndef new(): return 2")
    file, stable = tmp_path / "plugins.yaml", "act:\n  version: 1.10\n  jail: tool.py:old\n"
    file.write_text(stable)
    with Harness(file) as harness:
        assert run(harness).version == "1.10"
        file.write_text(stable + "  canary: {version: 2, share: 1, jail: 'tool.py:new'}")
        assert (run(harness).output, run(harness).canary) == (2, True)
        file.write_text(stable + "  netwrok: true")
        assert run(harness).output == 2
        assert "netwrok" in caplog.text
        (tmp_path / "tool.py").write_text("def old(): return 3")
        file.write_text(stable)
        assert run(harness).output == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("act: {version: 1}", "either `jail`"),
        ("act: {jail: [sh]}", "`version`"),
        ("act: {version: 1, jail: 'absent.py:f'}", "absent.py does not exist"),
        ("act: {version: 1, jail: [sh], network: maybe}", "network"),
        ("act: [", "line 1"),
        ("", "Expected `object`"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, words):
    (tmp_path / "plugins.yaml").write_text(text)
    with pytest.raises(BrainLoopError, match=words):
        Harness(tmp_path / "plugins.yaml")
