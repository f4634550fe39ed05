"""OTLP/HTTP, as its specification has it."""

import asyncio
import gzip
import signal
import zlib
from base64 import b64encode
from contextlib import suppress

import psutil
import pytest
from fastapi import Request
from google.protobuf.wrappers_pb2 import BytesValue
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

import brainloop
from brainloop.domain import limits
from brainloop.ingest.otlp.receiving import Receipt
from brainloop.server.otlp import _Receiver
from tests.support import Server, eventually
from tests.traces.otlp import JSON, PROTOBUF, TRACE, Project, as_protobuf, chat, span, tool, traces

BOTH = pytest.mark.parametrize("kind", [JSON, PROTOBUF])
BODY = as_protobuf(traces(span(1), chat(2)))


def message_of(reply):
    as_json = reply.headers["Content-Type"] == JSON
    return reply.json()["message"] if as_json else Status.FromString(reply.data).message


@BOTH
@pytest.mark.parametrize("path", ["/v1/traces", "/v1/logs"])
def test_an_empty_request_succeeds_in_its_own_type(project, kind, path):
    reply = project.post(b"{}" if kind == JSON else b"", f"{kind}; charset=utf-8", path=path)

    assert (reply.status, reply.headers["Content-Type"]) == (200, kind)


def test_ids_in_hex_of_either_case_base64_and_protobuf_are_the_same(project):
    in_base64 = b64encode(bytes.fromhex(TRACE)).decode()
    project.send(chat(10, trace=TRACE.upper(), spanId=f"{10:016X}"), chat(11, trace=in_base64))
    project.send(span(1), chat(10), chat(11), kind=PROTOBUF)

    assert project.figures("intents", "completed", "input_tokens") == (1, 1, 50)


def test_unknown_fields_are_ignored_and_integers_can_be_numbers_or_text(project):
    usage = [{"key": "gen_ai.usage.input_tokens", "value": {"intValue": 25, "new": 1}}]
    root = span(1, new=[], startTimeUnixNano=10**18, status={"code": "2"})
    project.send(root | {"attributes": usage})

    assert project.figures("input_tokens", "failed") == (25, 1)


@pytest.mark.parametrize(
    ("coding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)]
)
def test_a_compressed_body_is_inflated_up_to_the_limit(project, coding, compress):
    def status(body):
        return project.post(body, PROTOBUF, headers={"Content-Encoding": coding}).status

    assert status(compress(bytes(limits.BODY_BYTES + 1), 1)) == 413
    assert (status(compress(BODY)[:-9]), status(BODY), status(compress(BODY))) == (400, 400, 200)
    assert project.client.intent(TRACE).state == "completed"


@pytest.mark.parametrize(
    ("body", "kind", "headers", "status", "cause"),
    [
        (b"\xff\xff", PROTOBUF, {}, 400, "protobuf"),
        (b"{", JSON, {}, 400, "JSON"),
        (b"[]", JSON, {}, 400, "resourceSpans"),
        (b'{"resourceSpans": 3}', JSON, {}, 400, "not a list"),
        (b"{}", JSON, {"BrainLoop-Subjet": "user.id"}, 400, "brainloop-subject"),
        (b"{}", "text/plain", {}, 415, "text/plain"),
        (b"{}", JSON, {"Content-Encoding": "br"}, 415, "gzip"),
        (b"{}", JSON, {"Authorization": ""}, 401, "missing"),
        (b"", PROTOBUF, {"Authorization": "Bearer x"}, 401, "unknown"),
    ],
)
def test_a_refusal_is_a_status_message_that_names_the_cause(
    project, body, kind, headers, status, cause
):
    reply = project.post(body, kind, headers=headers)

    assert reply.status == status
    assert cause in message_of(reply)


def test_json_of_very_many_empty_spans_is_refused(project):
    spans = b"{}," * limits.REQUEST_PARTS
    reply = project.post(b'{"resourceSpans":[{"scopeSpans":[{"spans":[%b{}]}]}]}' % spans)

    assert (reply.status, f"{limits.REQUEST_PARTS:,} spans" in message_of(reply)) == (413, True)


@pytest.mark.parametrize(
    ("path", "fields"),
    [("/v1/traces", (1, 2, 2)), ("/v1/traces", (1, 2, 2, 11)), ("/v1/logs", (1, 2, 2))],
    ids=["spans", "events", "log records"],
)
def test_protobuf_of_very_many_empty_parts_is_refused(project, path, fields):
    *outer, repeated = fields
    body = bytes([repeated << 3 | 2, 0]) * (limits.REQUEST_PARTS + 1)
    for field in reversed(outer):
        body = bytes([field << 3 | 2]) + BytesValue(value=body).SerializeToString()[1:]

    reply = project.post(body, PROTOBUF, path=path)

    assert (reply.status, f"{limits.REQUEST_PARTS:,} spans" in message_of(reply)) == (413, True)


def test_a_large_request_of_few_parts_is_taken(project):
    text = "x" * limits.REQUEST_PARTS
    project.send(span(1), *(tool(n, output=text) for n in (2, 3, 4)), kind=PROTOBUF)

    assert len(project.story().spans) == 4


def test_a_viewer_cannot_send_spans(project):
    assert project.post(BODY, PROTOBUF, key=project.key("viewer")).status == 403


@BOTH
def test_bad_spans_are_counted_in_a_partial_success_and_the_rest_kept(project, kind):
    bad = [span(2, 1, trace="00" * 16), span(3, 1, spanId="abcd"), span(4, 1, at=(0, 9e9))]
    reply = project.post(traces(span(1), *bad), kind)

    if kind == JSON:
        rejected, message = reply.json()["partialSuccess"].values()
    else:
        partial = ExportTraceServiceResponse.FromString(reply.data).partial_success
        rejected, message = partial.rejected_spans, partial.error_message
    assert (reply.status, int(rejected), "trace id" in message) == (200, 3, True)
    assert len(project.story().spans) == 1


def test_a_malformed_span_stops_no_other(project):
    reply = project.post(traces(None, span(2, 1, spanId="no hex"), span(3, 1, status=7), span(1)))

    assert reply.json()["partialSuccess"]["rejectedSpans"] == "3"
    assert project.client.intent(TRACE).state == "completed"


def test_what_was_acknowledged_survives_a_kill(folder):
    with brainloop.open(folder) as client:
        server = Server(folder)
        try:
            Project(server, "default", client).accept(BODY, PROTOBUF)
        finally:
            family = psutil.Process(server.process.pid).children(recursive=True)
            server.stop(signal.SIGKILL)

        assert client.intent(TRACE).state == "completed"
    eventually(lambda: not any(map(is_alive, family)))


def test_on_postgresql_odd_text_is_kept_and_a_repeat_changes_nothing(postgres, folder):
    root = span(1, attributes={"session.id": "c\0 1"}, name="a\0b")
    with brainloop.open(folder) as client, Server(folder) as server:
        project = Project(server, "default", client)
        for spans in ([chat(2), tool(3, output="a\0b")], [root], [root, chat(2)]):
            project.send(*spans, kind=PROTOBUF)

        assert project.figures("completed", "actions", "input_tokens") == (1, 1, 25)
        assert project.story().spans[-1].output == "a\0b"
        assert client.replay().divergences == []


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_while_storage_is_stuck_a_bounded_queue_waits_and_the_rest_must_retry(project, monkeypatch):
    """A worker that does not answer stands in for the storage."""
    headers = {"authorization": f"Bearer {project.key('admin')}", "content-type": PROTOBUF}
    scope = {"type": "http", "headers": [(k.encode(), v.encode()) for k, v in headers.items()]}
    receiver, unstuck = _Receiver(project.client.core.connection.transport.service), asyncio.Event()

    async def stuck(*_, **__):
        await unstuck.wait()
        return Receipt()

    async def body():
        return {"type": "http.request", "body": bytes(limits.BODY_BYTES // 4)}

    async def flood():
        sent = [asyncio.create_task(receiver.export(False, Request(scope, body))) for _ in range(5)]
        refused = await sent.pop()
        unstuck.set()
        accepted = [
            *await asyncio.gather(*sent),
            await receiver.export(False, Request(scope, body)),
        ]
        return refused, [it.status_code for it in accepted]

    monkeypatch.setattr("anyio.to_process.run_sync", stuck)
    refused, statuses = asyncio.run(flood())

    assert (refused.status_code, refused.headers["Retry-After"], statuses) == (503, "1", [200] * 5)
