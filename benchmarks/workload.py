"""What every side does: workflows of ten steps of about 300 bytes, under random ids."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

STEPS = 10


def params_of(step: int) -> dict[str, object]:
    return {"order": f"W{step}", "amount": 10.5 + step, "note": "x" * 120}


def act(order: str, amount: float, note: str) -> dict[str, object]:
    return {"order": order, "done": amount, "note": note}


async def async_act(order: str, amount: float, note: str) -> dict[str, object]:
    return act(order, amount, note)


def time_threads(
    workflow: Callable[[str], object],
    agents: int,
    seconds: float,
    count_steps: Callable[[], int] | None = None,
) -> None:
    """`count_steps` asks the system itself how many it holds."""

    def agent(until: float) -> list[float]:
        ends = [time.perf_counter()]
        while len(ends) == 1 or ends[-1] < until:
            workflow(uuid.uuid4().hex)
            ends.append(time.perf_counter())
        return ends

    with ThreadPoolExecutor(agents) as pool:
        list(pool.map(agent, [0] * agents))
        before, start = count_steps and count_steps(), time.perf_counter()
        timings = list(pool.map(agent, [start + seconds] * agents))
        _print(timings, count_steps and count_steps() - before, start)


async def time_tasks(
    workflow: Callable[[str], Awaitable[object]],
    agents: int,
    seconds: float,
    count_steps: Callable[[], Awaitable[int]] | None = None,
) -> None:
    async def agent(until: float) -> list[float]:
        ends = [time.perf_counter()]
        while len(ends) == 1 or ends[-1] < until:
            await workflow(uuid.uuid4().hex)
            ends.append(time.perf_counter())
        return ends

    await asyncio.gather(*map(agent, [0] * agents))
    before, start = count_steps and await count_steps(), time.perf_counter()
    timings = await asyncio.gather(*map(agent, [start + seconds] * agents))
    _print(timings, count_steps and await count_steps() - before, start)


def _print(timings: list[list[float]], counted: int | None, start: float) -> None:
    """Steps a second, and the p99 of a whole workflow in milliseconds."""
    took = sorted(end - begin for ends in timings for begin, end in pairwise(ends))
    if counted not in (None, STEPS * len(took)):
        raise SystemExit(f"{counted} steps were recorded, not {STEPS * len(took)}")
    print(STEPS * len(took) / (time.perf_counter() - start), took[int(len(took) * 0.99)] * 1000)
