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

from brainloop.domain.pipeline import Component
from brainloop.server.service import Service

_GAUGES = {  # a field of Component, with its metric
    "ok": ("brainloop_component_ok", "1 if the component answers and is not late."),
    "position": ("brainloop_component_position", "The component has every event up to this one."),
    "lag_events": ("brainloop_lag_events", "Acknowledged events that the component lacks."),
    "lag_s": ("brainloop_lag_seconds", "The age of the oldest event that the component lacks."),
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
        components = await self._components()
        body = {"ok": components[0].ok, "components": {it.name: it.ok for it in components}}
        status, headers = (200, {}) if components[0].ok else (503, {"Retry-After": "1"})
        return Response(msgspec.json.encode(body), status, headers, "application/json")

    async def _components(self) -> list[Component]:
        """On threads of its own, and in time for a probe even if ClickHouse hangs."""
        ask = partial(anyio.to_thread.run_sync, limiter=self._threads, abandon_on_cancel=True)
        components: list[Component] = await ask(self._service.components_before_clickhouse)
        projector = Component(name="projector", kind="ClickHouse", ok=False, detail="No answer.")
        with anyio.move_on_after(_LOOK_S if components[0].ok else 0):
            projector = await ask(self._service.projector_component)
        return [*components, projector]

    async def metrics(self, _: Request) -> Response:
        components = await self._components()
        now = CollectorRegistry()
        for field, (name, meaning) in _GAUGES.items():
            gauge = Gauge(name, meaning, ["component"], registry=now)
            for component in components:
                if (value := getattr(component, field)) is not None:
                    gauge.labels(component.name).set(value)
        text = generate_latest(self._registry) + generate_latest(now)
        return Response(text, media_type=CONTENT_TYPE_LATEST)
