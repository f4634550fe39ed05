"""The same workflow on Temporal's dev server, with its database in a file. Arguments as for ours.

The decision and the action are activities, and the rule is an `if` in the workflow. The sandbox is
off, workflows and activities start eagerly, and the server's rate limits are lifted.
"""

import asyncio
import os
import shutil
import sys
from datetime import timedelta

import workload
from temporalio import activity, workflow
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

_TUNING = {
    "frontend.enableServerVersionCheck": "false",
    "system.enableActivityEagerExecution": "true",
    "system.enableEagerWorkflowStart": "true",
    "history.transferProcessorMaxPollRPS": 10_000,
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    **dict.fromkeys(("frontend.rps", "frontend.namespaceRPS", "history.rps"), 100_000),
}


@activity.defn
async def decide(step: int) -> dict:
    return workload.params_of(step)


@activity.defn
async def act(params: dict) -> dict:
    return workload.act(**params)


@workflow.defn
class Steps:
    @workflow.run
    async def run(self) -> None:
        limit = {"start_to_close_timeout": timedelta(seconds=60)}
        for step in range(workload.STEPS):
            params = await workflow.execute_activity(decide, step, **limit)
            if params["amount"] <= 1000 or params["order"] == "W0":
                await workflow.execute_activity(act, params, **limit)


async def main(folder: str, agents: int, seconds: float) -> None:
    os.environ["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"
    server = await WorkflowEnvironment.start_local(
        ip="127.0.0.1",
        dev_server_existing_path=shutil.which("temporal") or sys.exit("`temporal` is not on PATH."),
        dev_server_database_filename=f"{folder}/temporal.sqlite",
        dev_server_log_level="never",
        dev_server_extra_args=[f"--dynamic-config-value={k}={v}" for k, v in _TUNING.items()],
    )
    client, runner = server.client, UnsandboxedWorkflowRunner()
    known = {"workflows": [Steps], "activities": [decide, act], "workflow_runner": runner}
    async with server, Worker(client, task_queue="q", **known):
        await workload.time_tasks(
            lambda it: client.execute_workflow(
                Steps.run, id=it, task_queue="q", request_eager_start=True
            ),
            agents,
            seconds,
        )


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], int(sys.argv[3]), float(sys.argv[4])))
    sys.stdout.flush()
    os._exit(0)  # the SDK's threads can abort the interpreter as it shuts down
