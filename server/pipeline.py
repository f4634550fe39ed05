"""Is each acknowledged event getting through to Kafka and ClickHouse?"""

from collections.abc import Callable
from typing import Any

from brainloop.domain.envelope import envelope_of
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.pipeline import Component
from brainloop.domain.requests import Nothing
from brainloop.domain.values import SECOND, Object
from brainloop.domain.views import Caller, Rebuilt
from brainloop.server.backend import Backend
from brainloop.store.outbox import published

_LATE_S = 15
_SET_ASIDE = "SELECT count() AS n FROM set_aside FINAL"


class Pipeline(Backend):
    def pipeline(self, caller: Caller, _: Nothing) -> list[Component]:
        """The state of the store, the relay and the projector. Lags count all projects' events."""
        return [*self.components_before_clickhouse(), self.projector_component()]

    def rebuild(self, caller: Caller, _: Nothing) -> Rebuilt:
        """Drops the ClickHouse tables, and fills them again from the events."""
        sql = "SELECT count() AS n FROM events WHERE project = {project:String}"
        results = self.clickhouse.query(
            [sql], {"project": caller.project}, fresh=True, rebuild=True
        )
        return Rebuilt(results.tables[0][0]["n"])

    def components_before_clickhouse(self) -> list[Component]:
        store = _component("store", "PostgreSQL" if self.settings.store else "SQLite", self._store)
        return (
            [store, _component("relay", "Kafka", self._relay)] if self.settings.kafka else [store]
        )

    def projector_component(self) -> Component:
        engine = "ClickHouse server" if self.settings.clickhouse else "embedded ClickHouse"
        return _component("projector", engine, self._projector)

    def _store(self) -> Object:
        position = self.committer.store.recorder.position()
        return {"ok": True, "position": position, "detail": f"It holds {position:,} events."}

    def _relay(self) -> Object:
        recorder = self.committer.store.recorder
        position = published(recorder)
        return self._standing(position, recorder.position() - position)

    def _projector(self) -> Object:
        results = self.clickhouse.query([_SET_ASIDE], {}, fresh=False)
        standing, aside = self._standing(results.position, results.lag), results.tables[0][0]["n"]
        if aside:
            standing["detail"] += f" Records set aside: {aside:,}."
        return standing | {"set_aside": aside}

    def _standing(self, position: int, lag: int) -> Object:
        """Partitions move apart, so the oldest event that it lacks is at least this old."""
        recorder = self.committer.store.recorder
        lag_s = 0.0
        if lag > 0:
            for oldest in recorder.log(max(position, recorder.position() - lag), 1, 1)[1]:
                lag_s = max(0, self.clock() - envelope_of(oldest).at_ns) / SECOND
        detail = f"It is {lag:,} events and {lag_s:,.0f} s behind." if lag else "It is current."
        figures = {"position": position, "lag_events": lag, "lag_s": lag_s}
        return figures | {"ok": lag_s < _LATE_S, "detail": detail}


def _component(name: Any, kind: str, look: Callable[[], Object]) -> Component:
    try:
        return Component(name=name, kind=kind, **look())
    except BrainLoopError as error:
        return Component(name=name, kind=kind, ok=False, detail=error.message)
