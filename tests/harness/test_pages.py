"""The snippets in the pages on the Harness, reflexes and Brains."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import brainloop
from brainloop import Harness
from tests.harness.bench import Link, run
from tests.support import ROOT, SUPPORT_POLICY, Server
from tests.test_model_brain import harness as support_harness
from tests.test_model_brain import look, model, pay, step  # noqa: F401


def snippets(page, language="python"):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))


def test_the_harness_page(needs, monkeypatch):
    needs("jail")
    monkeypatch.setattr("shutil.disk_usage", lambda _: (100, 1, 99))
    programs, scope = snippets("harness.md"), {}
    for folder in ("tools", "photos", "thumbnails", "backups"):
        Path(folder).mkdir()
    for file in ("tools/images.py", "resize_1.py", "resize_2.py"):
        Path(file).write_text(programs[1])
    Path("plugins.yaml").write_text(*snippets("harness.md", "yaml"))
    Path("photos/a.jpg").write_bytes(bytes(10_000_001))
    exec("\n".join(programs), scope)

    with scope["harness"] as added, Harness("plugins.yaml") as listed:
        for harness in (added, listed):
            report = run(harness, "resize", {"photo": "photos/a.jpg"}, link=Link(choice="crop"))
            assert report.output == {"how": "crop", "width": 800}
        assert run(added, "resize", {"photo": "photos/b.jpg"}).error_code == "ERR_NO_PHOTO"
        assert run(added, "prune_backups", {"keep": 7}).verified


def test_the_reflex_page(folder, monkeypatch):
    speeds, sensor = [], [{"vibration_mm_s": it} for it in (2, 8.2, 8.3)]
    Path("spindle.yaml").write_text(*snippets("reflexes.md", "yaml"))
    with Server(folder) as server, server.client("ana", "admin") as ana:
        ana.apply_policy("spindle.yaml")
        monkeypatch.setenv("BRAINLOOP_URL", server.url)
        monkeypatch.setenv("BRAINLOOP_KEY", server.key("spindle", "agent"))
        drive = SimpleNamespace(set_speed=lambda rpm: speeds.append(rpm))
        exec(*snippets("reflexes.md"), {"drive": drive, "sensor": sensor})
        assert [it.sample for it in ana.firings()] == [sensor[1]]
    assert speeds == [600]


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
