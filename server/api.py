"""The HTTP API."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import anyio.to_process
import anyio.to_thread
import msgspec
from fastapi import FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from msgspec import Raw
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

import brainloop.sdk.async_client  # noqa: F401  (its areas declare their operations)
from brainloop.domain.commands import Verdict
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.requests import Item
from brainloop.domain.views import Answer, Caller
from brainloop.harness.pace import CONCURRENT
from brainloop.ingest.admit import invalid
from brainloop.sdk import operations
from brainloop.sdk.operations import CommandType, Endpoint, Operation
from brainloop.sdk.running import CHANGE
from brainloop.server import openapi, otlp
from brainloop.server.heartbeat import beating
from brainloop.server.intake import Gatherer, Load, caller_of
from brainloop.server.monitoring import Monitor
from brainloop.server.problems import problem_response
from brainloop.server.service import Service, perform_apart, request_from

Handler = Callable[[Caller, Request], Awaitable[bytes]]

_URGENT = (operations.HALT, operations.HALTS, operations.REVOKE_KEYS, operations.ROLL_BACK_POLICY)
_CONVERSATION_VERDICT = CommandType(
    "verdict", Verdict, "/v1/conversations/{conversation}/verdicts", operations.APPROVERS
)


def create_app(service: Service, ready: Callable[[], None]) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with beating(service):
            ready()
            yield

    app: FastAPI = FastAPIOffline(  # or `/docs` would hand a key to a script from another site
        title="BrainLoop",
        redoc_url=None,
        static_url="/docs/assets",
        lifespan=lifespan,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    gatherer, monitor, routes = Gatherer(service), Monitor(app, service), []
    load = Load()

    def add(operation: Endpoint[Any], handler: Handler, description: str | None) -> None:
        async def endpoint(request: Request) -> Response:
            started, code = time.perf_counter(), "ERR_INTERNAL"
            try:
                body = await handler(caller_of(service, request, operation.roles), request)
                code = "ok"
                return Response(body, media_type="application/json")
            except BrainLoopError as error:
                code = error.code
                raise
            finally:
                load.release(request)
                monitor.requests.labels(operation.name, code).observe(time.perf_counter() - started)

        app.add_route(operation.path, endpoint, [operation.method])
        routes.append(openapi.Route(operation, description or ""))

    command_routes = {f"send_{it.name}": it for it in operations.COMMAND_TYPES}
    command_routes["send_conversation_verdict"] = _CONVERSATION_VERDICT
    for name, it in command_routes.items():
        operation = Endpoint(name, "POST", it.path, it.shape, Answer, it.roles)
        add(operation, partial(_command, gatherer, load, it.name), it.shape.__doc__)
    for known in operations.OPERATIONS.values():
        handler = partial(_operation, service, gatherer, load, known)
        add(known, handler, getattr(Service, known.name).__doc__)

    otlp.add_routes(app, service)
    app.openapi = partial(openapi.document, routes)  # type: ignore[method-assign]
    for failure in (BrainLoopError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(failure, problem_response)
    return app


async def _command(
    gatherer: Gatherer, load: Load, name: str, caller: Caller, request: Request
) -> bytes:
    item = Item(type=name, body=Raw(await load.body(request)), **request.path_params)
    [reply] = await gatherer.submit(caller, [item])
    if reply.problem:
        raise BrainLoopError(reply.problem.code, reply.problem.detail)
    return msgspec.json.encode(reply.answer)


async def _operation(
    service: Service,
    gatherer: Gatherer,
    load: Load,
    operation: Operation[Any],
    caller: Caller,
    request: Request,
) -> bytes:
    if operation.method == "GET":
        decoded = _query(request, operation.request)
    else:
        decoded = request_from(operation, await load.body(request) or b"{}")
    if operation is operations.COMMANDS:
        return msgspec.json.encode(await gatherer.submit(caller, decoded.commands))
    if operation is CHANGE:
        change = service.change(caller, decoded, CONCURRENT, **request.path_params)
        return msgspec.json.encode(await change)
    perform = partial(service.perform, operation, caller, decoded, **request.path_params)
    if "agent" in operation.roles or operation in _URGENT:  # cheap, and runners share one key
        return await anyio.to_thread.run_sync(perform, limiter=load.quick_threads)
    with load.query(caller):
        if not operation.heavy:
            return await anyio.to_thread.run_sync(perform)
        job = (service.settings, operation, caller, decoded, request.path_params)
        try:
            return await anyio.to_process.run_sync(perform_apart, *job)
        except anyio.BrokenWorkerProcess:
            raise BrainLoopError("ERR_UNAVAILABLE", "The process that worked on it died.") from None


def _query(request: Request, shape: type) -> Any:
    given = request.query_params
    fields = {name: given.getlist(name) if name == "tag" else given[name] for name in given}
    try:
        return msgspec.convert(fields, shape, strict=False)
    except msgspec.ValidationError as error:
        raise invalid(shape, error) from None
