"""`/healthz`, `/readyz` and `/metrics`. They need no key, so they show no project's data."""

from functools import partial

import anyio.to_thread
import msgspec
from fastapi import FastAPI, Request, Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from brainloop.domain.pipeline import Stage
from brainloop.server.service import Service

_GAUGES = {  # a field of Stage, with its metric
    "ok": ("brainloop_stage_ok", "1 if the stage answers and is not late."),
    "position": ("brainloop_stage_position", "The stage has every event up to this one."),
    "lag_events": ("brainloop_lag_events", "Acknowledged events that the stage lacks."),
    "lag_s": ("brainloop_lag_seconds", "The age of the oldest event that the stage lacks."),
    "set_aside": ("brainloop_set_aside_records", "Records on the topic that are not events."),
}
_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30)
_LOOK_S = 4


class Monitor:
    def __init__(self, app: FastAPI, service: Service) -> None:
        self._service, self._registry = service, CollectorRegistry()
        self._threads = anyio.CapacityLimiter(8)
        ProcessCollector(registry=self._registry)
        self.requests = Histogram(
            "brainloop_request_seconds",
            "Requests, by operation and by error code or `ok`.",
            ["operation", "code"],
            registry=self._registry,
            buckets=_BUCKETS_S,
        )
        for route in (self.healthz, self.readyz, self.metrics):
            app.add_route(f"/{route.__name__}", route)

    async def healthz(self, _: Request) -> Response:
        return Response(b'{"ok":true}', media_type="application/json")

    async def readyz(self, _: Request) -> Response:
        """Rulings need only the store, so a node stays in service without Kafka or ClickHouse."""
        stages = await self._stages()
        body = {"ok": stages[0].ok, "stages": {it.name: it.ok for it in stages}}
        status, headers = (200, {}) if stages[0].ok else (503, {"Retry-After": "1"})
        return Response(msgspec.json.encode(body), status, headers, "application/json")

    async def _stages(self) -> list[Stage]:
        """On threads of its own, and in time for a probe even if ClickHouse hangs."""
        ask = partial(anyio.to_thread.run_sync, limiter=self._threads, abandon_on_cancel=True)
        stages: list[Stage] = await ask(self._service.stages_before_clickhouse)
        projector = Stage(name="projector", kind="ClickHouse", ok=False, detail="No answer.")
        with anyio.move_on_after(_LOOK_S if stages[0].ok else 0):
            projector = await ask(self._service.projector_stage)
        return [*stages, projector]

    async def metrics(self, _: Request) -> Response:
        stages = await self._stages()
        now = CollectorRegistry()
        for field, (name, meaning) in _GAUGES.items():
            gauge = Gauge(name, meaning, ["stage"], registry=now)
            for stage in stages:
                if (value := getattr(stage, field)) is not None:
                    gauge.labels(stage.name).set(value)
        text = generate_latest(self._registry) + generate_latest(now)
        return Response(text, media_type=CONTENT_TYPE_LATEST)
