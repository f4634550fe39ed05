"""The servers' heartbeat. While it is kept the service is watched, and a gap in it is downtime."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from msgspec import Struct

from brainloop.domain.alerts import GAP_NS, HEARTBEAT, HeartbeatKept, HeartbeatMissed
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.loop import Stamp
from brainloop.domain.streams import PROJECT
from brainloop.domain.values import SECOND
from brainloop.server.backend import Backend
from brainloop.store.draft import Draft

_BEAT_S = 1
_RECORD_EVERY_NS = 86_400 * SECOND  # the most that a restore from the log alone can forget
_SKEW_NS = 300 * SECOND  # a beat that lies further back shows a clock that was put right
_log = logging.getLogger(__name__)


class Beats(Struct, frozen=True):
    """The latest beats, which have no gap and are in no event yet. They lie beside the log."""

    first_ns: int
    last_ns: int
    stopped: bool = False  # in order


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
        backend.committer.write(lambda draft: _beat(draft, backend.clock(), stopped=last))
    except BrainLoopError as error:  # then no agent is served either, and the gap will show
        _log.warning("The heartbeat is held up: %s", error)


def latest_beats(draft: Draft) -> Beats | None:
    text = draft.store.recorder.mark(HEARTBEAT)
    return msgspec.json.decode(text, type=Beats) if text else None


def record_for_report(draft: Draft, project: str, now_ns: int, month_end_ns: int) -> None:
    """A report stands on events alone, so the latest beats, and a gap since, become events."""
    beats = latest_beats(draft)
    if beats is None or beats.first_ns >= month_end_ns:
        return
    if now_ns - beats.last_ns > GAP_NS and _has_agents(draft, project):
        _beat(draft, now_ns, stopped=beats.stopped)
    else:
        _record_kept(draft, beats, now_ns)
        _keep(draft, Beats(beats.last_ns, beats.last_ns, beats.stopped))


def _beat(draft: Draft, now_ns: int, *, stopped: bool) -> None:
    beats = latest_beats(draft) or Beats(now_ns, now_ns)
    if 0 < beats.last_ns - now_ns <= _SKEW_NS:  # or a node whose clock is ahead would see a gap
        now_ns = beats.last_ns
    first_ns = min(beats.first_ns, now_ns)
    if now_ns - beats.last_ns > GAP_NS:
        _record_kept(draft, beats, now_ns)
        _record_gap(draft, beats, now_ns)
        first_ns = now_ns
    elif now_ns - first_ns > _RECORD_EVERY_NS:
        _record_kept(draft, beats, now_ns)
        first_ns = beats.last_ns
    _keep(draft, Beats(first_ns, now_ns, stopped))


def _keep(draft: Draft, beats: Beats) -> None:
    draft.store.recorder.set_mark(HEARTBEAT, msgspec.json.encode(beats).decode())


def _record_kept(draft: Draft, beats: Beats, now_ns: int) -> None:
    if beats.first_ns < beats.last_ns:
        kept = HeartbeatKept(start_ns=beats.first_ns, end_ns=beats.last_ns)
        for project in draft.store.projects():
            draft.append(draft.stream(project, HEARTBEAT), kept, Stamp(now_ns, "(server)"))


def _record_gap(draft: Draft, beats: Beats, now_ns: int) -> None:
    gap = HeartbeatMissed(
        start_ns=beats.last_ns, end_ns=now_ns, cause="stopped" if beats.stopped else "silent"
    )
    for project in draft.store.projects():
        if not beats.stopped or _has_agents(draft, project):
            draft.append(draft.stream(project, HEARTBEAT), gap, Stamp(now_ns, "(server)"))


def _has_agents(draft: Draft, name: str) -> bool:
    """Where no agent has a key, the server only shows pages, and stopping it stops no work."""
    project = draft.stream(name, PROJECT).state
    return bool(project and any(key.role == "agent" for key, _ in project.keys.values()))
