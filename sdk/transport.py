"""How a client's requests reach a backend."""

import re
from typing import Any, Protocol
from urllib.parse import quote, urlencode

import msgspec

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.views import Problem
from brainloop.sdk.operations import CREATE_KEY, ROLL_BACK_POLICY, Operation


class Transport(Protocol):
    def send(self, operation: Operation[Any], request: bytes, path: dict[str, str]) -> bytes:
        """JSON in and JSON out, so neither side can change the other's objects."""

    def close(self) -> None: ...


class HttpTransport:
    """Retries for a few seconds. That is safe, because every command carries its own id."""

    def __init__(self, url: str, key: str) -> None:
        import urllib3  # an in-process client never needs it

        if not re.fullmatch(r"https?://[^\s/]+\S*", url):
            raise BrainLoopError("ERR_INVALID", f"{url!r} is not a URL like http://127.0.0.1:8470.")
        if not re.fullmatch(r"[!-~]+", key):
            message = "A key is needed: make one with `brainloop keys create`, set BRAINLOOP_KEY."
            raise BrainLoopError("ERR_KEY_INVALID", message)
        self._url, self._failures = url.rstrip("/"), urllib3.exceptions.HTTPError
        self._pool = urllib3.PoolManager(
            maxsize=64,
            timeout=urllib3.Timeout(connect=5, read=600),
            headers={"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
        )
        self._retry = urllib3.Retry(
            total=5,
            backoff_factor=0.1,
            allowed_methods=None,
            status_forcelist=(429, 502, 503, 504),
            raise_on_status=False,
        )

    def send(self, operation: Operation[Any], request: bytes, path: dict[str, str]) -> bytes:
        # Dots too: an id such as ".." must not be read as a step up the path.
        quoted = {name: quote(value, safe="").replace(".", "%2E") for name, value in path.items()}
        url = self._url + operation.path.format_map(quoted)
        reads = operation.method == "GET"
        repeatable = operation is not CREATE_KEY and operation is not ROLL_BACK_POLICY
        try:
            response = self._pool.urlopen(
                operation.method,
                f"{url}?{urlencode(msgspec.json.decode(request), doseq=True)}" if reads else url,
                body=None if reads else request,
                retries=self._retry if repeatable else False,
                redirect=False,
            )
        except self._failures as error:
            reason = getattr(error, "reason", error)
            raise BrainLoopError("ERR_UNAVAILABLE", f"Cannot reach {self._url}: {reason}") from None
        if response.status == 200:
            return response.data
        try:
            problem = msgspec.json.decode(response.data, type=Problem)
        except msgspec.DecodeError:
            message = f"{self._url} answered {response.status}, and not as BrainLoop does."
            raise BrainLoopError("ERR_UNAVAILABLE", message) from None
        raise BrainLoopError(problem.code, problem.detail)

    def close(self) -> None:
        self._pool.clear()
