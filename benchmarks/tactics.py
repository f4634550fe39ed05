"""What a tactical round trip adds to the Brain's own time. Argument: the number of requests.

An action asks, the request is committed, the Brain picks, and its answer is committed. The time is
taken inside the action. The floor is two appends to a file, each synced to disk.
"""

import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import brainloop
from brainloop import ActionContext, Briefing, Harness

POLICY = "name: tactics\nactions: {work: {effect: read, fallback_plan: {retry_times: 0}}}"
WARM_UP = 5


def brain(briefing: Briefing) -> Any:
    if briefing.tactic:
        return briefing.choose("crop")
    if briefing.results["work"]:
        return briefing.finish(reason="It is done.")
    return briefing.act("work", reason="It is next.")


def job(requests: int) -> dict[str, Any]:
    harness = Harness()

    @harness.action
    def work(context: ActionContext) -> list[float]:
        times = []
        for _ in range(WARM_UP + requests):
            start = time.perf_counter()
            context.ask("The image is too large.", ["downscale", "crop", "reject"])
            times.append(time.perf_counter() - start)
        return times[WARM_UP:]

    return {"goal": "Ask", "agent": "a", "brain": brain, "harness": harness}


def blocking(client: brainloop.Client, requests: int) -> list[float]:
    with client:
        return list(client.run(**job(requests)).results["work"][0])


async def concurrent(client: brainloop.AsyncClient, requests: int) -> list[float]:
    async with client:
        return list((await client.run(**job(requests))).results["work"][0])


def two_syncs(file: Path) -> float:
    with file.open("ab", buffering=0) as log:
        start = time.perf_counter()
        for _ in range(2):
            log.write(b"x" * 600)
            os.fsync(log.fileno())
        return time.perf_counter() - start


@contextmanager
def served(data: Path) -> Iterator[str]:
    program = Path(sys.executable).with_name("brainloop")
    command = [str(program), "up", "--json", "--no-dashboard", "--port", "0", "--data", str(data)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            yield json.loads("".join(iter(server.stdout.readline, "}\n")) + "}")["api"]
        finally:
            server.terminate()


def row(name: str, times: list[float]) -> None:
    cuts = statistics.quantiles(times, n=100, method="inclusive")
    print(f"| {name} | {cuts[49] * 1000:.2f} | {cuts[98] * 1000:.2f} |", flush=True)


def main(folder: Path, requests: int) -> None:
    data, policy = folder / "data", folder / "policy.yaml"
    os.environ["XDG_STATE_HOME"] = str(folder)
    policy.write_text(POLICY)
    with brainloop.open(data) as client:
        client.apply_policy(policy)
        key = client.create_key("a", "agent").key
    print("| Tactical round trip | Median, ms | p99, ms |\n|---|--:|--:|")
    row("Floor: two synced appends", [two_syncs(folder / "log") for _ in range(requests)])
    row("In-process", blocking(brainloop.open(data), requests))
    row("In-process, async", asyncio.run(concurrent(brainloop.open_async(data), requests)))
    with served(data) as url:
        with brainloop.open(data) as client:
            client.kpis()  # by then the server's projector has started and caught up
        row("HTTP", blocking(brainloop.Client(url, key), requests))
        row("HTTP, async", asyncio.run(concurrent(brainloop.AsyncClient(url, key), requests)))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), int(sys.argv[1]) if sys.argv[1:] else 2000)
