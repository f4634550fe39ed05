"""Replays one intent or all of a project's: first each chain, then each ruling."""

from functools import lru_cache, partial

from brainloop.domain.policy import Policy
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.requests import ReplayRequest
from brainloop.domain.retention import ContentUnavailable
from brainloop.domain.streams import INTENT, PROJECT
from brainloop.domain.views import Divergence, ReplayReport
from brainloop.replay.backtest import use_of_quotas
from brainloop.replay.batches import Watcher, in_batches
from brainloop.replay.chain import checked_history
from brainloop.replay.reading import Reader, agent_of, no_intent, no_intent_of, with_content
from brainloop.replay.reproduce import first_divergence

_DIVERGENCES_LISTED = 100
_parsed = lru_cache(maxsize=2)(parse_policy)


def replay(reader: Reader, request: ReplayRequest, watcher: Watcher | None) -> ReplayReport:
    text, only = request.policy, request.intent_id
    instead = parse_policy(text.text, text.file) if text else None
    # Rulings rest on the policies, so their chain is checked first.
    policies = checked_history(reader.store, f"{reader.project}/{PROJECT}", "(policies and keys)")
    if isinstance(policies, Divergence):
        return ReplayReport(diverged=1, divergences=[policies])
    used = use_of_quotas(reader, text, only) if text else {}
    agents = instead.agents if instead and not only else ()
    job = partial(_replay_batch, text.text if text else None, agents, used)
    report = ReplayReport()
    for part in in_batches(reader, job, [only] if only else None, watcher):
        _add(report, part)
    if instead and agents and report == ReplayReport():
        raise no_intent_of(instead)
    return report


def _replay_batch(
    policy_text: str | None,
    agents: tuple[str, ...],
    used: dict[str, dict[str, float]],
    reader: Reader,
    ids: list[str],
) -> ReplayReport:
    instead, report = _parsed(policy_text) if policy_text else None, ReplayReport()
    for intent_id in ids:
        _add(report, _replay_intent(reader, intent_id, instead, agents, used.get(intent_id)))
    return report


def _replay_intent(
    reader: Reader,
    intent_id: str,
    instead: Policy | None,
    agents: tuple[str, ...],
    used: dict[str, float] | None,
) -> ReplayReport:
    """It is left out if there are `agents`, and it is of none of them."""
    history = checked_history(reader.store, f"{reader.project}/{INTENT}{intent_id}", intent_id)
    if isinstance(history, Divergence):
        return ReplayReport(replayed=1, diverged=1, divergences=[history])
    if not history:
        raise no_intent(intent_id)
    if agents and agent_of(history) not in agents:
        return ReplayReport()
    try:
        found = first_divergence(
            intent_id, with_content(intent_id, history), reader.world(), instead, used
        )
    except ContentUnavailable as error:
        return ReplayReport(erased=1) if error.erased else ReplayReport(unreadable=1)
    diverged = [found] if found else []
    return ReplayReport(
        replayed=1, events=len(history), diverged=len(diverged), divergences=diverged
    )


def _add(report: ReplayReport, part: ReplayReport) -> None:
    for name in ("replayed", "diverged", "events", "erased", "unreadable"):
        setattr(report, name, getattr(report, name) + getattr(part, name))
    report.divergences += part.divergences[: _DIVERGENCES_LISTED - len(report.divergences)]
