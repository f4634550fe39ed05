"""Steps a second of `replay --all` and `backtest`, beside Temporal's Replayer.

Needs the `temporal` program on the PATH, to record that side's histories. BrainLoop's time is that
of the whole command, from its start. Temporal's is that of replaying histories it has in memory.
"""

import argparse
import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import workload
from steps_brainloop import POLICY, async_brain

import brainloop

HERE = Path(__file__).parent
BRAINLOOP = Path(sys.executable).with_name("brainloop")
EVENTS_AN_INTENT = 4 * workload.STEPS + 4
COMMANDS = {"replay --all": ["replay", "--all"], "backtest": ["backtest", POLICY]}


async def record(folder: Path, intents: int) -> None:
    harness = brainloop.Harness()
    harness.action(name="act")(workload.async_act)
    rest = iter(range(intents))
    async with brainloop.open_async(folder) as client:

        async def agent() -> None:
            for _ in rest:
                name = uuid.uuid4().hex
                await client.run("Ten", id=name, agent="a", brain=async_brain, harness=harness)

        await client.apply_policy(POLICY)
        await asyncio.gather(*(agent() for _ in range(64)))


def ours(folder: Path, command: list[object], intents: int) -> tuple[float, float]:
    """Steps a second, and the peak memory of the largest process in MB."""
    with tempfile.TemporaryFile() as output, tempfile.NamedTemporaryFile("r") as peak:
        arguments = [peak.name, BRAINLOOP, *command, "--json", "--data", folder]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-Sc", _METER, *arguments], stdout=output, check=True)
        seconds = time.perf_counter() - start
        output.seek(0)
        report = json.load(output)
        if report.get("replayed", report.get("intents")) != intents:
            raise SystemExit(f"It did not read {intents} intents: {report}")
        return intents * workload.STEPS / seconds, int(peak.read()) / 1024


# A child of this process would inherit its peak.
_METER = """import resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True)
open(sys.argv[1], "w").write(str(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss))"""


def theirs(python: Path, histories: Path, seconds: float, processes: int) -> float:
    command = [python, HERE / "replays_temporal.py", "replay", histories, str(seconds)]
    running = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(processes)]
    return sum(float(it.communicate()[0]) for it in running)


def spread(rates: Sequence[float]) -> str:
    return f"{median(rates):,.0f} ({min(rates):,.0f}–{max(rates):,.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-python", type=Path, default=HERE.parent / ".peers/bin/python")
    options = parser.parse_args()
    most, peer = options.events // EVENTS_AN_INTENT, options.peer_python
    seconds, cores = min(5, max(1, most / 1000)), os.cpu_count() or 1
    peers = f"Temporal, 1 process | Ratio | Temporal, {cores} processes | Ratio"
    print(f"| Command | Events | Peak memory, MB | BrainLoop | {peers} |\n{'|---' * 8}|")
    with tempfile.TemporaryDirectory(dir=HERE.parent, prefix=".bench-") as name:
        folder, histories, recorded = Path(name) / "data", Path(name) / "histories.jsonl", 0
        recording = [peer, HERE / "replays_temporal.py", "record", histories]
        subprocess.run(recording, stdout=sys.stderr, check=True)
        for intents in (most // 4, most):
            asyncio.run(record(folder, intents - recorded))
            recorded, own, other = intents, defaultdict(list), defaultdict(list)
            for _ in range(options.rounds):
                for n, processes in enumerate((1, cores)):
                    other[n].append(theirs(peer, histories, seconds, processes))
                for title, command in COMMANDS.items():
                    own[title].append(ours(folder, command, intents))
            for title, rounds in own.items():
                rates, peaks = zip(*rounds, strict=True)
                cells = [f"`{title}`", f"{intents * EVENTS_AN_INTENT:,}", f"{max(peaks):.0f}"]
                cells.append(spread(rates))
                for of_peer in other.values():
                    cells += [spread(of_peer), f"{median(rates) / median(of_peer):.1f}x"]
                print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
