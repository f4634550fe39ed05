"""Signing, verifying and archiving, and what a subject costs a step: `proofs.py [INTENTS]`."""

import sys
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

from steps_brainloop import POLICY, brain
from workload import STEPS, act

import brainloop
from brainloop import Harness
from brainloop.store.opening import open_store
from brainloop.store.settings import settings_from

HERE = Path(__file__).parent


def workflows(client: brainloop.Client, count: int, subjects: bool) -> None:
    harness = Harness()
    harness.action(act)
    for number in range(count):
        subject = f"customer-{number}" if subjects else None
        done = client.run("Work", agent="a", brain=brain, harness=harness, subject=subject)
        if done.steps <= STEPS:
            raise SystemExit(f"An intent ended after {done.steps} steps")


def row(title: str, count: int, unit: str, work: Callable[[], object]) -> None:
    start, cpu = time.perf_counter(), time.process_time()
    work()
    rate, each_us = count / (time.perf_counter() - start), (time.process_time() - cpu) / count * 1e6
    print(f"| {title} | {rate:,.0f} {unit} | {each_us:,.1f} |", flush=True)


def position(folder: str) -> int:
    with open_store(settings_from(folder)) as store:
        return store.recorder.position()


def main(intents: int) -> None:
    print("| Work | A second | CPU µs for each |\n|---|---|---|")
    with (
        tempfile.TemporaryDirectory(dir=HERE.parent, prefix=".bench-") as folder,
        brainloop.open(folder) as client,
    ):
        client.apply_policy(POLICY)
        steps, now = intents * STEPS, lambda: datetime.now(UTC)
        row("No subject", steps, "steps", lambda: workflows(client, intents, False))
        row(
            "A new subject for each intent",
            steps,
            "steps",
            lambda: workflows(client, intents, True),
        )
        events = position(folder)
        row("`checkpoint`, from nothing", events, "events", client.checkpoint)
        row("`verify`", events, "events", client.verify)
        row("`erase`", 1, "subjects", lambda: client.erase("customer-0"))
        row("`archive`", events, "events", lambda: client.archive(now()))
        row("`verify`, all archived", events, "events", client.verify)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000)
