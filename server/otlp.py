"""OTLP over HTTP. Its errors are `google.rpc.Status` messages, as its specification has it."""

import logging
from functools import partial

import anyio.to_process
from fastapi import FastAPI, Request, Response
from google.protobuf import json_format
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from brainloop.domain import limits
from brainloop.domain.errors import BrainLoopError, Kind
from brainloop.domain.observed import LABELS, TAG
from brainloop.ingest.otlp.names import is_label
from brainloop.ingest.otlp.receiving import Delivery, Receipt, receive
from brainloop.sdk.operations import AGENTS, APPROVERS
from brainloop.server.intake import Load, caller_of
from brainloop.server.problems import HEADERS, problem_of
from brainloop.server.service import Service

_JSON, _PROTOBUF = "application/json", "application/x-protobuf"
_MAPPING = "brainloop-"  # a header of this and a label's name says which attribute holds the label
_WORKERS = 2  # one reads while the other commits; more would only queue for the write lock
_MOST_WAITING_BYTES = limits.BODY_BYTES
_REQUEST_BYTES = limits.MIB // 8  # what a request weighs beside its body

_log = logging.getLogger(__name__)


class _Unsupported(Exception):
    pass


class _Receiver:
    """Hands bodies to other processes, so that no ruling waits while one is read."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._workers = anyio.CapacityLimiter(_WORKERS)
        self._waiting_bytes = 0
        self._uploads = Load()  # its own, so that spans never get a ruling refused

    async def export(self, logs: bool, request: Request) -> Response:
        given = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        reply = partial(_reply, given == _JSON)
        try:
            receipt = await self._receive(await self._delivery(logs, given, request))
        except _Unsupported as error:
            return reply(Status(message=str(error)), 415)
        except BrainLoopError as error:
            status = 400 if error.kind is Kind.INVALID else problem_of(error).status
            return reply(Status(message=error.message), status)
        finally:
            self._uploads.release(request)
        return reply(_response_to(receipt, logs), 200)

    async def _delivery(self, logs: bool, given: str, request: Request) -> Delivery:
        caller = caller_of(self._service, request, AGENTS | APPROVERS if logs else AGENTS)
        if given not in (_JSON, _PROTOBUF):
            raise _Unsupported(f"The Content-Type is {given!r}, not {_PROTOBUF} or {_JSON}.")
        coding = request.headers.get("content-encoding", "identity").strip().lower()
        if coding not in ("identity", "gzip", "deflate"):
            raise _Unsupported(f"The Content-Encoding is {coding!r}, not gzip or deflate.")
        mapped, body = _mapping_in(request), await self._uploads.body(request)
        return Delivery(caller, logs, given == _JSON, coding, mapped, body)

    async def _receive(self, delivery: Delivery) -> Receipt:
        if self._waiting_bytes >= _MOST_WAITING_BYTES:
            raise BrainLoopError("ERR_UNAVAILABLE", "Spans arrive faster than they can be stored.")
        size = len(delivery.body) + _REQUEST_BYTES
        self._waiting_bytes += size
        try:
            receipt = await anyio.to_process.run_sync(
                receive, self._service.settings, delivery, limiter=self._workers
            )
        except anyio.BrokenWorkerProcess:
            raise BrainLoopError("ERR_UNAVAILABLE", "The request was cut off.") from None
        finally:
            self._waiting_bytes -= size
        if receipt.message:  # exporters do not show what a partial success says
            _log.warning(
                "OTLP from %s: %d refused. %r",
                delivery.caller.name,
                receipt.rejected,
                receipt.message,
            )
        return receipt


def add_routes(app: FastAPI, service: Service) -> None:
    receiver = _Receiver(service)
    app.add_route("/v1/traces", partial(receiver.export, False), ["POST"])
    app.add_route("/v1/logs", partial(receiver.export, True), ["POST"])


def _mapping_in(request: Request) -> tuple[tuple[str, str], ...]:
    """A misspelt header is refused, since without its subject a trace is stored in clear."""
    named = (it for it in request.headers.items() if it[0].startswith(_MAPPING))
    mapped = tuple((header.removeprefix(_MAPPING), value) for header, value in named)
    for label, _ in mapped:
        if not is_label(label):
            known = ", ".join(_MAPPING + it for it in (*LABELS, f"{TAG}NAME"))
            message = f"There is no header {_MAPPING}{label[:80]}. The headers: {known}."
            raise BrainLoopError("ERR_INVALID", message)
    return mapped


def _response_to(receipt: Receipt, logs: bool) -> Message:
    response = ExportLogsServiceResponse() if logs else ExportTraceServiceResponse()
    if receipt.message:
        response.partial_success.error_message = receipt.message
        counter = "rejected_log_records" if logs else "rejected_spans"
        setattr(response.partial_success, counter, receipt.rejected)
    return response


def _reply(as_json: bool, message: Message, status: int) -> Response:
    body = (
        json_format.MessageToJson(message, indent=None) if as_json else message.SerializeToString()
    )
    return Response(body, status, HEADERS.get(status), _JSON if as_json else _PROTOBUF)
