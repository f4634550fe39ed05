"""Replays intents that are in the event store."""

from msgspec.structs import asdict

from brainloop.domain.commands import Intent
from brainloop.domain.envelope import Recorded
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.policy import Policy
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.requests import ReplayRequest
from brainloop.domain.streams import INTENT, PROJECT
from brainloop.domain.views import Divergence, ReplayReport
from brainloop.replay.chain import Break, verified
from brainloop.replay.reproduce import first_divergence
from brainloop.store.application import EventStore
from brainloop.store.world import StoredWorld

_DIVERGENCES_LISTED = 100


def replay(store: EventStore, project: str, request: ReplayRequest) -> ReplayReport:
    """`store` must be this call's own: replay keeps it busy."""
    instead = parse_policy(request.policy.text, request.policy.file) if request.policy else None
    report = ReplayReport()
    # Rulings rest on the policies, so their chain is checked first.
    if isinstance(broken := _history(store, project, PROJECT, "(policies and keys)"), Divergence):
        report.diverged, report.divergences = 1, [broken]
        return report
    for intent_id in [request.intent_id] if request.intent_id else store.intent_ids(project):
        history = _history(store, project, INTENT + intent_id, intent_id)
        if not history:
            raise BrainLoopError("ERR_NOT_FOUND", f"There is no intent {intent_id!r}.")
        divergence = history if isinstance(history, Divergence) else None
        if isinstance(history, list):
            if not (request.intent_id or _governs(instead, history[0])):
                continue
            store.catch_up()  # the intent may name a policy that was applied a moment ago
            world = StoredWorld(lambda name: store.stream(f"{project}/{name}"))
            divergence = first_divergence(intent_id, history, world, instead)
            report.events += len(history)
        report.replayed += 1
        report.diverged += divergence is not None
        if divergence and len(report.divergences) < _DIVERGENCES_LISTED:
            report.divergences.append(divergence)
    if instead and instead.agents and not report.replayed:
        message = f"No intent belongs to {', '.join(instead.agents)}, whom that policy governs."
        raise BrainLoopError("ERR_NOT_FOUND", message)
    return report


def _history(store: EventStore, project: str, name: str, label: str) -> list[Recorded] | Divergence:
    stream_id, history = f"{project}/{name}", []
    for it in verified(stream_id, store.stored(stream_id)):
        if isinstance(it, Break):
            message = "The stored bytes are not the ones that were written."
            return Divergence(intent_id=label, cause="chain", message=message, **asdict(it))
        history.append(it)
    return history


def _governs(policy: Policy | None, first: Recorded) -> bool:
    agent = first.event.agent if isinstance(first.event, Intent) else None
    return policy is None or not policy.agents or agent in policy.agents
