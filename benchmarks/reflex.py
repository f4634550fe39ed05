"""How long a reflex takes from a sample to its action, with the backend up and with it down.

    python benchmarks/reflex.py [SECONDS]

A sensor gives 1,000 samples a second, and 8% of them set the reflex off. For scale, the first row
asks the server for a ruling on each of those, with no Brain's time in it.
"""

import json
import logging
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy

import brainloop
from brainloop.domain.values import Object

POLICY = """
name: spindle
actions:
  slow_down: {effect: write, fallback_plan: {retry_times: 0}}
reflexes:
  vibration:
    when: sample.vibration > 7.1
    unless: [sample.humidity >= 85 && sample.vibration <= 7.5]
    action: slow_down
"""


class Spindle:
    def __init__(self, seconds: float) -> None:
        self._samples, self._sensed_ns = int(seconds * 1000), 0
        self._reactions_ms: list[float] = []

    def slow_down(self) -> None:
        self._reactions_ms.append((time.perf_counter_ns() - self._sensed_ns) / 1e6)

    def measure(self, title: str, sense: Callable[[Object], object]) -> int:
        dice, self._reactions_ms = Random(0), []
        for _ in range(self._samples):
            time.sleep(0.001)
            sample = {
                "vibration": 9 if dice.random() < 0.08 else 3,
                "humidity": dice.uniform(40, 98),
            }
            self._sensed_ns = time.perf_counter_ns()
            sense(sample)
        times = " | ".join(
            f"{it:.3f}" for it in numpy.percentile(self._reactions_ms, [50, 99, 100])
        )
        print(f"| {title} | {len(self._reactions_ms):,} | {times} |")
        return len(self._reactions_ms)


@contextmanager
def server(data: Path, port: str = "0") -> Iterator[str]:
    command = [Path(sys.executable).with_name("brainloop"), "up", "--json", "--no-dashboard"]
    with subprocess.Popen([*command, "--data", data, "--port", port], stdout=subprocess.PIPE) as up:
        try:
            yield json.loads(b"".join(iter(up.stdout.readline, b"}\n")) + b"}")["api"]
        finally:
            up.terminate()


def ask_first(client: brainloop.Client, spindle: Spindle) -> Callable[[Object], None]:
    intent = client.open_intent("Watch the spindle").id
    actions = (brainloop.ActionRequest(action_type="slow_down"),)
    step = brainloop.StepDecision(kind="act", reason="It shakes.", actions=actions)

    def sense(sample: Object) -> None:
        if sample["vibration"] > 7.1:
            [contract] = client.propose(intent, step).contracts
            spindle.slow_down()
            client.report(intent, contract.action_id, "SUCCESS")

    return sense


def main(folder: Path, seconds: float) -> None:
    (folder / "policy.yaml").write_text(POLICY)
    data, spindle = folder / "data", Spindle(seconds)
    with brainloop.open(data) as local:
        local.apply_policy(folder / "policy.yaml")
        key = local.create_key("spindle", "agent").key

    print(
        "| From sample to action | Firings | p50 ms | p99 ms | Longest ms |\n|---|--:|--:|--:|--:|"
    )
    with server(data) as url:
        client, actions = brainloop.Client(url, key), {"slow_down": spindle.slow_down}
        spindle.measure("A ruling over HTTP", ask_first(client, spindle))
        reflex = brainloop.Reflex(
            client, "vibration", agent="spindle", actions=actions, folder=folder
        )
        fired = spindle.measure("Reflex, backend up", reflex.sense)
    fired += spindle.measure("Reflex, backend down", reflex.sense)
    with server(data, url.rpartition(":")[2]), brainloop.open(data) as local:
        reflex.close()
        print(
            f"\nOn record once it was back: {local.reflexes()[0].firings:,} of {fired:,} firings."
        )


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as folder:
        main(Path(folder), float(sys.argv[1]) if sys.argv[1:] else 20)
