"""Listening sockets and their addresses."""

import socket
from contextlib import suppress

from brainloop.domain.errors import BrainLoopError


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        message = f"Cannot listen on {host}:{port}: {reason}. Try another --host or --port."
        raise BrainLoopError("ERR_INVALID", message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def free_port(host: str, wanted: int) -> int:
    with suppress(BrainLoopError, OverflowError), listen(host, wanted) as listener:
        return int(listener.getsockname()[1])
    with listen(host, 0) as listener:
        return int(listener.getsockname()[1])


def url_of(host: str, port: int) -> str:
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"
