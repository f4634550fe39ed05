"""Governed steps a second, beside LangGraph. The sides take turns, and medians are compared."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

HERE = Path(__file__).parent
PEER_PYTHON = HERE.parent / ".peers" / "bin" / "python"
ROUNDS = 5
NO_TELEMETRY = {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}


def measure(python: Path | str, script: str, *arguments: object) -> float:
    # Beside the checkout, since the temporary folder may be in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=HERE.parent, prefix=".bench-") as folder:
        command = [python, HERE / script, folder, *map(str, arguments)]
        return float(subprocess.check_output(command, env=os.environ | NO_TELEMETRY))


def main() -> None:
    print("| Agents | BrainLoop | LangGraph, 3 nodes | Ratio | LangGraph, 2 nodes | Ratio |")
    print("|---|---|---|---|---|---|")
    for how, agents in (("threads", 1), ("threads", 32), ("tasks", 32)):
        rounds = [
            (
                measure(sys.executable, "steps_brainloop.py", how, agents, 8),
                measure(PEER_PYTHON, "steps_langgraph.py", how, agents, 3, 3),
                measure(PEER_PYTHON, "steps_langgraph.py", how, agents, 3, 2),
            )
            for _ in range(ROUNDS)
        ]
        ours, *theirs = zip(*rounds, strict=True)
        cells = [f"{agents} {how}" if agents > 1 else "1", spread(ours)]
        for peer in theirs:
            cells += [spread(peer), f"{median(ours) / median(peer):.1f}x"]
        print(f"| {' | '.join(cells)} |", flush=True)


def spread(rates: tuple[float, ...]) -> str:
    return f"{median(rates):,.0f} ({min(rates):,.0f}–{max(rates):,.0f})"


if __name__ == "__main__":
    main()
