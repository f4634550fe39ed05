"""A full disk, a damaged ClickHouse folder, and a folder that two servers share."""

import os
import random
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import pytest

import brainloop
from brainloop import BrainLoopError
from brainloop.store.opening import open_recorder
from brainloop.store.settings import settings_from
from tests.reliability.load import Agent, check_nothing_is_lost_or_doubled, prepare
from tests.support import ROOT, SCALE, Server, eventually, figures
from tests.traces.otlp import Project, span, traces


def outlast_a_full_disk(disk):
    """Runs where `disk` is a small file system of its own."""
    folder, ballast = disk / "data", disk / "ballast"
    key = prepare(folder)
    agent = Agent("a", key, random.Random(1).randbytes(1500).hex())
    with Server(folder) as server:
        assert all(agent.step(server) for _ in range(20))
        assert server.request("GET", "/v1/kpis", key).status == 200
        with suppress(OSError), ballast.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(1 << 16))
        assert not all(agent.step(server) for _ in range(5000)), "The disk never filled."
        refusal = server.request(
            "POST", "/v1/intents", key, json={"id": "x", "goal": os.urandom(10**6).hex()}
        )
        assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
        assert "full" in refusal.json()["detail"]
        large = span(1, attributes={"text": os.urandom(10**6).hex()})
        assert Project(server, "default", None).post(traces(large), key=key).status == 503
        assert server.request("GET", "/v1/intents/a-0", key).json()["state"] == "completed"
        during = server.request("GET", "/v1/kpis", key)
        assert during.status == 503 or during.json()["attempts"] == agent.counts["attempts"]

        ballast.unlink()
        assert all(agent.step(server) for _ in range(20))
        assert server.request("GET", "/v1/intents/x", key).status == 404
        check_nothing_is_lost_or_doubled(folder, [agent])


def test_a_full_disk_refuses_writes_and_the_same_server_goes_on_once_there_is_room(tmp_path):
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    jail = ["bwrap", "--dev-bind", "/", "/", "--size", 48 << 20, "--tmpfs", tmp_path]
    command = [*jail, "--die-with-parent", sys.executable, "-m", __name__, tmp_path]
    done = subprocess.run([*map(str, command)], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-5000:]


def _halve(file):
    os.truncate(file, file.stat().st_size // 2)


def _flip(file):
    data = bytearray(file.read_bytes())
    for at in range(len(data) // 2, len(data), 40):
        data[at] ^= 0x55
    file.write_bytes(data)


DAMAGE = {  # where under ClickHouse's folder, and what happens to it
    "one table's parts are gone": ("data/*/intents/all_*", shutil.rmtree),
    "one table's columns have flipped bits": ("data/*/intents/*/*.bin", _flip),
    "every file is cut short": ("store/**/*.*", _halve),
    "the events' parts are gone": ("data/*/events/all_*", shutil.rmtree),
    "all columns have flipped bits": ("store/**/*.bin", _flip),
    "all columns are gone": ("store/**/*.bin", Path.unlink),
    "the definitions have flipped bits": ("store/**/*.sql", _flip),
    "the indexes have flipped bits": ("store/**/*.c*", _flip),
}


@pytest.mark.parametrize("damage", list(DAMAGE)[: 3 * SCALE])
def test_a_damaged_clickhouse_folder_is_filled_again(folder, damage):
    with brainloop.open(folder) as client:
        for n in range(30):
            client.open_intent("Work", id=f"i{n}", agent="a")
            client.verdict(f"i{n}", ["right", "wrong"][n % 2])
        before = figures(client.kpis())
    where, harm = DAMAGE[damage]
    assert [harm(it) for it in list((folder / "clickhouse" / "data").glob(where))]
    with brainloop.open(folder) as client:
        assert figures(client.kpis()) == before
        client.verdict("i0", "wrong")
        assert (client.kpis()["verified_right"], len(client.intents())) == (14, 30)


def test_two_servers_share_a_folder_and_one_outlives_the_other(folder):
    key = prepare(folder)
    agents = [Agent(f"a{n}", key) for n in range(4)]

    def work(agent, servers):
        return all(agent.step(servers[n % len(servers)]) for n in range(40))

    with Server(folder) as first, Server(folder) as second, ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, agents, [(first, second)] * 4))
        attempts = sum(it.counts["attempts"] for it in agents)
        for server in (first, second):
            assert server.request("GET", "/v1/kpis", key).json()["attempts"] == attempts
        first.process.send_signal(signal.SIGKILL)  # it runs ClickHouse
        eventually(lambda: first.process.poll() is not None)
        assert all(pool.map(work, agents, [(second,)] * 4))
        assert second.request("GET", "/v1/kpis", key).json()["attempts"] > attempts
        check_nothing_is_lost_or_doubled(folder, agents)


def test_a_writer_that_is_stuck_gets_the_others_an_error_and_not_an_endless_wait(
    client, folder, monkeypatch
):
    monkeypatch.setattr("brainloop.store.write_lock.PATIENCE_S", 0.1)
    with closing(open_recorder(settings_from(folder))) as stuck:
        with stuck.exclusive(), pytest.raises(BrainLoopError, match="Another process has held"):
            client.open_intent("Go", id="i1", agent="support")
        monkeypatch.undo()
        client.open_intent("Go", id="i1", agent="support")
        with stuck.exclusive():  # the wait that was given up has not kept the lock
            assert stuck.states("default/intent/i1")


if __name__ == "__main__":
    outlast_a_full_disk(Path(sys.argv[1]))
