"""The OpenAPI document, from the same msgspec types that the routes decode."""

from importlib.metadata import version
from typing import Any

import msgspec
from msgspec import Struct

from brainloop.domain.envelope import Head
from brainloop.domain.values import Object
from brainloop.domain.views import Problem
from brainloop.projections.kpis import KPIS
from brainloop.sdk import figures, operations

_UNITS: dict[str, Any] = {"count": int, "rates": list[float], "counts": dict[str, int]}
_Kpis = msgspec.defstruct(
    "Kpis",
    [
        *((kpi.name, _UNITS.get(kpi.unit, float | None)) for kpi in KPIS),
        ("as_of", str),
        ("lag_events", int),
    ],
)
_Event = msgspec.defstruct(
    "Event",
    [("hash", str), ("salt", str, ""), ("content", Object, {})],
    bases=(Head,),
    kw_only=True,
)
_RESPONSES = {figures.KPIS.name: _Kpis | list[_Kpis], operations.EVENTS.name: list[_Event]}  # type: ignore[valid-type]


class Route(Struct):
    operation: operations.Endpoint[Any]
    description: str


def document(routes: list[Route]) -> Object:
    shapes: list[Any] = [Problem]
    for it in (route.operation for route in routes):
        shapes += [it.request, _RESPONSES.get(it.name, it.response)]
    (problem, *schemas), components = msgspec.json.schema_components(
        shapes, ref_template="#/components/schemas/{name}"
    )
    for kpi in KPIS:
        components["Kpis"]["properties"][kpi.name]["description"] = kpi.meaning
    paths: Object = {}
    for route, request, response in zip(routes, schemas[::2], schemas[1::2], strict=True):
        entry = _entry(route, request, response, problem, components)
        paths.setdefault(route.operation.path, {})[route.operation.method.lower()] = entry
    return {
        "openapi": "3.1.0",
        "info": {"title": "BrainLoop", "version": version("brainloop")},
        "paths": paths,
        "security": [{"key": []}],
        "components": {
            "schemas": components,
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _entry(
    route: Route, request: Object, response: Object, problem: Object, components: Object
) -> Object:
    operation = route.operation
    in_path = [part[1:-1] for part in operation.path.split("/") if part.startswith("{")]
    entry: Object = {
        "operationId": operation.name,
        "summary": operation.name.replace("_", " ").capitalize(),
        "description": f"{route.description}\n\nRoles: {', '.join(sorted(operation.roles))}.",
        "tags": [operation.path.split("/")[2].split("-")[0].replace("policy", "policies")],
        "parameters": [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in in_path
        ],
        "responses": {
            "200": {"description": "OK", "content": {"application/json": {"schema": response}}},
            "default": {
                "description": "The request could not be ruled on. `code` says why.",
                "content": {"application/problem+json": {"schema": problem}},
            },
        },
    }
    if operation.method == "GET":
        fields = components[operation.request.__name__]["properties"].items()
        entry["parameters"] += [{"name": name, "in": "query", "schema": it} for name, it in fields]
    else:
        entry["requestBody"] = {"content": {"application/json": {"schema": request}}}
    return entry
