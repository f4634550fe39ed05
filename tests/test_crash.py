"""BRAINLOOP_TEST_SCALE=100 makes it 100 rounds."""

import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from tests.reliability.load import Agent, check_nothing_is_lost_or_doubled, prepare
from tests.support import SCALE, Server, eventually

ROUNDS = max(4, SCALE)


def kill(server, *, with_children):
    children = psutil.Process(server.process.pid).children(recursive=True)
    server.stop(signal.SIGKILL)
    for child in children if with_children else ():
        with suppress(psutil.NoSuchProcess):
            child.kill()
    return children


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.usefixtures("either_store")
def test_kill_9_loses_nothing_acknowledged_and_a_retry_doubles_nothing(folder):
    key, dice, orphans = prepare(folder), random.Random(9), []
    agents = [Agent(f"a{n}", key) for n in range(8)]

    def work(agent, server, stop):
        while not stop.is_set() and agent.step(server):
            pass

    for n in range(ROUNDS):
        server, stop = Server(folder), threading.Event()
        goals = [(it, len(it.acknowledged) + dice.randint(5, 40)) for it in agents]
        with ThreadPoolExecutor(len(agents)) as pool:
            running = [pool.submit(work, agent, server, stop) for agent in agents]
            try:
                if n % 4 == 1:  # so that ClickHouse is killed at work, and not while it starts
                    assert server.request("GET", "/v1/kpis", key).status == 200
                eventually(lambda goals=goals: all(len(it.acknowledged) >= k for it, k in goals))
            finally:
                orphans += kill(server, with_children=n % 4 != 3)
                stop.set()
            [it.result() for it in running]

    with Server(folder) as server:
        assert all(agent.step(server) for agent in agents)
        acknowledged = [it for agent in agents for it in agent.acknowledged]
        for path, body, answer in dice.sample(acknowledged, 100):
            assert server.request("POST", path, key, json=body).json() == answer
        commands = check_nothing_is_lost_or_doubled(folder, agents)
    eventually(lambda: all(map(is_gone, orphans)))
    print(f"{ROUNDS} rounds, {commands:,} commands")
