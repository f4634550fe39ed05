"""The servers' pulse. A gap in it is downtime, recorded by whichever server beats next."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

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
    def job(draft: Draft) -> None:
        recorder, now_ns = draft.store.recorder, backend.clock()
        before, _, stopped = (recorder.mark(HEARTBEAT) or str(now_ns)).partition(" ")
        if now_ns - int(before) > _GAP_NS:
            _record(draft, int(before), now_ns, bool(stopped))
        recorder.set_mark(HEARTBEAT, f"{now_ns}{' stopped' * last}")

    try:
        backend.committer.write(job)
    except BrainLoopError as error:  # then no agent is served either, and the gap will show
        _log.warning("The heartbeat is held up: %s", error)


def _record(draft: Draft, start_ns: int, end_ns: int, stopped: bool) -> None:
    gap = HeartbeatMissed(
        start_ns=start_ns, end_ns=end_ns, cause="stopped" if stopped else "silent"
    )
    for name in draft.store.projects():
        project = draft.stream(name, PROJECT).state
        # Where no agent has a key, the server only shows pages, and stopping it stops no work.
        serves = project and any(key.role == "agent" for key, _ in project.keys.values())
        if serves or not stopped:
            draft.append(draft.stream(name, HEARTBEAT), gap, Stamp(end_ns, "(server)"))
