"""Runs jails as a user with no cgroup. Root becomes `nobody`, on a copy of what it needs."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import msgspec

from brainloop.harness import jail, meters
from brainloop.harness.executor import Harness
from tests.harness.bench import PLUGINS, marked, run

NOBODY = 65534
PYTHON = Path(f"/usr/bin/python3.{sys.version_info.minor}")  # it must fit the compiled msgspec
LIMITS = {"max_memory_mb": 100, "max_processes": 12}


def become_nobody(folder):
    """This Python and this checkout may lie where only root can read."""
    package = Path(jail.__file__).parent.parent
    shutil.copytree(package / "harness", folder / "brainloop" / "harness")
    shutil.copy(package / "__init__.py", folder / "brainloop")
    shutil.copytree(Path(msgspec.__file__).parent, folder / "site" / "msgspec")
    jail.__file__ = str(folder / "brainloop" / "harness" / "jail.py")
    msgspec.__file__ = str(folder / "site" / "msgspec" / "__init__.py")
    sys.executable, sys.prefix, sys.base_prefix = str(PYTHON), "/usr", "/usr"
    for path in (folder, *folder.rglob("*")):
        os.chown(path, NOBODY, NOBODY)
    os.chdir(folder)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)


def main(folder):
    plugins, env = shutil.copy(PLUGINS, folder), {"MARK": f"unprivileged-jail-{os.getpid()}"}
    tempfile.tempdir = str(folder)
    if os.geteuid() == 0:
        become_nobody(folder)
    meters.cgroup_homes().clear()
    with Harness() as harness:

        def call(name, params=None, **limits):
            harness.add(name, jail.Jail(f"{plugins}:{name}", env=env))
            report = run(harness, name, params, limits=LIMITS | limits)
            print(report, file=sys.stderr)
            return report

        print("count", call("count").status)
        used = call("spin", {"seconds": 0.1}).resource_usage
        print("spin", "measured" if used.cpu_ms >= 80 and used.peak_memory_mb >= 30 else used)
        print("hang", call("hang", timeout_s=1.5).status)
        for name in ("eat_memory", "eat_memory_together", "fork"):
            print(name, call(name).error_code)
        harness.add("act", jail.Jail(["true"]))
        print("program", "measured" if run(harness).resource_usage.cpu_ms > 0 else "unmeasured")
    print("left", len(marked(env["MARK"])))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir="/tmp") as made:
        main(Path(made))
