"""All of the demo, in order. Running it again resumes what is open, and repeats nothing."""

from collections import Counter
from contextlib import closing, suppress
from datetime import datetime
from threading import Thread

from brainloop.demo import (
    backups,
    casework,
    history,
    inspection,
    paging,
    rollout,
    shipping,
    spindle,
)
from brainloop.demo.premises import POLICIES, Premises
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Object
from brainloop.sdk.client import Client
from brainloop.server.service import Service
from brainloop.store.settings import Settings

_PROGRAMS = (inspection, casework, shipping, backups, rollout, paging)
_AGENTS = {it.name.partition(".")[0] for it in POLICIES.glob("*.policy.yaml")}


def run_all(premises: Premises, settings: Settings) -> Object:
    _keep_off_real_agents(premises.client)
    project, today = premises.client.caller().project, datetime.now(history.ZONE).date()
    with closing(Service(settings)) as service:
        simulated = history.simulate(service.committer, project, today)
    if not premises.client.slas():
        premises.client.apply_sla(POLICIES / "inspection.sla.yaml")
    intents = [intent for program in _PROGRAMS for intent in program.run(premises)]
    spindle.run(premises)
    states = Counter(intent.state for intent in intents)
    return {"intents": len(intents), "states": states, "simulated": simulated}


def stand_by(premises: Premises) -> None:
    """The agent of the waiting case stays at its desk, and carries on when you approve."""

    def work() -> None:
        with suppress(BrainLoopError):  # the client is closed when the server stops
            casework.work(premises, 2, wait=True)

    Thread(target=work, name="demo-casework", daemon=True).start()


def has_the_project_to_itself(client: Client) -> bool:
    agents = {it["agent"] for it in client.kpis(by="agent")}
    return agents <= _AGENTS and all(it.name.startswith("demo-") for it in client.policies())


def _keep_off_real_agents(client: Client) -> None:
    for policy in client.policies():
        if not policy.name.startswith("demo-") and (shared := _AGENTS & set(policy.agents)):
            message = (
                f"Your policy {policy.name} names the agent {min(shared)}, and so does the demo. "
                "Give the demo a place of its own: `brainloop demo --project demo`."
            )
            raise BrainLoopError("ERR_INVALID", message)
