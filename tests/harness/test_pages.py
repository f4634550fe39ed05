"""The snippets in the pages on the Harness, reflexes and Brains."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import pytest

import brainloop
from brainloop import Harness
from brainloop.demo.spindle import readings
from tests.harness.bench import Link, run
from tests.support import ROOT, SUPPORT_POLICY, Server, run_cli
from tests.test_model_brain import harness as support_harness
from tests.test_model_brain import look, model, pay, step  # noqa: F401


def snippets(page, language="python"):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def test_the_pages_on_the_harness_and_plugins(needs, monkeypatch):
    needs("jail")
    monkeypatch.setattr("shutil.disk_usage", lambda _: (100, 1, 99))
    programs, plain, jailed = snippets("harness.md"), {}, {}
    for folder in ("photos", "thumbnails", "backups"):
        Path(folder).mkdir()
    for file in ("images.py", "images_2.py"):
        Path(file).write_text(programs[0])
    Path("plugins.yaml").write_text(*snippets("plugins.md", "yaml"))
    Path("photos/a.jpg").write_bytes(bytes(10_000_001))
    exec("\n".join(programs), plain)
    exec(*snippets("plugins.md"), jailed)

    assert run(plain["harness"], "prune_backups", {"keep": 7}).verified
    for harness in (plain["harness"], jailed["harness"], Harness("plugins.yaml")):
        with harness:
            report = run(harness, "resize", {"photo": "photos/a.jpg"}, link=Link(choice="crop"))
            assert report.output == {"how": "crop", "width": 800}, report.message
            assert run(harness, "resize", {"photo": "photos/b.jpg"}).error_code == "ERR_NO_PHOTO"


def test_the_reflex_page(folder, monkeypatch):
    speeds, (sensor, shakes) = [], zip(*readings(1), strict=True)
    Path("spindle.yaml").write_text(*snippets("reflexes.md", "yaml"))
    with Server(folder) as server, server.client("ana", "admin") as ana:
        ana.apply_policy("spindle.yaml")
        monkeypatch.setenv("BRAINLOOP_URL", server.url)
        monkeypatch.setenv("BRAINLOOP_KEY", server.key("spindle", "agent"))
        drive = SimpleNamespace(set_speed=lambda rpm: speeds.append(rpm))
        exec(*snippets("reflexes.md"), {"drive": drive, "sensor": sensor})
        truth = {it.id: shakes[sensor.index(it.sample)] for it in ana.firings(limit=1000)}
        assert speeds == [600] * len(truth)

        false_alarm = next(it for it, right in truth.items() if not right)
        for firing in truth.keys() - {false_alarm}:
            ana.judge_firing(firing, "right" if truth[firing] else "wrong")
        monkeypatch.setenv("BRAINLOOP_KEY", server.key("ben", "approver"))
        [console] = snippets("reflexes.md", "console")
        for part in re.sub(r"\w{12}-\d+", false_alarm, console).split("$ brainloop ")[1:]:
            command, _, shown = part.partition("\n")
            printed = run_cli(*shlex.split(command)).stdout
            assert " ".join(shown.split()) in " ".join(printed.split())


def test_the_page_on_brains(folder, model):  # noqa: F811
    model.script = [look(), pay(), step("finish")]
    [program] = snippets("brains.md")
    assert "127.0.0.1:8080" in program
    with brainloop.open(folder) as client:
        client.apply_policy(SUPPORT_POLICY)
        scope = {"client": client, "harness": support_harness}
        exec(program.replace(":8080", f":{model.server_port}"), scope)
        assert (client.kpis()["completed"], client.kpis()["cost_usd"]) == pytest.approx(
            (1, 0.00144)
        )
