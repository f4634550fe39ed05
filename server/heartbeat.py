"""The servers' pulse. A gap in it is downtime, recorded by the next beat, or by a report."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from brainloop.domain.alerts import HEARTBEAT, HeartbeatMissed
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.loop import Stamp
from brainloop.domain.streams import PROJECT
from brainloop.domain.values import SECOND
from brainloop.server.backend import Backend
from brainloop.store.draft import Draft

_BEAT_S = 1
_GAP_NS = 5 * SECOND
_log = logging.getLogger(__name__)


@asynccontextmanager
async def beating(backend: Backend) -> AsyncIterator[None]:
    """On the API's own event loop, so that a server that hangs is seen to be down."""
    stop = asyncio.Event()

    async def keep_beating() -> None:
        while not stop.is_set():
            await asyncio.wait([stopping], timeout=_BEAT_S)
            await asyncio.to_thread(beat, backend, stop.is_set())

    await asyncio.to_thread(beat, backend)
    stopping, pulse = asyncio.create_task(stop.wait()), asyncio.create_task(keep_beating())
    try:
        yield
    finally:
        stop.set()
        await pulse


def beat(backend: Backend, last: bool = False) -> None:
    try:
        backend.committer.write(lambda draft: _advance(draft, backend.clock(), stopped=last))
    except BrainLoopError as error:  # then no agent is served either, and the gap will show
        _log.warning("The heartbeat is held up: %s", error)


def record_open_gap(draft: Draft, project: str, now_ns: int, begun_before_ns: int) -> None:
    """For a report that is made while the servers are still down."""
    last_ns, stopped = _last_beat(draft, now_ns)
    if last_ns < min(begun_before_ns, now_ns - _GAP_NS) and _has_agents(draft, project):
        _advance(draft, now_ns, stopped=stopped)


def _last_beat(draft: Draft, now_ns: int) -> tuple[int, bool]:
    at_ns, _, stopped = (draft.store.recorder.mark(HEARTBEAT) or str(now_ns)).partition(" ")
    return int(at_ns), bool(stopped)


def _advance(draft: Draft, now_ns: int, *, stopped: bool) -> None:
    last_ns, in_order = _last_beat(draft, now_ns)
    if now_ns - last_ns > _GAP_NS:
        cause: Literal["stopped", "silent"] = "stopped" if in_order else "silent"
        gap = HeartbeatMissed(start_ns=last_ns, end_ns=now_ns, cause=cause)
        for name in draft.store.projects():
            if _has_agents(draft, name) or not in_order:
                draft.append(draft.stream(name, HEARTBEAT), gap, Stamp(now_ns, "(server)"))
    draft.store.recorder.set_mark(HEARTBEAT, f"{now_ns}{' stopped' * stopped}")


def _has_agents(draft: Draft, name: str) -> bool:
    """Where no agent has a key, the server only shows pages, and stopping it stops no work."""
    project = draft.stream(name, PROJECT).state
    return bool(project and any(key.role == "agent" for key, _ in project.keys.values()))
