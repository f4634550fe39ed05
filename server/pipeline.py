"""Is each acknowledged event getting through to Kafka and ClickHouse?"""

from collections.abc import Callable
from typing import Any

import msgspec

from brainloop.domain.envelope import Head
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.pipeline import Stage
from brainloop.domain.requests import Nothing
from brainloop.domain.values import SECOND, Object
from brainloop.domain.views import Caller
from brainloop.server.backend import Backend
from brainloop.store.outbox import published

_LATE_S = 15
_SET_ASIDE = "SELECT count() AS n FROM set_aside FINAL"


class Pipeline(Backend):
    def pipeline(self, caller: Caller | None, _: Nothing) -> list[Stage]:
        """The state of the store, the relay and the projector. Lags count all projects' events."""
        return [*self.stages_before_clickhouse(), self.projector_stage()]

    def stages_before_clickhouse(self) -> list[Stage]:
        store = _stage("store", "PostgreSQL" if self.settings.store else "SQLite", self._store)
        return [store, _stage("relay", "Kafka", self._relay)] if self.settings.kafka else [store]

    def projector_stage(self) -> Stage:
        engine = "ClickHouse server" if self.settings.clickhouse else "embedded ClickHouse"
        return _stage("projector", engine, self._projector)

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
        standing["detail"] += f" Records set aside: {aside:,}." * bool(aside)
        return standing | {"set_aside": aside}

    def _standing(self, position: int, lag: int) -> Object:
        """Partitions move apart, so the oldest event that it lacks is at least this old."""
        recorder = self.committer.store.recorder
        lacking = recorder.log(max(position, recorder.position() - lag), 1, 1)[1] if lag > 0 else []
        ages_ns = [self.clock() - msgspec.json.decode(it, type=Head).at_ns for it in lacking]
        lag_s = max(0, *ages_ns, 0) / SECOND
        detail = f"It is {lag:,} events and {lag_s:,.0f} s behind." if lag else "It is current."
        figures = {"position": position, "lag_events": lag, "lag_s": lag_s}
        return figures | {"ok": lag_s < _LATE_S, "detail": detail}


def _stage(name: Any, kind: str, look: Callable[[], Object]) -> Stage:
    try:
        return Stage(name=name, kind=kind, **look())
    except BrainLoopError as error:
        return Stage(name=name, kind=kind, ok=False, detail=error.message)
