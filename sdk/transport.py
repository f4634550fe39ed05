"""How a client's requests reach a backend."""

import asyncio
import re
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol
from urllib.parse import quote, urlencode

import msgspec

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.views import Problem
from brainloop.harness.log import path_for
from brainloop.harness.pace import BLOCKING, CONCURRENT, Pace
from brainloop.sdk.operations import CREATE_KEY, Operation

if TYPE_CHECKING:
    import aiohttp

_RETRY_AFTER_S = (0.05, 0.2, 0.5, 1.0, 1.5)
_CONNECT_S, _READ_S = 5, 600


class Transport(Protocol):
    pace: Pace
    log_path: Path  # where reports for this backend wait

    async def send(self, operation: Operation[Any], request: bytes, path: dict[str, str]) -> bytes:
        """JSON in and JSON out, so neither side can change the other's objects."""

    async def close(self) -> None: ...


class _Http:
    """Retries for a few seconds. That is safe, because every command carries its own id."""

    pace: Pace
    _failures: tuple[type[Exception], ...]

    def __init__(self, url: str, key: str) -> None:
        if not re.fullmatch(r"https?://[^\s/]+\S*", url):
            raise BrainLoopError("ERR_INVALID", f"{url!r} is not a URL like http://127.0.0.1:8470.")
        if not re.fullmatch(r"[!-~]+", key):
            message = (
                "A key is needed: set BRAINLOOP_KEY to one from `brainloop keys create NAME "
                "--role ROLE`. With no server, use `brainloop.open()` as the client."
            )
            raise BrainLoopError("ERR_KEY_INVALID", message)
        self._url = url.rstrip("/")
        self.log_path = path_for(self._url, key)
        self._headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}

    async def send(self, operation: Operation[Any], request: bytes, path: dict[str, str]) -> bytes:
        # Dots too: an id such as ".." must not be read as a step up the path.
        quoted = {name: quote(value, safe="").replace(".", "%2E") for name, value in path.items()}
        url, body = self._url + operation.path.format_map(quoted), request
        if operation.method == "GET":
            url, body = f"{url}?{urlencode(msgspec.json.decode(request), doseq=True)}", b""
        for delay_s in () if operation is CREATE_KEY else _RETRY_AFTER_S:
            try:
                return await self._once(operation.method, url, body)
            except BrainLoopError as error:
                if error.code != "ERR_UNAVAILABLE":
                    raise
            await self.pace.sleep(delay_s)
        return await self._once(operation.method, url, body)

    async def _once(self, method: str, url: str, body: bytes) -> bytes:
        try:
            status, media_type, data = await self._exchange(method, url, body)
        except self._failures as error:
            reason = str(error).rpartition(": ")[2] or type(error).__name__
            raise BrainLoopError("ERR_UNAVAILABLE", f"Cannot reach {self._url}: {reason}") from None
        if status == 200 and media_type.startswith("application/json"):
            return data
        if status == 200:
            message = f"{self._url} is not BrainLoop's API. Is it the dashboard's port?"
            raise BrainLoopError("ERR_INVALID", message)
        try:
            problem = msgspec.json.decode(data, type=Problem)
        except msgspec.DecodeError:
            message = f"{self._url} answered {status}, and not as BrainLoop does."
            raise BrainLoopError("ERR_UNAVAILABLE", message) from None
        raise BrainLoopError(problem.code, problem.detail)

    async def _exchange(self, method: str, url: str, body: bytes) -> tuple[int, str, bytes]:
        """The answer's status, media type and body."""
        raise NotImplementedError


class BlockingHttp(_Http):
    pace = BLOCKING

    def __init__(self, url: str, key: str) -> None:
        import urllib3  # an in-process client never needs it

        super().__init__(url, key)
        self._failures = (urllib3.exceptions.HTTPError,)
        timeout = urllib3.Timeout(connect=_CONNECT_S, read=_READ_S)
        self._pool = urllib3.PoolManager(maxsize=64, timeout=timeout, headers=self._headers)

    async def _exchange(self, method: str, url: str, body: bytes) -> tuple[int, str, bytes]:
        response = self._pool.urlopen(method, url, body=body or None, retries=False, redirect=False)
        return response.status, response.headers.get("Content-Type", ""), response.data

    async def close(self) -> None:
        self._pool.clear()


class ConcurrentHttp(_Http):
    """Each event loop has a pool of its own, which is closed when that loop shuts down."""

    pace = CONCURRENT

    def __init__(self, url: str, key: str) -> None:
        super().__init__(url, key)
        self._pools: dict[object, tuple[aiohttp.ClientSession, AsyncGenerator[Any, None]]] = {}

    async def _exchange(self, method: str, url: str, body: bytes) -> tuple[int, str, bytes]:
        import yarl

        event_loop = asyncio.get_running_loop()
        if event_loop not in self._pools:
            life = self._life_of_pool(event_loop)
            self._pools[event_loop] = await anext(life), life
        pool, target, data = self._pools[event_loop][0], yarl.URL(url, encoded=True), body or None
        async with pool.request(method, target, data=data, allow_redirects=False) as response:
            return response.status, response.content_type, await response.read()

    async def _life_of_pool(self, event_loop: object) -> AsyncGenerator[Any, None]:
        """A generator, because `asyncio.run` closes those at its end."""
        import aiohttp

        self._failures = (aiohttp.ClientError, asyncio.TimeoutError)
        timeout = aiohttp.ClientTimeout(connect=_CONNECT_S, sock_read=_READ_S)
        connector = aiohttp.TCPConnector(limit=0)  # long polls must not hold up commands
        pool = aiohttp.ClientSession(connector=connector, headers=self._headers, timeout=timeout)
        try:
            yield pool
        finally:
            del self._pools[event_loop]
            await pool.close()

    async def close(self) -> None:
        if opened := self._pools.get(asyncio.get_running_loop()):
            await opened[1].aclose()
