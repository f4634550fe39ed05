"""Governed steps a second, beside the peers. The sides take turns, and medians are compared.

Arguments pick the paths whose names hold them. Temporal's `temporal` must be on the PATH.
"""

import os
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import median

from spans_workload import requests

from services.kafka import ROOT, Kafka
from services.postgres import Postgres
from tests.support import Server

HERE = Path(__file__).parent
PEER_PYTHON = ROOT / ".peers" / "bin" / "python"
ROUNDS = int(os.environ.get("ROUNDS", "3"))
NO_TELEMETRY = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}

Measured = tuple[float, ...]  # steps a second, and a workflow's p99
lasting = ExitStack()


def scratch() -> tempfile.TemporaryDirectory[str]:
    """Beside the checkout, since the temporary folder may be in memory, where a sync is free."""
    return tempfile.TemporaryDirectory(dir=ROOT, prefix=".bench-")


@cache
def postgres() -> Postgres:
    return lasting.enter_context(Postgres())


@cache
def kafka() -> Kafka:
    return lasting.enter_context(Kafka(Path(lasting.enter_context(scratch()))))


def run(side: str, *arguments: object, env: dict[str, str] | None = None) -> Measured:
    python = sys.executable if side == "brainloop" else PEER_PYTHON
    with scratch() as folder:
        command = [python, HERE / f"steps_{side}.py", folder, *map(str, arguments)]
        own = NO_TELEMETRY | {"XDG_STATE_HOME": folder} | (env or {})
        printed = subprocess.check_output(command, env=os.environ | own, text=True)
    return tuple(map(float, re.findall(r"^([\d.]+) ([\d.]+)$", printed, re.M)[0]))


@contextmanager
def besieged(server: Server, key: str) -> Iterator[None]:
    """Spans, and queries for every KPI by action, each as fast as they are answered."""
    done, bodies = threading.Event(), requests(200_000)
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/x-protobuf"}

    def flood() -> None:
        while not done.is_set():
            server.request("POST", "/v1/traces", body=bodies.pop(), headers=headers)

    def ask() -> None:
        while not done.is_set():
            server.request("GET", "/v1/kpis?by=action", key)

    threads = [threading.Thread(target=it) for it in (flood, ask)]
    for thread in threads:
        thread.start()
    yield
    done.set()
    for thread in threads:
        thread.join()


def over_http(how: str, agents: int, *, cluster: bool = False, siege: bool = False) -> Measured:
    with ExitStack() as stack:
        folder, services = stack.enter_context(scratch()), {}
        if cluster:
            services["BRAINLOOP_STORE"] = postgres().database()
            services |= {"BRAINLOOP_KAFKA": kafka().servers, "BRAINLOOP_TOPIC": Path(folder).name}
        server = stack.enter_context(Server(folder, env=services))
        key = server.key("ops", "admin")
        if siege:
            stack.enter_context(besieged(server, key))
        return run(
            "brainloop", how, agents, 6, env={"BRAINLOOP_URL": server.url, "BRAINLOOP_KEY": key}
        )


def dbos(checkpoints: int) -> Measured:
    return run(
        "dbos", "threads", 32, 4, checkpoints, env={"BRAINLOOP_STORE": postgres().database()}
    )


def in_process(how: str, agents: int) -> dict[str, Callable[[], Measured]]:
    return {
        "BrainLoop": partial(run, "brainloop", how, agents, 6),
        "LangGraph": partial(run, "langgraph", how, agents, 3, 3),
        "LangGraph, 2 checkpoints": partial(run, "langgraph", how, agents, 3, 2),
    }


PATHS: dict[str, dict[str, Callable[[], Measured]]] = {
    "In-process, 1 agent": in_process("threads", 1),
    "In-process, 32 threads": in_process("threads", 32),
    "In-process, 32 tasks": in_process("tasks", 32),
    "HTTP, 1 agent": {
        "BrainLoop": partial(over_http, "threads", 1),
        "Temporal": partial(run, "temporal", "tasks", 1, 3),
        "BrainLoop, beside a flood of spans and queries": partial(
            over_http, "threads", 1, siege=True
        ),
    },
    "HTTP, 32 tasks": {
        "BrainLoop": partial(over_http, "tasks", 32),
        "Temporal": partial(run, "temporal", "tasks", 32, 3),
    },
    "HTTP, 32 tasks, PostgreSQL and Kafka": {
        "BrainLoop": partial(over_http, "tasks", 32, cluster=True),
        "DBOS": partial(dbos, 3),
        "DBOS, 2 checkpoints": partial(dbos, 2),
    },
}


def main(words: list[str]) -> None:
    print("| Path | Side | Steps a second | Ours to this | p99 of ten steps, ms |")
    print("|---|---|---|---|---|")
    for path, sides in PATHS.items():
        if words and not any(word in path for word in words):
            continue
        rounds = [[measure() for measure in sides.values()] for _ in range(ROUNDS)]
        ours = median(it[0][0] for it in rounds)
        for side, measured in zip(sides, zip(*rounds, strict=True), strict=True):
            rates, p99s = zip(*measured, strict=True)
            ratio = "" if "BrainLoop" in side else f"{ours / median(rates):.1f}x"
            spread = f"{median(rates):,.0f} ({min(rates):,.0f}–{max(rates):,.0f})"
            print(f"| {path} | {side} | {spread} | {ratio} | {median(p99s):,.0f} |", flush=True)


if __name__ == "__main__":
    with lasting:
        main(sys.argv[1:])
