"""Every operation of the API, whichever transport asks. Their docstrings appear in OpenAPI."""

import logging
import os
import time
from contextlib import ExitStack, closing
from typing import Any, Literal

import msgspec

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import BODY_BYTES
from brainloop.domain.views import Caller
from brainloop.ingest.admit import admit, decode
from brainloop.ingest.dispatch import Clock
from brainloop.projections.clickhouse import ClickHouse
from brainloop.projections.embedded import Embedded
from brainloop.sdk.operations import Operation
from brainloop.server.alerts import Alerts
from brainloop.server.evidence import Evidence
from brainloop.server.figures import Figures
from brainloop.server.incidents import Incidents
from brainloop.server.intents import Intents
from brainloop.server.observing import Observing
from brainloop.server.pipeline import Pipeline
from brainloop.server.projects import Projects
from brainloop.server.reflexes import Reflexes
from brainloop.server.reports import Reports
from brainloop.server.running import Running
from brainloop.server.timekeeper import Timekeeper
from brainloop.server.watchers import Watchers
from brainloop.store.committer import Committer
from brainloop.store.opening import open_store
from brainloop.store.outbox import publish_pending
from brainloop.store.process import capped_memory
from brainloop.store.settings import Settings

# A `client` stands in for a relay or projector that does not run. A `server` has its own. A
# `helper` performs one heavy operation for a server, and leaves the timers to it.
Part = Literal["client", "server", "helper"]

_log = logging.getLogger(__name__)


class Service(
    Intents, Projects, Running, Observing, Figures, Reports, Alerts, Incidents, Evidence, Reflexes,
    Pipeline,
):  # fmt: skip
    def __init__(
        self, settings: Settings, clock: Clock = time.time_ns, *, part: Part = "client"
    ) -> None:
        self.settings, self.clock, self._stands_in = settings, clock, part == "client"
        with ExitStack() as opened:
            self.committer = opened.enter_context(closing(Committer(open_store(settings))))
            opened.callback(self.sign_own_events)
            self.clickhouse = opened.enter_context(closing(self._open_clickhouse()))
            if part != "helper":
                opened.callback(Timekeeper(self.committer, clock).stop)
            self.watchers = opened.enter_context(closing(Watchers(self.committer.store.recorder)))
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()
        if self.committer.store.written and self._stands_in:
            try:
                publish_pending(self.settings)
            except BrainLoopError as error:
                _log.warning("The events are stored, and wait to be published: %s", error)

    def perform(
        self, operation: Operation[Any], caller: Caller, request: Any, **path: str
    ) -> bytes:
        return msgspec.json.encode(getattr(self, operation.name)(caller, request, **path))

    def _open_clickhouse(self) -> ClickHouse:
        if not self.settings.clickhouse:
            return Embedded(self.settings)
        from brainloop.projections.remote import Remote

        return Remote(self.settings, self.committer.store.recorder, stands_in=self._stands_in)


def request_from(operation: Operation[Any], data: bytes) -> Any:
    """A `reason` is a person's own words, which are stored, and so are masked as a command is."""
    check_body(len(data))
    has_reason = "reason" in operation.request.__struct_fields__
    return (admit if has_reason else decode)(data, operation.request)


def check_body(size: int) -> None:
    if size > BODY_BYTES:
        raise BrainLoopError("ERR_TOO_LARGE", f"A request has {BODY_BYTES:,} bytes at most.")


def perform_apart(
    settings: Settings,
    operation: Operation[Any],
    caller: Caller,
    request: Any,
    path: dict[str, str],
) -> bytes:
    """A heavy operation, in a process that has nothing else to do."""
    os.nice(max(0, 5 - os.nice(0)))  # rulings come first
    with capped_memory("ask for less at once"), closing(Service(settings, part="helper")) as it:
        return it.perform(operation, caller, request, **path)
