"""Serves the API, the projector and the dashboard until interrupted."""

import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

import uvicorn
from msgspec import Struct

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.requests import KeyRequest, KeyRevocation
from brainloop.domain.views import Caller
from brainloop.server.api import create_app
from brainloop.server.service import Service
from brainloop.store.settings import Settings

_DASHBOARD_START_S = 60


class Links(Struct):
    api: str
    dashboard: str | None


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.watchers.close()  # or it would wait for every long poll
        await super().shutdown(sockets)


def serve(
    settings: Settings,
    caller: Caller,
    host: str,
    port: int,
    dashboard: bool,
    ready: Callable[[Links], None],
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # both end it in good order
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        listener = stack.enter_context(_listen(host, port))
        port = listener.getsockname()[1]
        service = Service(settings)
        stack.callback(service.close)
        service.clickhouse.start()
        links = Links(_url(host, port), None)
        app = create_app(service, lambda: ready(links))
        if dashboard:
            address = _start_dashboard(stack, service, host, port)
            links.dashboard = f"{address}/?key={_dashboard_key(stack, service, caller, port)}"
        config = uvicorn.Config(app, log_level="warning", access_log=False, timeout_keep_alive=75)
        _Server(config, service).run(sockets=[listener])


def _url(host: str, port: int) -> str:
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        message = f"Cannot listen on {host}:{port} ({error.strerror}). Try another --port."
        raise BrainLoopError("ERR_INVALID", message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _free_port(host: str, wanted: int) -> int:
    with suppress(BrainLoopError, OverflowError), _listen(host, wanted):
        return wanted
    with _listen(host, 0) as listener:
        return int(listener.getsockname()[1])


def _start_dashboard(stack: ExitStack, service: Service, host: str, api_port: int) -> str:
    port, log_file = _free_port(host, api_port + 1), service.settings.folder / "dashboard.log"
    command = [
        sys.executable,
        "-P",
        "-m",
        "brainloop.dashboards",
        host,
        str(port),
        _url(host, api_port),
    ]
    with log_file.open("w") as log:
        child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log, stderr=log, start_new_session=True
        )
    stack.enter_context(child)  # leaving it closes the child's input, and that ends the child
    give_up_at = time.monotonic() + _DASHBOARD_START_S
    while child.poll() is None and time.monotonic() < give_up_at:
        with suppress(OSError), socket.create_connection((host, port)):
            return _url(host, port)
        time.sleep(0.05)
    raise BrainLoopError("ERR_UNAVAILABLE", f"The dashboard did not start: see {log_file}.")


def _dashboard_key(stack: ExitStack, service: Service, caller: Caller, port: int) -> str:
    """A viewer's key that lasts as long as this server."""
    name = f"dashboard-link-{port}"

    def revoke() -> None:
        with suppress(BrainLoopError):
            service.revoke_keys(caller, KeyRevocation(name=name))

    revoke()  # a killed server has left its own
    stack.callback(revoke)
    return service.create_key(caller, KeyRequest(name=name, role="viewer")).key
