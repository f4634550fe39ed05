"""Durable governed steps a second. Arguments: folder, threads|tasks, agents, seconds.

With BRAINLOOP_URL it goes over HTTP. The clock runs until the last step shows in the KPIs, so
the projector has to keep up.
"""

import asyncio
import os
import sys
from pathlib import Path

import workload
from workload import STEPS, params_of

import brainloop
from brainloop import Briefing, Harness, StepDecision

POLICY = Path(__file__).with_name("steps.policy.yaml")
OVER_HTTP = "BRAINLOOP_URL" in os.environ


def brain(briefing: Briefing) -> StepDecision:
    done = len(briefing.results["act"])
    if done == STEPS:
        return briefing.finish(reason="All steps are done.")
    return briefing.act("act", params_of(done), reason="It is the next step.")


async def async_brain(briefing: Briefing) -> StepDecision:
    return brain(briefing)


def with_threads(folder: str, agents: int, seconds: float) -> None:
    harness = Harness()
    harness.action(workload.act)
    with brainloop.Client() if OVER_HTTP else brainloop.open(folder) as client:
        client.apply_policy(POLICY)
        workload.time_threads(
            lambda it: client.run("Ten steps", id=it, agent="a", brain=brain, harness=harness),
            agents,
            seconds,
            count_steps=lambda: client.kpis(agent="a", only="attempts")["attempts"],
        )


async def with_tasks(folder: str, agents: int, seconds: float) -> None:
    harness = Harness()
    harness.action(name="act")(workload.async_act)
    async with brainloop.AsyncClient() if OVER_HTTP else brainloop.open_async(folder) as client:

        async def count_steps() -> int:
            return (await client.kpis(agent="a", only="attempts"))["attempts"]

        await client.apply_policy(POLICY)
        await workload.time_tasks(
            lambda it: client.run("Ten", id=it, agent="a", brain=async_brain, harness=harness),
            agents,
            seconds,
            count_steps,
        )


if __name__ == "__main__":
    folder, how, agents, seconds = sys.argv[1:]
    if how == "threads":
        with_threads(folder, int(agents), float(seconds))
    else:
        asyncio.run(with_tasks(folder, int(agents), float(seconds)))
