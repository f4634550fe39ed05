"""The same workflow in LangGraph, with its SQLite checkpointer and durability="sync".

Arguments: folder, threads|tasks, agents, seconds, nodes. With 3 nodes a step is a decision, a
ruling and a report, as in BrainLoop. 2 is the fewest that put the approval on disk before the
action runs. It gets the easier job: an `if` for the rule, no schema, only the last result kept.
"""

import asyncio
import sys
from collections.abc import Callable
from typing import Any, TypedDict

import workload
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from workload import STEPS, act, params_of


class State(TypedDict):
    done: int
    params: dict
    ruling: str
    result: dict


def decide(state: State) -> dict:
    return {"params": params_of(state["done"])}


def rule(state: State) -> dict:
    if state["params"]["amount"] > 1000 and state["params"]["order"] != "W0":
        raise ValueError("denied")
    return {"ruling": "approved"}


def decide_and_rule(state: State) -> dict:
    decision = decide(state)
    return decision | rule(decision)


def execute(state: State) -> dict:
    return {"done": state["done"] + 1, "result": act(**state["params"])}


def route(state: State) -> str:
    return END if state["done"] == STEPS else "decide"


def as_async(function: Callable[[State], Any]) -> Callable[[State], Any]:
    async def twin(state: State) -> Any:
        return function(state)

    return twin


def graph(saver: Any, nodes: int, wrap: Callable[[Any], Any]) -> Any:
    before = {"decide": decide, "rule": rule} if nodes == 3 else {"decide": decide_and_rule}
    steps = [(name, wrap(node)) for name, node in (before | {"execute": execute}).items()]
    builder = StateGraph(State).add_sequence(steps)
    builder.add_edge(START, "decide").add_conditional_edges("execute", wrap(route))
    return builder.compile(checkpointer=saver)


def start(invoke: Callable[..., Any]) -> Callable[[str], Any]:
    return lambda it: invoke({"done": 0}, {"configurable": {"thread_id": it}}, durability="sync")


async def with_tasks(file: str, agents: int, seconds: float, nodes: int) -> None:
    async with AsyncSqliteSaver.from_conn_string(file) as saver:
        await workload.time_tasks(start(graph(saver, nodes, as_async).ainvoke), agents, seconds)


if __name__ == "__main__":
    folder, how, agents, seconds, nodes = sys.argv[1:]
    file = f"{folder}/checkpoints.sqlite"
    if how == "threads":
        with SqliteSaver.from_conn_string(file) as saver:
            invoke = graph(saver, int(nodes), lambda function: function).invoke
            workload.time_threads(start(invoke), int(agents), float(seconds))
    else:
        asyncio.run(with_tasks(file, int(agents), float(seconds), int(nodes)))
