"""The action that isolation.py runs."""

import time

WORK_S = 0.020


def work(order: str, amount: float) -> float:
    """Computes for 20 ms, and returns how long that really took."""
    start = time.perf_counter()
    while (took := time.perf_counter() - start) < WORK_S:
        pass
    return took
