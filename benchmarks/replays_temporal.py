"""Temporal's side. `record FILE` runs workflows on a dev server; `replay FILE SECONDS` times them.

A step is an activity. The sandbox is off, which is the Replayer's fastest setting.
"""

import asyncio
import os
import shutil
import sys
import time
from collections.abc import AsyncIterator
from datetime import timedelta
from pathlib import Path

import workload
from steps_temporal import act
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

HISTORIES = 20


@workflow.defn
class Steps:
    @workflow.run
    async def run(self) -> None:
        for step in range(workload.STEPS):
            params = workload.params_of(step)
            if params["amount"] > 1000 and params["order"] != "W0":
                return
            await workflow.execute_activity(
                act, params, start_to_close_timeout=timedelta(seconds=60)
            )


SETTINGS = {"workflows": [Steps], "workflow_runner": UnsandboxedWorkflowRunner()}


async def record(file: Path) -> None:
    program = shutil.which("temporal") or sys.exit("Put Temporal's `temporal` on the PATH.")
    os.environ["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"
    server = await WorkflowEnvironment.start_local(
        ip="127.0.0.1",
        dev_server_existing_path=program,
        dev_server_log_level="never",
        dev_server_extra_args=["--dynamic-config-value", "frontend.enableServerVersionCheck=false"],
        dev_server_startup_timeout=timedelta(seconds=60),
    )
    async with server, Worker(server.client, task_queue="q", activities=[act], **SETTINGS):

        async def one(n: int) -> str:
            handle = await server.client.start_workflow(Steps.run, id=f"w{n}", task_queue="q")
            await handle.result()
            return (await handle.fetch_history()).to_json().replace("\n", "")

        file.write_text("\n".join(await asyncio.gather(*map(one, range(HISTORIES)))))


async def replay(file: Path, seconds: float) -> None:
    lines = file.read_text().splitlines()
    histories = [WorkflowHistory.from_json(f"w{n}", it) for n, it in enumerate(lines)]
    replayer, steps = Replayer(**SETTINGS), 0
    await replayer.replay_workflow(histories[0])  # warms it up
    start = time.perf_counter()

    async def until_time_is_up() -> AsyncIterator[WorkflowHistory]:
        nonlocal steps
        while time.perf_counter() < start + seconds:
            for history in histories:
                steps += workload.STEPS
                yield history

    await replayer.replay_workflows(until_time_is_up())  # raises if one diverges
    print(steps / (time.perf_counter() - start))


if __name__ == "__main__":
    what, file, *seconds = sys.argv[1:]
    asyncio.run(record(Path(file)) if what == "record" else replay(Path(file), float(seconds[0])))
