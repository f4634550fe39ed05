"""The same workflow in LangGraph with SqliteSaver and durability="sync". Prints one JSON object.

It gets the easier job: one node a step, a plain `if` for the rule, and only the last result kept.
"""

import json
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from workload import STEPS, act, params_of


class State(TypedDict):
    done: int
    params: dict
    result: dict


def step(state: State) -> State:
    params = params_of(state["done"])
    if params["amount"] > 1000 and params["order"] != "W0":
        raise ValueError("denied")
    return {"done": state["done"] + 1, "params": params, "result": act(**params)}


def main(folder: str, agents: int, workflows: int) -> None:
    builder = StateGraph(State).add_node("step", step).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda state: END if state["done"] == STEPS else "step")
    with (
        SqliteSaver.from_conn_string(f"{folder}/checkpoints.sqlite") as saver,
        ThreadPoolExecutor(agents) as pool,
    ):
        graph = builder.compile(checkpointer=saver)

        def workflow(_: int) -> int:
            config = {"configurable": {"thread_id": uuid.uuid4().hex}}
            return graph.invoke({"done": 0}, config, durability="sync")["done"]

        list(pool.map(workflow, range(agents)))
        start = time.perf_counter()
        steps = sum(pool.map(workflow, range(workflows)))
        print(json.dumps({"steps_per_s": steps / (time.perf_counter() - start)}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
