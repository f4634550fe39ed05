"""What several test files share."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
import urllib3

import brainloop
from brainloop import ActionRequest, StepDecision
from brainloop.store.backup import events_of
from brainloop.store.opening import open_recorder
from brainloop.store.settings import settings_from

ROOT = Path(__file__).parent.parent
SUPPORT_POLICY = ROOT / "examples" / "support.policy.yaml"
BRAINLOOP = Path(sys.executable).with_name("brainloop")
UV = Path(sys.executable).with_name("uv")
SCALE = int(os.environ.get("BRAINLOOP_TEST_SCALE", "1"))  # for the longer runs


def real_data(name):
    """Published runs, which are other people's work and so are not in this repository."""
    path = Path(os.environ.get("BRAINLOOP_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"{name} is absent: set BRAINLOOP_TEST_DATA to the folder of published runs")
    return path


def run_cli(*arguments, code=0, env=None):
    command = [BRAINLOOP, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}))
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    done.json = json.loads(done.stdout) if "--json" in arguments else None
    return done


def act(action, params, **fields):
    request = ActionRequest(action_type=action, params=params)
    return StepDecision(kind="act", reason="It is next.", actions=(request,), **fields)


def looked_up(client, intent_id, order="W1", total=500.0, **fields):
    """Opens an intent under the support policy, and takes it as far as the refund."""
    client.open_intent(f"Refund {order}", id=intent_id, agent="support", **fields)
    [contract] = client.propose(intent_id, act("look_up_order", {"order": order})).contracts
    client.report(intent_id, contract.action_id, "SUCCESS", output={"order": order, "total": total})


def refund(amount, order="W1", **fields):
    return act("refund", {"order": order, "amount": amount}, next_stage="refund", **fields)


def log_of(folder):
    """The bytes of every event, in order."""
    with closing(open_recorder(settings_from(folder))) as recorder:
        return list(events_of(recorder))


def figures(kpis):
    """Without what depends on the moment of asking."""
    moving = ("as_of", "downtime_s", "watched_share")
    return {name: value for name, value in kpis.items() if name not in moving}


def eventually(condition, seconds=60):
    give_up_at = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up_at, "It never came true."
        time.sleep(0.05)
    return result


class Clock:
    def __init__(self, ns=1_790_000_000 * 10**9):
        self.ns = ns

    def __call__(self):
        return self.ns

    def advance(self, seconds):
        self.ns += int(seconds * 10**9)


class Server:
    """A real `brainloop up` on a free port of loopback."""

    def __init__(self, folder, *options, command="up", port=0, dashboard=False, env=None):
        self.folder, self._store = folder, (env or {}).get("BRAINLOOP_STORE")
        arguments = [command, "--json", "--data", folder, "--port", port, *options]
        arguments += [] if dashboard else ["--no-dashboard"]
        self.process = subprocess.Popen(
            [BRAINLOOP, *map(str, arguments)],
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | (env or {}),
        )
        links = json.loads("".join(iter(self._line, "}\n")) + "}")
        self.url, self.dashboard = links["api"], links["dashboard"]
        self.health = links["health"]

    def _line(self):
        line = self.process.stdout.readline()
        assert line, "The server ended before it was ready."
        return line

    def key(self, name, role, project=None):
        with brainloop.open(self.folder, project=project, store=self._store) as local:
            return local.create_key(name, role).key

    def client(self, name, role, project=None):
        return brainloop.Client(self.url, self.key(name, role, project))

    def request(self, method, path, key=None, **options):
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        options = {"retries": False, "timeout": 60, "headers": headers} | options
        return urllib3.request(method, self.url + path, **options)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.stdout.close()
        return self.process.wait(30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
