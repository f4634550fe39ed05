import json
import subprocess
import sysconfig
import venv

from tests.support import ROOT, UV


def test_a_wheel_built_from_the_sdist_runs_the_demo_elsewhere(tmp_path):
    subprocess.run([UV, "build", "--quiet", "--out-dir", tmp_path, ROOT], check=True)
    venv.create(tmp_path / "env")
    python, [wheel] = tmp_path / "env/bin/python", tmp_path.glob("*.whl")
    subprocess.run([UV, "pip", "install", "-q", "--no-deps", "--python", python, wheel], check=True)
    [packages] = tmp_path.glob("env/lib/*/site-packages")
    assert {it.name.split("-")[0] for it in packages.iterdir()} == {"brainloop"}
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    def run(*arguments):
        command = [python.with_name("brainloop"), *arguments, "--json"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    demo = run("demo", "--no-serve")
    assert run("kpi")["intents"] == demo["intents"] + demo["simulated"] > 1000
