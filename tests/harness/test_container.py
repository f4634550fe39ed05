"""Real plugins in real containers, from an image that holds only BusyBox."""

import shutil
import subprocess
import tarfile
import uuid
from pathlib import Path

import pytest

from brainloop.harness import container
from brainloop.harness.container import Container
from tests.harness.bench import Link, run

SUCCEED = """echo '{"status": "SUCCESS"}' > /status.json"""
ASK = """
import json, socket
line = socket.socket(socket.AF_UNIX)
line.connect("/harness.sock")
line.sendall(b'{"question": "Too large", "options": ["crop", "reject"]}\\n')
json.dump(json.loads(line.makefile().readline())["choice"], open("/output.json", "w"))
json.dump({"status": "SUCCESS"}, open("/status.json", "w"))
"""


def engine(*arguments):
    command = [*container.engine().command, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture(scope="module")
def image(needs, tmp_path_factory):
    needs("container")
    busybox = shutil.which("busybox")
    if not busybox or subprocess.run(["ldd", busybox], capture_output=True).returncode == 0:
        pytest.skip("The test image needs a static busybox")
    name, archive = (
        f"localhost/brainloop-test:{uuid.uuid4().hex}",
        tmp_path_factory.mktemp("i") / "t",
    )
    with tarfile.open(archive, "w", dereference=True) as tar:
        for applet in ("sh", "cat", "sleep", "nc", "tail", "head", "touch"):
            tar.add(busybox, f"bin/{applet}")
    engine("import", "--change", "ENV PATH=/bin", archive, name)
    yield name
    engine("rmi", name)


@pytest.fixture
def script(harness, image, mark):
    """Runs a shell script, and sees that nothing is left of it."""
    env, alive = mark

    def run_script(text, link=None, limits=None, **access):
        harness.add("act", Container(image, ["sh", "-c", text], env=env, **access))
        report = run(harness, params={"part": 7}, link=link, limits=limits, isolation="container")
        assert alive() == []
        assert engine("ps", "--all", "--quiet", f"--filter=ancestor={image}") == ""
        return report

    return run_script


def test_it_runs_on_three_files_and_is_measured(script):
    report = script(f"cat /input.json > /output.json; sleep 0.5; {SUCCEED}")
    assert (report.status, report.isolation) == ("SUCCESS", "container"), report.message
    assert report.output["params"] == {"part": 7}
    assert report.resource_usage.cpu_ms > 0
    assert report.resource_usage.peak_memory_mb > 0


def test_it_asks_the_brain(script):
    if not Path("/usr/bin/python3").exists():
        pytest.skip("The plugin needs /usr/bin/python3")
    system = [it for it in ("/usr", "/lib", "/lib64") if Path(it).exists()]
    text = f"/usr/bin/python3 - <<'END'{ASK}END"
    report = script(text, link=Link(choice="crop"), read=system)
    assert report.output == "crop", report.message


@pytest.mark.parametrize(
    ("text", "limits", "code"),
    [
        ("sleep 60 & sleep 60", {"timeout_s": 2}, "TIMEOUT"),
        ("head -c 300000000 /dev/zero | tail", {"max_memory_mb": 32}, "ERR_RESOURCE_EXCEEDED"),
        (
            "(for i in 1 2 3 4 5 6 7 8 9; do sleep 30 & sleep 30 & done); exec sleep 30",
            {"max_processes": 12, "timeout_s": 60},
            "ERR_RESOURCE_EXCEEDED",
        ),
        ("head -c 64000000 /dev/zero; sleep 60", {}, "ERR_RESOURCE_EXCEEDED"),
        ("head -c 99 /dev/urandom > /status.json", {}, "ERR_PLUGIN_PROTOCOL"),
    ],
    ids=["hang", "eat memory", "fork", "flood", "garbage"],
)
def test_misbehaviour_is_stopped(script, text, limits, code):
    report = script(text, limits=limits)
    assert report.error_code == code, report.message


def test_exit_code_137_is_not_stated_as_a_fact_about_memory(script):
    assert "exit code 137, most likely" in script("exit 137").message
    own = """echo '{"status": "FAILED", "error_code": "ERR_JAM"}' > /status.json; exit 137"""
    assert script(own).error_code == "ERR_JAM"


def test_it_has_no_network_and_writes_only_where_it_is_let(script, listener, tmp_path):
    shown, own = tmp_path / "shown", tmp_path / "own"
    shown.mkdir()
    own.mkdir()
    text = f"touch {own}/new {shown}/new; nc 127.0.0.1 {listener.getsockname()[1]}"
    report = script(text, read=[shown], write=[own])
    assert (report.status, report.error_code) == ("UNKNOWN", "ERR_NETWORK_DENIED")
    assert "Read-only file system" in report.message
    assert "Connection refused" in report.message
    assert list(tmp_path.rglob("new")) == [own / "new"]
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_an_image_is_never_pulled(harness, image):
    harness.add("act", Container(f"{image}-absent"))
    report = run(harness)
    assert (report.status, report.error_code) == ("FAILED", "ERR_IMAGE_MISSING")


def test_it_is_refused_where_there_is_no_engine(harness, monkeypatch, tmp_path):
    container.engine.cache_clear()
    monkeypatch.setenv("PATH", str(tmp_path))
    harness.add("act", Container("scanner"))
    report = run(harness)
    assert (report.status, report.error_code) == ("FAILED", "ERR_ISOLATION_UNAVAILABLE")
