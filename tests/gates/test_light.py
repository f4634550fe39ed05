import subprocess
import sys

HEAVY = {"chdb", "clickhouse_connect", "kafka", "pandas", "streamlit", "eventsourcing"}
FRAMEWORKS = {"agents", "langchain", "langgraph", "mcp", "pydantic_ai"}


def test_the_client_loads_no_framework_and_the_gates_no_backend():
    script = f"""
import sys, brainloop, brainloop.sdk.gates.mcp_proxy
brainloop.Client, brainloop.AsyncClient, brainloop.Harness
print(sorted({HEAVY | FRAMEWORKS} & sys.modules.keys()))
from brainloop.sdk.gates import langchain, openai_agents, pydantic_ai
print(sorted({HEAVY} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", script]) == b"[]\n[]\n"
