"""Replays intents that are in the event store."""

from functools import lru_cache, partial
from typing import cast

from msgspec.structs import asdict

from brainloop.domain.envelope import Recorded
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.requests import ReplayRequest
from brainloop.domain.streams import INTENT, PROJECT
from brainloop.domain.views import Divergence, ReplayReport
from brainloop.replay.backtest import use_of_quotas
from brainloop.replay.chain import Break, verified
from brainloop.replay.reading import (
    Reader,
    Watcher,
    Withheld,
    agent_of,
    no_intent,
    no_intent_of,
    unwatched,
    whole,
)
from brainloop.replay.reproduce import first_divergence

_DIVERGENCES_LISTED = 100
_parsed = lru_cache(maxsize=2)(parse_policy)


def replay(reader: Reader, request: ReplayRequest, watcher: Watcher = unwatched) -> ReplayReport:
    text, only = request.policy, request.intent_id
    instead = parse_policy(text.text, text.file) if text else None
    # Rulings rest on the policies, so their chain is checked first.
    if isinstance(broken := _history(reader, PROJECT, "(policies and keys)"), Divergence):
        return ReplayReport(diverged=1, divergences=[broken])
    used = use_of_quotas(reader, text, only) if text else {}
    job = partial(_replay, text.text if text else None, used, only is not None)
    report = ReplayReport()
    for part in reader.share(job, [only] if only else None, watcher):
        for name in ("replayed", "diverged", "events", "erased", "unreadable"):
            setattr(report, name, getattr(report, name) + getattr(part, name))
        report.divergences += part.divergences[: _DIVERGENCES_LISTED - len(report.divergences)]
    if instead and instead.agents and report == ReplayReport():
        raise no_intent_of(instead)
    return report


def _replay(
    text: str | None, used: dict[str, dict[str, float]], named: bool, reader: Reader, ids: list[str]
) -> ReplayReport:
    instead, report = _parsed(text) if text else None, ReplayReport()
    for intent_id in ids:
        history = _history(reader, INTENT + intent_id, intent_id)
        if not history:
            raise no_intent(intent_id)
        divergence = history if isinstance(history, Divergence) else None
        if isinstance(history, list):
            if instead and instead.agents and not (named or agent_of(history) in instead.agents):
                continue
            try:
                divergence = first_divergence(
                    intent_id,
                    whole(intent_id, history),
                    reader.world(),
                    instead,
                    used=used.get(intent_id),
                    earlier=reader.earlier,
                )
            except Withheld as withheld:
                report.erased += withheld.erased
                report.unreadable += not withheld.erased
                continue
            report.events += len(history)
        report.replayed += 1
        if divergence:
            report.diverged += 1
            report.divergences.append(divergence)
    return report


def _history(reader: Reader, name: str, label: str) -> list[Recorded] | Divergence:
    stream_id = f"{reader.project}/{name}"
    history = list(verified(stream_id, reader.store.stored(stream_id)))
    if history and isinstance(broken := history[-1], Break):
        message = "The stored bytes are not the ones that were written."
        return Divergence(intent_id=label, cause="chain", message=message, **asdict(broken))
    return cast(list[Recorded], history)
