"""Runs inside a jail, and serves calls to one Python function on the Harness's socket."""

import errno
import importlib.util
import inspect
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from brainloop.harness.context import ActionContext, status_of
from brainloop.harness.parameters import Parameters, plain

_NO_ROUTE = (errno.ENETUNREACH, errno.ECONNREFUSED, errno.EADDRNOTAVAIL)
_encode = msgspec.json.Encoder(decimal_format="number", enc_hook=plain).encode


class Worker:
    def __init__(self, function: Callable[..., Any], *, offline: bool) -> None:
        self._function, self._parameters, self._offline = function, Parameters(function), offline
        self._socket, self._asking = socket.socket(socket.AF_UNIX), threading.Lock()
        self._socket.connect("/harness.sock")
        self._lines = self._socket.makefile("rb")

    def serve(self) -> None:
        for line in self._lines:
            result = self._call(msgspec.json.decode(line))
            try:
                data = _encode(result)
            except (TypeError, ValueError, RecursionError):
                data = _encode(result | {"output": {"not_json": ascii(result["output"])[:2000]}})
            sys.stdout.flush()
            self._socket.sendall(data + b"\n")

    def _call(self, it: dict[str, Any]) -> dict[str, Any]:
        context = ActionContext(
            it["action_id"], it["intent_id"], it["attempt"], it["constraints"], None, self._ask
        )
        try:
            output = self._function(**self._parameters.arguments(it["params"], context))
            if inspect.iscoroutine(output):
                import asyncio

                output = asyncio.run(output)
        except Exception as error:
            status = status_of(error)
            status["message"] = status["message"].encode(errors="replace").decode()
            walls = filter(None, map(self._wall, _causes(error)))
            if status["status"] == "UNKNOWN":
                status["error_code"] = next(walls, status["error_code"])
            return status
        return {"status": context.level or "SUCCESS", "output": output}

    def _ask(
        self, question: str, options: Sequence[str], default: str | None, timeout_ms: int
    ) -> str | None:
        fields = {"options": options, "default": default, "timeout_ms": timeout_ms}
        with self._asking:
            self._socket.sendall(_encode({"question": question, **fields}) + b"\n")
            choice: str | None = msgspec.json.decode(self._lines.readline())["choice"]
        return choice

    def _wall(self, error: BaseException) -> str | None:
        """The code for an error that comes of running into the jail."""
        number = getattr(error, "errno", None)
        if isinstance(error, MemoryError) or number in (errno.ENOMEM, errno.EFBIG):
            return "ERR_RESOURCE_EXCEEDED"
        if self._offline and (isinstance(error, socket.gaierror) or number in _NO_ROUTE):
            return "ERR_NETWORK_DENIED"
        return "ERR_WRITE_DENIED" if number == errno.EROFS else None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(20):
        if error is not None:
            yield error
            error = error.__cause__ or error.__context__


def _load(file: Path, name: str) -> Callable[..., Any]:
    sys.path.append(str(file.parent))
    spec = importlib.util.spec_from_file_location(file.stem, file)
    if spec is None or spec.loader is None:
        sys.exit(f"{file} is not a Python file.")
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(file.stem, module)
    spec.loader.exec_module(module)
    function: Callable[..., Any] = getattr(module, name)
    return function


if __name__ == "__main__":
    file, name, network = sys.argv[1:]
    Worker(_load(Path(file), name), offline=network == "offline").serve()
