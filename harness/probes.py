"""Looks at the real world after an action says that it succeeded."""

import socket
from collections.abc import Callable
from functools import partial

from brainloop.domain.commands import Level
from brainloop.domain.contracts import LEVELS
from brainloop.domain.values import Json
from brainloop.harness.attempt import Attempt, Outcome, OutOfTime
from brainloop.harness.versions import Probe, Release

_LOOK_S = 2.0  # for one look; the Loop waits longer than this past `timeout_s`
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 0.5


def listening(port: int | Callable[[Json], int], host: str = "127.0.0.1") -> Probe:
    """Passes when the port takes a connection. A function picks the port from the output."""

    def probe(output: Json) -> bool:
        with socket.create_connection((host, port(output) if callable(port) else port), _LOOK_S):
            return True

    return probe


def responds(url: str | Callable[[Json], str]) -> Probe:
    """Passes when a GET answers 2xx. A function picks the URL from the output."""
    import urllib3

    def probe(output: Json) -> bool:
        address = url(output) if callable(url) else url
        status = urllib3.request("GET", address, timeout=_LOOK_S, retries=False).status
        if status // 100 != 2:
            raise ConnectionError(f"{address} answers {status}")
        return True

    return probe


async def confirm(attempt: Attempt, release: Release, outcome: Outcome) -> None:
    """Amends a successful outcome with what the release's probes and `verify` find."""
    contract = attempt.contract
    level: Level = "LAUNCHED"
    steps: dict[Level, Probe | None] = {
        "HEALTHY": release.healthy,
        "READY_FOR_TRAFFIC": release.ready,
    }
    for goal, probe in steps.items():
        if probe is None or (contract.level and contract.reached_by(level)):
            continue
        if contract.level:
            await attempt.announce(level)
        if why := await _poll(attempt, partial(probe, outcome.output)):
            message = f"It was {level}, but not {goal} within {attempt.timeout_s:g} s: {why}."
            return _contradict(outcome, "ERR_LEVEL_NOT_REACHED", message)
        level, outcome.verified = goal, True
        if outcome.status not in LEVELS[LEVELS.index(level) :]:
            outcome.status = level
    if release.verify:
        if why := await _look(attempt, partial(release.verify, contract.params, outcome.output)):
            message = f"It reported success, but its effect was not found: {why}."
            return _contradict(outcome, "ERR_EFFECT_MISSING", message)
        outcome.verified = True
    return None


def _contradict(outcome: Outcome, code: str, message: str) -> None:
    outcome.status, outcome.verified = "SUCCESS", False
    outcome.error_code, outcome.message = code, message


async def _poll(attempt: Attempt, look: Callable[[], object]) -> str | None:
    pause_s = _FIRST_PAUSE_S
    while (why := await _look(attempt, look)) and attempt.left_s > 0:
        await attempt.link.pace.sleep(max(0, min(pause_s, attempt.left_s)))
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
    return why


async def _look(attempt: Attempt, look: Callable[[], object]) -> str | None:
    """Why it does not pass, if it does not."""
    try:
        return None if await attempt.call(look, grace_s=_LOOK_S) else "the check says no"
    except OutOfTime:
        return "the check did not end in time"
    except Exception as error:
        return f"{type(error).__name__}: {error}"
