"""Durable governed steps a second through `brainloop.open()`. Prints one JSON object."""

import json
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workload import STEPS, act, params_of

import brainloop
from brainloop import Briefing, Harness, StepDecision

harness = Harness()
harness.action(act)


def brain(briefing: Briefing) -> StepDecision:
    done = len(briefing.results["act"])
    if done == STEPS:
        return briefing.finish(reason="All steps are done.")
    return briefing.act("act", params_of(done), reason="It is the next step.")


def main(folder: str, agents: int, workflows: int) -> None:
    with brainloop.open(folder) as client, ThreadPoolExecutor(agents) as pool:

        def workflow(_: int) -> str:
            run_id = uuid.uuid4().hex
            return client.run("Ten steps", id=run_id, agent="a", brain=brain, harness=harness).state

        client.apply_policy(Path(__file__).with_name("steps.policy.yaml"))
        list(pool.map(workflow, range(agents)))
        warm_up = client.kpis()["actions"]  # this starts the projector
        start = time.perf_counter()
        states = set(pool.map(workflow, range(workflows)))
        written = time.perf_counter()
        steps = client.kpis()["actions"] - warm_up  # the clock runs until they can be queried
        end = time.perf_counter()
    if states != {"completed"} or steps != workflows * STEPS:
        raise SystemExit(f"{states}, and {steps} steps")
    print(json.dumps({"steps_per_s": steps / (end - start), "kpi_wait_s": end - written}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
