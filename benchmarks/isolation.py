"""What each way to run an action adds to 20 ms of work. The argument is the number of calls.

The ways take turns. Each call is timed from contract to logged report, and set against the
function's own clock. A process pool, which isolates and records nothing, is the yardstick.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from types import SimpleNamespace

from isolation_work import WORK_S, work

from brainloop import Harness
from brainloop.domain.contracts import Contract, FallbackPlan
from brainloop.harness.jail import Jail
from brainloop.harness.log import ReportLog
from brainloop.harness.pace import BLOCKING, finish
from brainloop.sdk.connection import new_id

WORK = f"{Path(__file__).with_name('isolation_work.py')}:work"
PARAMS = {"order": "W1042", "amount": 42.5}


def execute(harness: Harness, log: ReportLog, action: str, **constraints: float) -> float:
    contract = Contract(
        action_id=new_id(),
        intent_id="i1",
        action_type=action,
        params=PARAMS,
        constraints=constraints,
        fallback_plan=FallbackPlan(),
        step="s1",
        attempt=1,
        effect="write",
    )
    link = SimpleNamespace(pace=BLOCKING, log=log, new_id=new_id, approves=bool)
    report = finish(harness.execute(contract, link))
    log.shipped(report.id)
    if report.status != "SUCCESS":
        sys.exit(f"{action}: {report.message}")
    return float(report.output)


def added_ms(call: Callable[[], float]) -> float:
    start = time.perf_counter()
    own_s = call()
    return (time.perf_counter() - start - own_s) * 1000


def main(calls: int) -> None:
    with ProcessPoolExecutor(1) as pool, tempfile.TemporaryDirectory() as folder, Harness() as it:
        run = partial(execute, it, ReportLog(Path(folder, "ring")))
        it.add("plain", work)
        it.add("warm", Jail(WORK))
        it.add("fresh", Jail(WORK, warm=False))
        ways = {
            "`ProcessPoolExecutor`": lambda: pool.submit(work, **PARAMS).result(),
            "Function": partial(run, "plain"),
            "Function with `timeout_s`": partial(run, "plain", timeout_s=60),
            "Warm jail": partial(run, "warm", timeout_s=60),
        }
        rounds = [[added_ms(call) for call in ways.values()] for _ in range(5 + calls)][5:]
        samples = dict(zip(ways, zip(*rounds, strict=True), strict=True))
        fresh = (added_ms(partial(run, "fresh")) for _ in range(max(2, calls // 10)))
        samples["A new jail and Python for each call"] = tuple(fresh)
    print("| Way | Added, median | Share of 20 ms | Added, p99 |")
    print("|---|---|---|---|")
    for name, added in samples.items():
        middle, p99 = median(added), quantiles(added, n=100, method="inclusive")[98]
        print(f"| {name} | {middle:.2f} ms | {middle / 1000 / WORK_S:.1%} | {p99:.2f} ms |")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 300)
