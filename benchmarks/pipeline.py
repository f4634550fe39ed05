"""The cluster's pipeline on a real Kafka and PostgreSQL. Argument: seconds of writing.

1. The API writes as fast as it can, with nothing following it.
2. The relay alone drains that backlog, and then the projector alone.
3. With everything running at half that rate: how long until an acknowledged intent is in the KPIs?
"""

import asyncio
import os
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import quantiles

import workload
from steps_brainloop import POLICY, async_brain

from brainloop import AsyncClient, Harness
from brainloop.projections.remote import RemoteProjector
from brainloop.store.relay import Relay
from brainloop.store.settings import settings_from
from services.kafka import ROOT, Kafka
from services.postgres import Postgres
from tests.clickhouse_front import Front
from tests.support import Server

AGENTS = 32
harness = Harness()
harness.action(name="act")(workload.async_act)


async def write(client: AsyncClient, seconds: float, every_s: float = 0) -> list[float]:
    """The times at which intents were acknowledged as completed."""
    start, completed = time.perf_counter(), []

    async def agent(n: int) -> None:
        due = start + every_s * n / AGENTS
        while max(due, time.perf_counter()) < start + seconds:
            await asyncio.sleep(due - time.perf_counter())
            await client.run(
                "Ten", id=uuid.uuid4().hex, agent="a", brain=async_brain, harness=harness
            )
            completed.append(time.perf_counter())
            due += every_s

    await asyncio.gather(*map(agent, range(AGENTS)))
    return completed


async def delays(client: AsyncClient, seconds: float, every_s: float) -> tuple[list[float], float]:
    """An upper bound for each completion: until an answer counts as many as were completed."""
    before, seen = (await client.kpis())["completed"], []
    writing = asyncio.create_task(write(client, seconds, every_s))
    while not (writing.done() and seen[-1][1] >= len(writing.result())):
        answer = await client.kpis(only="completed", fresh=False)
        seen.append((time.perf_counter(), answer["completed"] - before))
        await asyncio.sleep(0.1)
    completed = writing.result()
    waits = [next(at for at, count in seen if count > n) - it for n, it in enumerate(completed)]
    return waits, len(completed) / seconds


def drain(advance: Callable[[], bool]) -> float:
    start = time.perf_counter()
    while advance():
        pass
    return time.perf_counter() - start


async def measure(folder: Path, seconds: float) -> None:
    with Server(folder, "--role", "api") as api:
        key = api.key("ops", "admin")
        async with AsyncClient(api.url, key) as client:
            await client.apply_policy(POLICY)
            with closing(Relay(settings_from(folder))) as relay:
                projector = RemoteProjector(settings_from(folder), guest=True)
                relay.advance(), projector.advance()  # connected, with nothing to do yet
                start = time.perf_counter()
                intents = len(await write(client, seconds))
                written_s = time.perf_counter() - start
                events = (await client.pipeline())[1].lag_events or 0
                times = {"API": written_s, "Relay": drain(relay.advance)}
            with closing(projector):
                times["Projector"] = 0
                while (await client.pipeline())[-1].lag_events:  # a late fetch ends a round early
                    times["Projector"] += drain(projector.advance)
    print(f"{events:,} events; {intents * workload.STEPS / written_s:,.0f} steps a second.\n")
    print("| Part | Events a second | To the API |\n|---|---|---|")
    for part, took_s in times.items():
        print(f"| {part} | {events / took_s:,.0f} | {written_s / took_s:.1f}x |", flush=True)

    with Server(folder) as everything:
        async with AsyncClient(everything.url, key) as client:
            await write(client, 2)  # until the projector has joined its group
            waits, rate = await delays(client, seconds, 2 * AGENTS * written_s / intents)
    cuts = quantiles(waits, n=100, method="inclusive")
    print(
        f"\nAt {rate * written_s / intents:.0%} of that load, from acknowledgement to KPI: "
        f"p50 {cuts[49]:.2f} s, p99 {cuts[98]:.2f} s."
    )


def main(seconds: float) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=ROOT, prefix=".bench-")))
        os.environ["BRAINLOOP_STORE"] = stack.enter_context(Postgres()).database()
        os.environ["BRAINLOOP_KAFKA"] = stack.enter_context(Kafka(folder)).servers
        os.environ["BRAINLOOP_CLICKHOUSE"] = stack.enter_context(Front(folder / "ch")).database()
        os.environ["XDG_STATE_HOME"] = str(folder)
        asyncio.run(measure(folder / "data", seconds))


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 30)
