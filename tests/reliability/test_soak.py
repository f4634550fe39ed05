"""A steady load on every part of a server. BRAINLOOP_TEST_SCALE=100 holds it for 15 minutes."""

import time
from collections import defaultdict
from contextlib import suppress
from itertools import count
from statistics import median

import psutil
import pytest

from tests.reliability.load import Agent, check_nothing_is_lost_or_doubled, prepare
from tests.support import SCALE, Server
from tests.traces.otlp import Project, chat, span, tool

SECONDS = 9 * SCALE if SCALE > 1 else 3
COMMANDS_A_SECOND = 45
QUERIES = ("/v1/kpis", "/v1/intents", "/v1/intents/a0-0/explanation", "/v1/checkpoint")


def usage(server):
    """MB, open files and threads of each process."""
    top = psutil.Process(server.process.pid)
    for it in (top, *top.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            words = it.cmdline()
            name = words[words.index("-m") + 1] if "-m" in words else "api"
            yield f"{name} {it.pid}", (it.memory_info().rss / 2**20, it.num_fds(), it.num_threads())


@pytest.mark.usefixtures("either_store")
def test_memory_files_and_threads_stay_level(folder):
    key, samples = prepare(folder), defaultdict(lambda: ([], [], []))
    agents = [Agent(f"a{n}", key, "x" * 500) for n in range(5)]
    with Server(folder) as server:
        project, started = Project(server, "default", None), time.monotonic()
        for second in count():
            for n in range(COMMANDS_A_SECOND):
                assert agents[n % len(agents)].step(server)
            trace = {"trace": f"{second + 1:032x}"}
            children = [(tool if n % 2 else chat)(n, **trace) for n in range(2, 21)]
            project.send(span(1, **trace), *children, key=key)
            if second % 3 == 0:
                assert server.request("GET", QUERIES[second // 3 % 4], key).status == 200
            if (elapsed := time.monotonic() - started) >= SECONDS:
                break
            for name, used in usage(server):
                samples[name][int(3 * elapsed / SECONDS)].append(used)
            time.sleep(max(0, second + 1 - elapsed))
        commands = check_nothing_is_lost_or_doubled(folder, agents)
        observed = server.request("GET", "/v1/kpis", key).json()["intents"]
        assert observed - sum(it.counts["intents"] for it in agents) == second + 1

    print(f"\n{elapsed:.0f} s, {commands:,} commands, {20 * (second + 1):,} spans")
    levels = {
        name: [[median(it) for it in zip(*third, strict=True)] for third in thirds]
        for name, thirds in samples.items()
    }
    for name, thirds in levels.items():
        print(name, "MB, files, threads by third:", [[round(n) for n in it] for it in thirds])
    if SCALE >= 80:  # a shorter run ends before ClickHouse removes old parts
        for name, (_, middle, last) in levels.items():
            assert middle, f"{name} started late"
            assert all(b <= a * 1.1 + 4 for a, b in zip(middle, last, strict=True)), name
