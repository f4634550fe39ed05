"""Reads OTLP's JSON encoding, also as Tempo and protobuf's own JSON printer write it."""

from base64 import b64decode
from collections.abc import Callable, Iterator
from math import isfinite
from typing import TypeVar

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json, Object
from brainloop.ingest.otlp.export import ERROR, REMOTE, Export, Note, WireSpan

T = TypeVar("T")

_TOP = ("resourceSpans", "batches", "resourceLogs")
_WRAPPERS = ("data", "result", "trace")
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, OverflowError, RecursionError)


def request_in(record: Json) -> Object | None:
    """The request that a record of a file is, or wraps."""
    if not isinstance(record, dict):
        return None
    for it in (record, *map(record.get, _WRAPPERS)):
        if isinstance(it, dict) and any(isinstance(it.get(key), list) for key in _TOP):
            return it
    return None


def traces(request: Json) -> Export:
    problems: list[str] = []
    path = (("resourceSpans", "batches"), ("scopeSpans", "instrumentationLibrarySpans"), ("spans",))
    return Export(spans=list(_each(request, path, _span, problems)), problems=problems)


def logs(request: Json) -> Export:
    problems: list[str] = []
    path = (("resourceLogs",), ("scopeLogs",), ("logRecords",))
    return Export(logs=list(_each(request, path, _note, problems)), problems=problems)


def _each(
    request: Json,
    path: tuple[tuple[str, ...], ...],
    read: Callable[[Object, Object], T],
    problems: list[str],
) -> Iterator[T]:
    try:
        for batch in _listed(request, path[0]):
            resource = _attributes((batch.get("resource") or {}).get("attributes"))
            for item in (it for scope in _listed(batch, path[1]) for it in _listed(scope, path[2])):
                try:
                    yield read(item, resource)
                except _MALFORMED as error:
                    problems.append(f"One of the {path[2][0]} is malformed: {error!s:.200}.")
    except _MALFORMED as error:
        raise BrainLoopError("ERR_INVALID", f"Not valid OTLP JSON: {error!s:.200}.") from None


def _listed(holder: Json, names: tuple[str, ...]) -> list[Json]:
    if not isinstance(holder, dict):
        raise TypeError(f"expected an object with {names[0]}")
    items: Json = next(filter(None, map(holder.get, names)), [])
    if not isinstance(items, list):
        raise TypeError(f"{names[0]} is not a list")
    return items


def _span(it: Object, resource: Object) -> WireSpan:
    status = it.get("status") or {}
    return WireSpan(
        _id(it.get("traceId")),
        _id(it.get("spanId")),
        _id(it.get("parentSpanId")),
        str(it.get("name") or ""),
        int(it.get("startTimeUnixNano") or 0),
        int(it.get("endTimeUnixNano") or 0),
        _attributes(it.get("attributes")),
        status.get("code") in (ERROR, str(ERROR), "STATUS_CODE_ERROR"),
        str(status.get("message") or ""),
        int(it.get("flags") or 0) & REMOTE == REMOTE,
        [_note(event, resource) for event in it.get("events") or ()],
        [_note(link, resource) for link in it.get("links") or ()],
        resource,
    )


def _note(it: Object, _: Object) -> Note:
    return Note(
        str(it.get("eventName") or it.get("name") or ""),
        int(it.get("timeUnixNano") or 0) or int(it.get("observedTimeUnixNano") or 0),
        _attributes(it.get("attributes")),
        _id(it.get("traceId")),
        _id(it.get("spanId")),
    )


def _id(text: str | None) -> str:
    """Base64 of 8 or 16 bytes ends in padding, which hex never has."""
    if not text:
        return ""
    try:
        return (b64decode(text, b"-_") if text.endswith("=") else bytes.fromhex(text)).hex()
    except ValueError:
        raise ValueError(f"the id {text[:40]!r} is neither hex nor base64") from None


def _attributes(pairs: Json) -> Object:
    return {str(it["key"]): _value(it.get("value")) for it in pairs or ()}


def _value(value: Json) -> Json:
    for kind, it in (value or {}).items():
        if it is None:
            continue
        match kind:
            case "stringValue" | "bytesValue":
                return str(it)
            case "intValue" | "doubleValue":
                return _number(it, int if kind == "intValue" else float)
            case "boolValue":
                return it in (True, "true")
            case "arrayValue":
                return [_value(item) for item in it.get("values") or ()]
            case "kvlistValue":
                return _attributes(it.get("values"))
    return None


def _number(given: Json, kind: Callable[[Json], float]) -> float | None:
    try:
        return number if isfinite(number := kind(given)) else None
    except _MALFORMED:
        return None
