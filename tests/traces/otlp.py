"""Made-up spans in OTLP's JSON form, and a project to send them to."""

import json
from base64 import b64encode
from functools import cache

import urllib3
from google.protobuf import json_format
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from brainloop.domain.envelope import unseal
from brainloop.domain.observed import story
from brainloop.domain.payloads import encode

JSON, PROTOBUF = "application/json", "application/x-protobuf"
NOON_NS = 1_773_489_600 * 10**9
TRACE = "0af7651916cd43dd8448eb211c80319c"
_FIELDS = {str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}


def pairs(attributes):
    return [{"key": key, "value": _value(it)} for key, it in attributes.items()]


def _value(it):
    if isinstance(it, dict):
        return {"kvlistValue": {"values": pairs(it)}}
    if isinstance(it, list):
        return {"arrayValue": {"values": [*map(_value, it)]}}
    return {_FIELDS[type(it)]: str(it) if type(it) is int else "NaN" if it != it else it}


def span(number, parent=None, attributes=(), *, trace=TRACE, at=None, failed=False, **fields):
    """Span 1 is meant to be the root."""
    start, end = at or ((number, number + 0.5) if parent else (0, 100))
    return {
        "traceId": trace,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": f"span {number}",
        "startTimeUnixNano": str(NOON_NS + int(start * 1e9)),
        "endTimeUnixNano": str(NOON_NS + int(end * 1e9)),
        "attributes": pairs(dict(attributes)),
        "status": {"code": 2 * failed},
    } | fields


def chat(number, tokens=25, attributes=(), parent=1, **fields):
    usage = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": tokens}
    return span(number, parent, usage | dict(attributes), **fields)


def tool(number, name="refund", params="{}", output="ok", parent=1, **fields):
    attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": params,
        "gen_ai.tool.call.result": output,
    }
    return span(number, parent, attributes, **fields)


def evaluation(label, name="correctness", at=0, trace=TRACE, of=1):
    kind = "label" if isinstance(label, str) else "value"
    return {
        "eventName": "gen_ai.evaluation.result",
        "timeUnixNano": str(NOON_NS + at),
        "traceId": trace,
        "spanId": f"{of:016x}",
        "attributes": pairs(
            {"gen_ai.evaluation.name": name, f"gen_ai.evaluation.score.{kind}": label}
        ),
    }


def traces(*spans, resource=()):
    batch = {"resource": {"attributes": pairs(dict(resource))}, "scopeSpans": [{"spans": spans}]}
    return {"resourceSpans": [batch]}


def logs(*records):
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


def as_protobuf(request):
    """Through protobuf's own JSON parser, which takes ids as base64."""

    def with_base64(it):
        ids = it.keys() & {"traceId", "spanId", "parentSpanId"}
        in_hex = [key for key in ids if not it[key].endswith("=")]
        return it | {key: b64encode(bytes.fromhex(it[key])).decode() for key in in_hex}

    message = LogsData() if "resourceLogs" in request else TracesData()
    request = json.loads(json.dumps(request), object_hook=with_base64)
    return json_format.ParseDict(request, message, ignore_unknown_fields=True).SerializeToString()


class Project:
    def __init__(self, server, name, client):
        self.server, self.name, self.client = server, name, client
        self.key = cache(lambda role, name=None: client.create_key(name or role, role).key)

    def post(self, body, kind=JSON, *, path="/v1/traces", key=None, headers=()):
        if isinstance(body, dict):
            path = "/v1/logs" if "resourceLogs" in body else path
            body = as_protobuf(body) if kind == PROTOBUF else json.dumps(body).encode()
        own = {"Authorization": f"Bearer {key or self.key('admin')}", "Content-Type": kind}
        url = self.server.url + path
        return urllib3.request(
            "POST", url, body=body, headers=own | dict(headers), retries=False, timeout=120
        )

    def send(self, *spans, kind=JSON, resource=(), **options):
        self.accept(traces(*spans, resource=resource), kind, **options)

    def accept(self, request, kind=JSON, **options):
        reply = self.post(request, kind, **options)
        assert (reply.status, reply.data) == (200, b"{}" if kind == JSON else b"")

    def figures(self, *names, **filters):
        kpis = self.client.kpis(only=names, **filters)
        return tuple(kpis[name] for name in names)

    def story(self, trace=TRACE):
        return story(unseal(encode(it)).event for it in self.client.events(trace))
