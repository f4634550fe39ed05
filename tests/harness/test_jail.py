"""Real plugins in real bubblewrap jails."""

import asyncio
import errno
import os
import shutil
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from brainloop import Harness
from brainloop.harness import jail, meters
from brainloop.harness.jail import Jail
from brainloop.harness.pace import CONCURRENT
from tests.harness.bench import PLUGINS, Link, contract, run
from tests.harness.unprivileged import PYTHON
from tests.support import ROOT, eventually

SUCCEED = """echo '{"status": "SUCCESS"}' > /status.json"""


@pytest.fixture(autouse=True)
def _jails(needs):
    needs("jail")


def function(name, **options):
    return Jail(f"{PLUGINS}:{name}", **options)


def script(text, **options):
    return Jail(["sh", "-c", text], **options)


def test_a_function_stays_warm_and_its_params_are_checked(harness):
    harness.add("act", function("count"))
    assert [run(harness).output for _ in range(3)] == [1, 2, 3]
    assert run(harness, params={"step": "many"}).error_code == "ERR_PARAMS_MISMATCH"
    report = run(harness, params={"step": 10})
    assert (report.status, report.output, report.isolation) == ("SUCCESS", 13, "jail")


def test_a_function_that_is_not_warm_starts_anew(harness, mark):
    env, alive = mark
    harness.add("act", function("count", warm=False, env=env))
    assert [run(harness).output for _ in range(2)] == [1, 1]
    assert alive() == []


def test_a_worker_outlives_the_thread_that_first_called_it(harness):
    harness.add("act", function("count"))
    caller = threading.Thread(target=run, args=(harness,))
    caller.start()
    caller.join()
    assert run(harness).output == 2


def test_a_worker_that_died_while_idle_is_replaced(harness, mark):
    env, alive = mark
    harness.add("act", function("count", env=env))
    run(harness)
    os.kill(max(alive()), 9)
    eventually(lambda: not alive())
    assert run(harness).output == 1


def test_resource_use_is_measured(harness):
    harness.add("act", function("spin"))
    run(harness, params={"seconds": 0.3})
    used = run(harness, params={"seconds": 0.1}).resource_usage
    assert 80 <= used.cpu_ms < 300
    assert 30 <= used.peak_memory_mb < 100
    assert used.network_bytes == 0


def test_a_failure_is_reported_in_its_own_words(harness):
    harness.add("act", function("refuse"))
    report = run(harness)
    assert (report.status, report.error_code) == ("FAILED", "ERR_BELT")
    assert (report.message, report.suggested_action) == ("The belt is stopped.", "Start it.")


@pytest.mark.parametrize("name", ["ask", "ask_async"])
def test_a_jailed_function_asks_the_brain(harness, name):
    harness.add("act", function(name))
    assert run(harness, link=Link(choice="crop")).output == "crop"
    link = Link(CONCURRENT, choice="crop")
    assert asyncio.run(harness.execute(contract(), link)).output == "crop"
    assert link.questions[0].options == ("crop", "reject")


MISBEHAVIOUR = [
    ("hang", {"timeout_s": 1.5}, "TIMEOUT", "killed"),
    ("eat_memory", {"max_memory_mb": 64}, "ERR_RESOURCE_EXCEEDED", "emory"),
    ("eat_memory_together", {"max_memory_mb": 100}, "ERR_RESOURCE_EXCEEDED", "100 MB"),
    ("fork", {"max_processes": 8}, "ERR_RESOURCE_EXCEEDED", "8 processes"),
    ("flood_printing", {}, "ERR_RESOURCE_EXCEEDED", "printed more"),
    ("flood_output", {}, "ERR_RESOURCE_EXCEEDED", "sent more"),
    ("flood_questions", {}, "ERR_RESOURCE_EXCEEDED", "100 questions"),
    ("garble", {}, "ERR_PLUGIN_PROTOCOL", "not JSON"),
    ("crash", {}, "ERR_PLUGIN_CRASHED", "exit code 3. It last printed: Out of film"),
    ("absent", {}, "ERR_PLUGIN_CRASHED", "no attribute 'absent'"),
]


@pytest.mark.parametrize(("name", "limits", "code", "words"), MISBEHAVIOUR)
def test_misbehaviour_is_stopped_and_disturbs_nothing(harness, mark, name, limits, code, words):
    env, alive = mark
    harness.add("act", function(name, env=env))
    harness.add("neighbour", function("count"))
    with ThreadPoolExecutor() as pool:
        bad, counts = pool.submit(run, harness, limits=limits), [run(harness, "neighbour").output]
        report = bad.result()
    assert report.error_code == code
    assert words in report.message
    assert alive() == []
    assert [*counts, run(harness, "neighbour").output] == [1, 2]


def test_a_crash_leaves_the_effect_in_doubt_only_if_there_could_be_one(harness, tmp_path):
    harness.add("sealed", function("crash"))
    harness.add("open", function("crash", write=[tmp_path]))
    harness.add("unstarted", function("absent", write=[tmp_path]))
    statuses = [run(harness, name).status for name in ("sealed", "open", "unstarted")]
    assert statuses == ["FAILED", "UNKNOWN", "FAILED"]


def test_a_child_left_running_ends_with_the_call(harness, mark):
    env, alive = mark
    harness.add("act", function("leave_a_child", env=env))
    assert run(harness).status == "SUCCESS"
    assert alive() == []


def test_it_writes_only_where_it_is_let(harness, tmp_path):
    shown, own = tmp_path / "shown", tmp_path / "shown" / "own"
    own.mkdir(parents=True)
    harness.add("act", function("write", read=[shown], write=[own]))
    assert run(harness, params={"path": str(shown / "new")}).error_code == "ERR_WRITE_DENIED"
    harness.add("program", Jail(["touch", shown / "new"], read=[shown]))
    assert run(harness, "program").error_code == "ERR_WRITE_DENIED"
    run(harness, params={"path": str(tmp_path / "hidden")})
    assert run(harness, params={"path": str(own / "new")}).status == "SUCCESS"
    assert [it for it in tmp_path.rglob("*") if it.is_file()] == [own / "new"]
    large = {"path": str(own / "large"), "megabytes": 3}
    report = run(harness, params=large, limits={"max_disk_mb": 1})
    assert report.error_code == "ERR_RESOURCE_EXCEEDED"
    assert (own / "large").stat().st_size == 1 << 20


def test_it_sees_neither_the_files_nor_the_environment_of_the_agent(harness, monkeypatch):
    monkeypatch.setenv("BRAINLOOP_KEY", "kept out")
    harness.add("act", function("look", env={"GIVEN": "1"}))
    seen = run(harness, params={"path": __file__}).output
    assert not seen["exists"]
    assert seen["writable"] == ["/tmp"]
    assert "GIVEN" in seen["env"]
    assert "BRAINLOOP_KEY" not in seen["env"]


def test_it_has_the_network_only_if_given(harness, listener):
    params = {"port": listener.getsockname()[1]}
    for name in ("connect", "fetch"):
        harness.add("act", function(name))
        assert run(harness, params=params).error_code == "ERR_NETWORK_DENIED"
    with pytest.raises(BlockingIOError):
        listener.accept()
    harness.add("act", function("connect", network=True))
    assert run(harness, params=params).resource_usage.network_bytes is None
    listener.accept()[0].close()


def test_ordinary_work_meets_no_wall(harness):
    harness.add("act", function("do_ordinary_work", network=True))
    report = run(harness)
    assert report.output == ["jail", 1, True], report.message


def test_system_calls_that_no_action_needs_are_refused(harness):
    for name in ("trace_itself", "make_socket"):
        harness.add(name, function(name))
    assert run(harness, "trace_itself").output == [-1, errno.EPERM]
    codes = [
        run(harness, "make_socket", {"family": int(it), "kind": int(socket.SOCK_DGRAM)}).error_code
        for it in (socket.AF_INET, socket.AF_NETLINK, socket.AF_APPLETALK, socket.AF_ALG)
    ]
    assert codes == [None, None, "PermissionError", "PermissionError"]


def test_what_it_may_write_counts_towards_a_full_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (110 << 20, 80 << 20, 20 << 20))
    harness = Harness()
    harness.add("act", script(SUCCEED, write=[tmp_path]))
    assert run(harness, limits={"max_disk_mb": 5}).status == "SUCCESS"
    assert "86% full" in run(harness, limits={"max_disk_mb": 6}).message


def test_a_fork_of_the_agent_leaves_its_parents_worker_alone():
    agent = """
import os
from brainloop import Harness, Jail
from tests.harness.bench import PLUGINS, run
with Harness() as harness:
    harness.add("act", Jail(f"{PLUGINS}:count"))
    run(harness)
    if os.fork():
        os.wait()
    print(run(harness).output, flush=True)"""
    printed = subprocess.check_output([sys.executable, "-c", agent], cwd=ROOT, text=True)
    assert printed.split() == ["1", "2"]


def test_a_program_runs_on_three_files(harness):
    harness.add("act", script(f"cat /input.json > /output.json; {SUCCEED}"))
    report = run(harness, params={"name": "$(id) *"}, limits={"timeout_s": 30})
    assert report.output["params"] == {"name": "$(id) *"}
    assert report.output["constraints"] == {"timeout_s": 30}


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("true", "ERR_PLUGIN_PROTOCOL"),
        ("echo done > /status.json", "ERR_PLUGIN_PROTOCOL"),
        ("""echo '{"status": "fine"}' > /status.json""", "ERR_PLUGIN_PROTOCOL"),
        (f"head -c 99 /dev/urandom > /output.json; {SUCCEED}", "ERR_PLUGIN_PROTOCOL"),
        (f"head -c 20000000 /dev/zero > /output.json; {SUCCEED}", "ERR_RESOURCE_EXCEEDED"),
        (f"{SUCCEED}; exit 1", "ERR_PLUGIN_CRASHED"),
        (
            """echo '{"status": "FAILED", "error_code": "E\\u00001"}' > /status.json; exit 1""",
            "E_1",
        ),
    ],
)
def test_what_a_program_leaves_is_not_trusted(harness, text, code):
    harness.add("act", script(text))
    report = run(harness)
    assert (report.status, report.error_code, report.output) == ("FAILED", code, None)


def test_no_shell_expands_arguments(harness, tmp_path):
    program = tmp_path / "echo"
    program.write_text(f"""#!/bin/sh\necho "\\"$1\\"" > /output.json; {SUCCEED}""")
    program.chmod(0o755)
    harness.add("act", Jail(["./echo", "/* $HOME; id"], folder=tmp_path))
    assert run(harness).output == "/* $HOME; id"
    with pytest.raises(ValueError, match="no shell"):
        Jail("rm -r *")


def test_editing_the_file_does_not_change_a_version(harness, tmp_path, mark):
    env, alive = mark
    file = tmp_path / "tool.py"
    file.write_text("def act(): return 'old'")
    harness.add("act", Jail(f"{file}:act", env=env), version="1")
    file.write_text("def act(): return 'new'")
    assert run(harness).output == "old"
    harness.add("act", Jail(f"{file}:act"), version="2")
    assert run(harness).output == "new"
    assert alive() == []


@pytest.mark.parametrize("lacks", ["bubblewrap", "limits"])
def test_it_is_refused_where_it_cannot_be_isolated(harness, monkeypatch, tmp_path, lacks):
    harness.add("act", function("write", write=[tmp_path]))
    jail.check_host.cache_clear()
    if lacks == "bubblewrap":
        monkeypatch.setenv("PATH", str(tmp_path))
    else:
        monkeypatch.setattr(jail, "cgroup_homes", list)
        monkeypatch.setattr(os, "geteuid", lambda: 0)
    report = run(harness, params={"path": str(tmp_path / "ran")})
    assert (report.status, report.error_code) == ("FAILED", "ERR_ISOLATION_UNAVAILABLE")
    assert not (tmp_path / "ran").exists()


def test_a_killed_agent_takes_its_jails_with_it(mark, tmp_path):
    env, alive = mark
    agent = f"""
from brainloop.harness.executor import Harness
from brainloop.harness.jail import Jail
from tests.harness.bench import PLUGINS, run
harness = Harness()
harness.add("act", Jail(f"{{PLUGINS}}:hang", env={env}))
run(harness)"""
    process = subprocess.Popen([sys.executable, "-c", agent], cwd=ROOT)
    try:
        eventually(lambda: len(alive()) == 3)
    finally:
        process.kill()
        process.wait()
    eventually(lambda: not alive(), seconds=20)

    def swept():
        homes = meters.cgroup_homes.__wrapped__()
        return not [it for home in homes for it in home.glob(f"brainloop-{process.pid}-*")]

    eventually(swept)


def test_limits_hold_for_a_user_who_is_not_root_and_has_no_cgroup():
    if os.geteuid() == 0 and not PYTHON.exists():
        pytest.skip(f"Another user needs {PYTHON}")
    command = [sys.executable, "-m", "tests.harness.unprivileged"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.split() == [
        *("count", "SUCCESS", "spin", "measured", "hang", "TIMEOUT"),
        *("eat_memory", "ERR_RESOURCE_EXCEEDED", "eat_memory_together", "ERR_RESOURCE_EXCEEDED"),
        *("fork", "ERR_RESOURCE_EXCEEDED", "program", "measured", "left", "0"),
    ], done.stderr


def test_many_small_files_count_together_and_each_call_starts_from_none(harness, tmp_path):
    (tmp_path / "tool.py").write_text(
        "import pathlib, time, uuid\n"
        "def litter(files: int, pause_s: float):\n"
        "    for _ in range(files):\n"
        "        pathlib.Path('out', uuid.uuid4().hex).write_bytes(bytes(1 << 18))\n"
        "    time.sleep(pause_s)\n"
    )
    (tmp_path / "out").mkdir()
    harness.add("act", Jail("tool.py:litter", write=["out"], folder=tmp_path))
    reports = [
        run(harness, params={"files": files, "pause_s": pause_s}, limits={"max_disk_mb": 1})
        for files, pause_s in ((3, 0.1), (3, 0.1), (8, 30))
    ]
    assert [it.error_code for it in reports] == [None, None, "ERR_RESOURCE_EXCEEDED"]
    assert "more than 1 MB to disk" in reports[-1].message
