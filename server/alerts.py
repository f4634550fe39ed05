"""Watches for trouble, and records when each episode of it starts and ends."""

import logging
import shutil
from collections.abc import Iterator
from functools import cached_property, partial
from typing import cast

from msgspec.structs import replace

from brainloop.domain.alerts import ALERTS, AlertChanged, AlertsQuery, AlertView, Kind, Trouble
from brainloop.domain.envelope import Recorded
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.loop import Stamp
from brainloop.domain.values import SECOND
from brainloop.domain.views import Caller
from brainloop.projections.sla import troubles
from brainloop.projections.sla.file import parse_sla
from brainloop.server.backend import every
from brainloop.server.deliveries import Deliveries, alert_view
from brainloop.server.figures import scope_of
from brainloop.server.reports import stored_slas
from brainloop.store.draft import Draft

DISK_SHARE = 0.8  # a Harness refuses work at 0.85
_STALLED_NS = 120 * SECOND
_QUIET_NS = 600 * SECOND  # before an episode ends, so that trouble that flickers is one episode
_OF_THE_MACHINE = ("disk", "pipeline")
_log = logging.getLogger(__name__)


class _Memory:
    """A new worker starts without it, and so only takes longer to end an episode."""

    def __init__(self, now_ns: int) -> None:
        self.position, self.moved_ns = 0, now_ns
        self.seen_ns: dict[tuple[str, tuple[Kind, str]], int] = {}


class Alerts(Deliveries):
    def alerts(self, caller: Caller, query: AlertsQuery) -> list[AlertView]:
        """Episodes of trouble: those that go on, then the latest that have ended."""

        def job(draft: Draft) -> list[Recorded]:
            stream, most = draft.stream(caller.project, ALERTS), 2 * query.limit
            latest = draft.history(stream, max(0, stream.version - most), most)
            ended = [it for it in latest if cast(AlertChanged, it.event).do == "clear"]
            return [*ended, *_open(draft, caller.project)][::-1][: query.limit]

        return [alert_view(it) for it in self.committer.read(job)]

    @every(30)
    def watch_for_trouble(self) -> None:
        current, stalled = self._pipeline_trouble()
        of_the_machine = [*self._disk_trouble(), *stalled]
        for project in self.committer.read(lambda draft: list(draft.store.projects())):
            found = self._trouble_in_figures(project) if current else None
            job = partial(
                self._record_episodes, project, of_the_machine + (found or []), found is not None
            )
            self.committer.write(job)

    @cached_property
    def _watch_memory(self) -> _Memory:
        return _Memory(self.clock())

    def _disk_trouble(self) -> Iterator[Trouble]:
        disk = shutil.disk_usage(self.settings.folder)
        share = disk.used / (disk.used + disk.free)
        if share >= DISK_SHARE:
            message = (
                f"The data folder's disk is {share:.0%} full; {disk.free / 1e9:,.1f} GB are left."
            )
            yield Trouble(kind="disk", about="data folder", message=message)

    def _pipeline_trouble(self) -> tuple[bool, list[Trouble]]:
        """Whether the figures can be believed, and the trouble if not."""
        memory, now_ns = self._watch_memory, self.clock()
        try:
            results = self.clickhouse.query(["SELECT 1"], {}, fresh=False)
        except BrainLoopError:
            answers, message = False, "ClickHouse does not answer, so no figure is watched."
        else:
            if not results.lag or results.position != memory.position:
                memory.position, memory.moved_ns = results.position, now_ns
            answers, message = True, f"Projection stands still, {results.lag:,} events behind."
        if now_ns - memory.moved_ns < _STALLED_NS:
            return answers, []
        return False, [Trouble(kind="pipeline", about="ClickHouse", message=message)]

    def _trouble_in_figures(self, project: str) -> list[Trouble] | None:
        scope = scope_of(self, project, self.clock())
        try:
            found = list(troubles.of_agents(self.clickhouse, scope))
            for stored in self.committer.read(partial(stored_slas, project=project)).values():
                found += troubles.of_sla(self.clickhouse, scope, parse_sla(stored.text))
        except BrainLoopError as error:
            _log.warning("The figures of %s cannot be watched: %s", project, error)
            return None
        return found

    def _record_episodes(
        self, project: str, found: list[Trouble], complete: bool, draft: Draft
    ) -> None:
        """Trouble that could not be looked for is not taken to be over."""
        stamp, seen_ns = Stamp(self.clock(), "(server)"), self._watch_memory.seen_ns
        stream, now = draft.stream(project, ALERTS), {it.key: it for it in found}
        raised = [cast(AlertChanged, it.event) for it in _open(draft, project)]
        going_on = {it.trouble.key: it for it in raised}

        def episodes() -> tuple[int, ...]:
            return tuple(it.episode for it in going_on.values())

        for key, alert in list(going_on.items()):
            if key in now or not (complete or alert.trouble.kind in _OF_THE_MACHINE):
                seen_ns[project, key] = stamp.at_ns
            elif stamp.at_ns - seen_ns.setdefault((project, key), stamp.at_ns) >= _QUIET_NS:
                del going_on[key], seen_ns[project, key]
                stream = draft.append(stream, replace(alert, do="clear", open=episodes()), stamp)
        for key in [key for key in now if key not in going_on]:
            seen_ns[project, key] = stamp.at_ns
            going_on[key] = alert = AlertChanged(
                do="raise", trouble=now[key], episode=stream.version + 1, started_ns=stamp.at_ns
            )
            stream = draft.append(stream, replace(alert, open=episodes()), stamp)


def _open(draft: Draft, project: str) -> list[Recorded]:
    stream = draft.stream(project, ALERTS)
    versions = stream.state.open if stream.state else ()
    return [draft.history(stream, version - 1, 1)[0] for version in versions]
