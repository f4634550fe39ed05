"""Semantic drift: the service has "started", and half of its workers are down."""

import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import partial

from brainloop import ActionContext, Briefing, Harness, StepDecision
from brainloop.demo.premises import Premises
from brainloop.domain.views import IntentView

WORKERS = 4
LICENCES = {"2.4.0": 4, "2.4.1": 2}  # a worker that gets none exits
# It prints its port once it listens, and stays until its standard input is closed.
WORKER = """
import socket, sys
if int(sys.argv[1]) < int(sys.argv[2]):
    with socket.create_server(("127.0.0.1", 0)) as server:
        print(server.getsockname()[1], flush=True)
        sys.stdin.read()
"""


def brain(release: str, briefing: Briefing) -> StepDecision:
    if briefing.results["start_workers"]:
        return briefing.finish(reason="The service has started.")
    params = {"release": release, "workers": WORKERS}
    return briefing.act("start_workers", params, reason="The release is signed off.")


def answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def roll_out(premises: Premises, number: int, release: str) -> IntentView:
    harness, running, ports = Harness(), ExitStack(), list[int]()

    def start_worker(slot: int) -> None:
        command = [sys.executable, "-IS", "-c", WORKER, str(slot), str(LICENCES[release])]
        worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        running.enter_context(worker)
        if port := worker.stdout and worker.stdout.readline():
            ports.append(int(port))

    @harness.action
    def start_workers(context: ActionContext, release: str, workers: int) -> dict[str, object]:
        for slot in range(workers):
            start_worker(slot)
        context.reach("READY_FOR_TRAFFIC" if sum(map(answers, ports)) == workers else "LAUNCHED")
        return {"release": release, "started": True}

    with running:
        intent = premises.client.run(
            f"Start release {release} of the checkout service",
            id=f"demo-rollout-{number}",
            agent="rollout",
            tags={"task": "start the service"},
            brain=partial(brain, release),
            harness=harness,
        )
        down = WORKERS - sum(map(answers, ports))
        complaint = f"{down} of {WORKERS} requests to checkout time out." if down else None
        return premises.audit(intent, complaint)


def run(premises: Premises) -> list[IntentView]:
    premises.govern("rollout")
    return [roll_out(premises, 1, "2.4.0"), roll_out(premises, 2, "2.4.1")]
