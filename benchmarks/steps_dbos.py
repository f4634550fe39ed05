"""The same workflow in DBOS, on the PostgreSQL at BRAINLOOP_STORE. Arguments as for LangGraph."""

import os
import sys

import workload
from dbos import DBOS, SetWorkflowID


def allows(params: dict) -> bool:
    return params["amount"] <= 1000 or params["order"] == "W0"


decide, rule, act = (DBOS.step()(it) for it in (workload.params_of, allows, workload.act))


@DBOS.workflow()
def steps(checkpoints: int) -> None:
    for step in range(workload.STEPS):
        params = decide(step)
        if (rule if checkpoints == 3 else allows)(params):
            act(**params)


def main(agents: int, seconds: float, checkpoints: int) -> None:
    url = os.environ["BRAINLOOP_STORE"]
    quiet = {"enable_otlp": False, "log_level": "ERROR"}
    DBOS(config={"name": "steps", "system_database_url": url, "sys_db_pool_size": agents, **quiet})
    DBOS.launch()

    def workflow(workflow_id: str) -> None:
        with SetWorkflowID(workflow_id):
            steps(checkpoints)

    workload.time_threads(workflow, agents, seconds)
    DBOS.destroy()


if __name__ == "__main__":
    main(int(sys.argv[3]), float(sys.argv[4]), int(sys.argv[5]))
