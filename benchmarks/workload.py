"""What every side does: workflows of ten steps of about 300 bytes, under random ids."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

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
    """Prints steps a second. `count_steps` asks the system itself how many it holds."""

    def agent(until: float) -> int:
        steps = 0
        while not steps or time.perf_counter() < until:
            workflow(uuid.uuid4().hex)
            steps += STEPS
        return steps

    with ThreadPoolExecutor(agents) as pool:
        warm_up = sum(pool.map(agent, [0] * agents))
        _check(count_steps and count_steps(), warm_up)
        start = time.perf_counter()
        steps = sum(pool.map(agent, [start + seconds] * agents))
        _check(count_steps and count_steps(), warm_up + steps)
        print(steps / (time.perf_counter() - start))


async def time_tasks(
    workflow: Callable[[str], Awaitable[object]],
    agents: int,
    seconds: float,
    count_steps: Callable[[], Awaitable[int]] | None = None,
) -> None:
    async def agent(until: float) -> int:
        steps = 0
        while not steps or time.perf_counter() < until:
            await workflow(uuid.uuid4().hex)
            steps += STEPS
        return steps

    warm_up = sum(await asyncio.gather(*map(agent, [0] * agents)))
    _check(count_steps and await count_steps(), warm_up)
    start = time.perf_counter()
    steps = sum(await asyncio.gather(*map(agent, [start + seconds] * agents)))
    _check(count_steps and await count_steps(), warm_up + steps)
    print(steps / (time.perf_counter() - start))


def _check(counted: int | None, expected: int) -> None:
    if counted not in (None, expected):
        raise SystemExit(f"{counted} steps were recorded, not {expected}")
