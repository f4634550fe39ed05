"""Serves some or all of the roles until interrupted."""

import signal
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import uvicorn
from msgspec import Struct
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.requests import KeyRequest, KeyRevocation
from brainloop.domain.requests import Role as KeyRole
from brainloop.domain.views import Caller
from brainloop.projections.embedded import Embedded
from brainloop.server.api import create_app
from brainloop.server.children import Child
from brainloop.server.network import free_port, listen, url_of
from brainloop.server.roles import Role
from brainloop.server.service import Service
from brainloop.store.process import collect_garbage_rarely
from brainloop.store.settings import Settings

_DASHBOARD_START_S = 60


class Links(Struct):
    api: str | None = None
    dashboard: str | None = None
    health: str | None = None  # of roles that run without the API


class Serving(Struct, kw_only=True):
    settings: Settings
    roles: frozenset[str]
    host: str
    port: int
    caller: Caller
    link_role: KeyRole = "viewer"  # of the key in the dashboard's link
    api_url: str | None = None  # for a dashboard without the API

    def background(self) -> list[str]:
        """The embedded ClickHouse has its projector in its own process."""
        needed = {
            "relay": self.settings.kafka,
            "projector": self.settings.clickhouse,
            "worker": True,
        }
        return [role for role, need in needed.items() if need and role in self.roles]


class _Server(uvicorn.Server):
    def __init__(self, app: Starlette, before_shutdown: Callable[[], None] = lambda: None) -> None:
        options = {"log_level": "warning", "access_log": False, "timeout_keep_alive": 75}
        super().__init__(uvicorn.Config(app, timeout_graceful_shutdown=20, **options))  # type: ignore[arg-type]
        self._before_shutdown = before_shutdown

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._before_shutdown()
        await super().shutdown(sockets)


def serve(it: Serving, ready: Callable[[Links], None]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # both end it in good order
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if "api" in it.roles:
            _with_api(stack, it, ready)
        elif "dashboard" in it.roles:
            if len(it.roles) > 1 or not it.api_url:
                message = "Without the API the dashboard runs alone, and needs --url."
                raise BrainLoopError("ERR_INVALID", message)
            with listen(it.host, it.port) as listener:
                port = listener.getsockname()[1]
            ready(Links(dashboard=_start_dashboard(stack, it, port, it.api_url)))
            signal.pause()
        else:
            _in_background(stack, it, ready)


def _with_api(stack: ExitStack, it: Serving, ready: Callable[[Links], None]) -> None:
    """Other roles get processes of their own, or they would take the GIL from rulings."""
    listener = stack.enter_context(listen(it.host, it.port))
    port = listener.getsockname()[1]
    service = Service(it.settings, part="server")
    stack.callback(service.close)
    if isinstance(service.clickhouse, Embedded):
        service.clickhouse.start()
    for role in it.background():
        stack.callback(Child("brainloop.server.roles", role, env=it.settings.environment()).stop)
    links = Links(url_of(it.host, port))
    app = create_app(service, lambda: ready(links))
    if "dashboard" in it.roles:
        address = _start_dashboard(stack, it, free_port(it.host, port + 1), url_of(it.host, port))
        links.dashboard = f"{address}/?key={_dashboard_key(stack, service, it, port)}"
    collect_garbage_rarely()
    _Server(app, service.watchers.close).run([listener])  # or it would wait for every long poll


def _in_background(stack: ExitStack, it: Serving, ready: Callable[[Links], None]) -> None:
    for idle in it.roles.difference(it.background()):
        setting = "kafka" if idle == "relay" else "clickhouse"
        message = f"Alone, the {idle} needs --{setting} or BRAINLOOP_{setting.upper()}."
        raise BrainLoopError("ERR_INVALID", message)
    listener = stack.enter_context(listen(it.host, it.port))
    roles = [Role(name, it.settings) for name in it.background()]
    for role in roles:
        role.start()
        stack.callback(role.stop)

    async def health(request: Request) -> JSONResponse:
        working = {role.name: role.problem is None for role in roles}
        ok = request.url.path == "/healthz" or all(working.values())
        return JSONResponse({"ok": ok, "components": working}, 200 if ok else 503)

    ready(Links(health=f"{url_of(it.host, listener.getsockname()[1])}/readyz"))
    _Server(Starlette(routes=[Route("/healthz", health), Route("/readyz", health)])).run([listener])


def _start_dashboard(stack: ExitStack, it: Serving, port: int, api_url: str) -> str:
    log_file = it.settings.make_folder() / "dashboard.log"
    log = stack.enter_context(log_file.open("w"))
    child = Child("brainloop.dashboards", it.host, port, api_url, stdout=log, stderr=log)
    stack.callback(child.stop)
    first, give_up_at = child.process, time.monotonic() + _DASHBOARD_START_S
    while first.poll() is None and time.monotonic() < give_up_at:
        with suppress(OSError), socket.create_connection((it.host, port)):
            return url_of(it.host, port)
        time.sleep(0.05)
    raise BrainLoopError("ERR_UNAVAILABLE", f"The dashboard did not start: see {log_file}.")


def _dashboard_key(stack: ExitStack, service: Service, it: Serving, port: int) -> str:
    """It lasts as long as this server."""
    name = f"dashboard-link-{port}"

    def revoke() -> None:
        with suppress(BrainLoopError):
            service.revoke_keys(it.caller, KeyRevocation(name=name))

    revoke()  # a killed server has left its own
    stack.callback(revoke)
    return service.create_key(it.caller, KeyRequest(name=name, role=it.link_role)).key
