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
        settings = self.settings
        engine = "ClickHouse server" if settings.clickhouse else "embedded ClickHouse"
        return [
            self.store_stage(),
            *([_stage("relay", "Kafka", self._relay)] if settings.kafka else []),
            _stage("projector", engine, self._projector),
        ]

    def store_stage(self) -> Stage:
        def look() -> Object:
            position = self.committer.store.recorder.position()
            return {"ok": True, "position": position, "detail": f"It holds {position:,} events."}

        return _stage("store", "PostgreSQL" if self.settings.store else "SQLite", look)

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
        lacking = self.committer.store.recorder.log(position, 1, 1)[1] if lag > 0 else []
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
