"""Stands between an MCP client and a server on standard input and output.

It relays JSON-RPC and looks only at `tools/call`, so it fits any server and protocol version.
"""

import asyncio
import math
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any, cast

from brainloop.domain import payloads
from brainloop.domain.commands import Intent
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import BODY_BYTES
from brainloop.domain.values import Json, Object, digest
from brainloop.harness.pace import CONCURRENT
from brainloop.sdk.async_client import AsyncClient
from brainloop.sdk.client import Client
from brainloop.sdk.connection import new_id
from brainloop.sdk.gates.calls import Call, Held, Refused, Repeated
from brainloop.sdk.gates.execution import Tool
from brainloop.sdk.gates.framework import FrameworkGate

_PARSE_ERROR, _INVALID_REQUEST, _INVALID_PARAMS = -32700, -32600, -32602
_URL_ELICITATION_REQUIRED = -32042
_EXIT_S = 1.0


class _InputRequired(Exception):
    """The server wants more from the client, which then makes the call again."""


class McpProxy(FrameworkGate):
    """One session is one intent, which opens with its first tool call."""

    def __init__(self, client: Client | AsyncClient, **options: Any) -> None:
        super().__init__(client, **options)
        self._goal = "MCP session"
        self._open_intent: Intent | None = None
        self._opening, self._called_at = asyncio.Lock(), 0.0
        self._calls: dict[Json, asyncio.Task[None]] = {}  # by request id
        self._replies: dict[Json, asyncio.Future[Object]] = {}  # those that the server owes
        self._unfinished: dict[str, list[str]] = {}  # ids of calls, by tool and arguments

    async def serve(self, command: Sequence[str]) -> int:
        """Until the client or the server goes. Returns 1 if the server failed first, or else 0."""
        self._goal += f" with {command[0]}"
        self._server = await _start(command)
        client, server = (
            asyncio.create_task(self._from_client()),
            asyncio.create_task(self._from_server()),
        )
        for stop in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(stop, client.cancel)
        await asyncio.wait([client, server], return_when=asyncio.FIRST_COMPLETED)
        server_went = server.done()
        await self._wind_up(server)
        return int(server_went and self._server.returncode != 0)

    async def _wind_up(self, server: asyncio.Task[None]) -> None:
        calls = list(self._calls.values())
        if calls and not server.done():  # what was asked before the end still gets its answer
            await asyncio.wait(calls, timeout=_EXIT_S)
        for call in calls:
            call.cancel()
        await asyncio.gather(*calls, return_exceptions=True)
        if self._server.stdin:
            self._server.stdin.close()
        if self._open_intent:
            await self._gate.finish(self._open_intent.id)
        for force in (self._server.terminate, self._server.kill):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._server.wait(), _EXIT_S)
            if self._server.returncode is None:
                force()
        await asyncio.wait([server], timeout=_EXIT_S)

    async def _from_client(self) -> None:
        source: IO[bytes] = os.fdopen(os.dup(0), "rb")  # a read of sys.stdin would block the exit
        while line := await CONCURRENT.call(source.readline, BODY_BYTES):
            if line.strip():
                await self._take(line)

    async def _take(self, line: bytes) -> None:
        """What goes on is encoded afresh, so the server cannot read it otherwise than we did."""
        try:
            message = payloads.parse(line)
        except BrainLoopError as error:
            return _refuse(None, _PARSE_ERROR, error.message)
        if not isinstance(message, dict):
            return _refuse(None, _INVALID_REQUEST, "Send one JSON-RPC message a line, no batch.")
        params = message.get("params") if isinstance(message.get("params"), dict) else {}
        if message.get("method") == "tools/call":
            return self._begin(message, params or {})
        if message.get("method") == "notifications/cancelled":
            for request_id, call in self._calls.items():
                if request_id == (params or {}).get("requestId"):
                    call.cancel()  # which tells the server, if it has the call
                    return None
        return await self._to_server(message)

    def _begin(self, request: Object, params: Object) -> None:
        request_id = request.get("id")
        if not isinstance(request_id, str | int) or request_id in self._calls:
            _refuse(None, _INVALID_REQUEST, "A tool call needs an id of its own.")
        elif not isinstance(params.get("name"), str):
            _refuse(request_id, _INVALID_PARAMS, "A tool call needs a name.")
        else:
            task = self._calls[request_id] = asyncio.create_task(self._answer(request))
            task.add_done_callback(lambda _: self._calls.pop(request_id))

    async def _answer(self, request: Object) -> None:
        """A call that repeats one which was left held is that call, so one approval serves it."""
        name, arguments = request["params"]["name"], request["params"].get("arguments") or {}
        key = digest((name, arguments))
        unfinished = self._unfinished.get(key)
        call = Call(unfinished.pop(0) if unfinished else new_id(), name, arguments)
        try:
            reply = await self._call(request, call)
        except Held as held:
            self._unfinished.setdefault(key, []).append(call.id)
            reply = _result(f"{held} Call it again later with the same arguments.")
        except asyncio.CancelledError:
            self._unfinished.setdefault(key, []).append(call.id)
            raise
        except _InputRequired as paused:
            reply = paused.args[0]
        except Refused as refusal:
            reply = _result(str(refusal))
        except Repeated as earlier:
            reply = _result(str(earlier), failed=False)
            if isinstance(earlier.output, dict):  # a tool with an output schema must give it
                reply["result"]["structuredContent"] = earlier.output
        except BrainLoopError as error:
            self._unfinished.setdefault(key, []).append(call.id)
            reply = _result(f"Not run, since BrainLoop gave no ruling: {error}")
        _to_client(payloads.encode({"jsonrpc": "2.0", "id": request["id"], **reply}) + b"\n")

    async def _call(self, request: Object, call: Call) -> Object:
        tool = Tool(partial(self._forward, request), _read, (_InputRequired,))
        reply: Object = await self._gate.call(await self._intent_id(), call, tool)
        return reply

    async def _intent_id(self) -> str:
        """After a silence in which its intent counts as abandoned, the session gets another."""
        async with self._opening:
            intent, silent_s = self._open_intent, time.time() - self._called_at
            if intent and silent_s >= (intent.idle_s or math.inf):
                await self._gate.finish(intent.id)
                intent = self._open_intent = None
            if intent is None:
                intent = self._intent(None, self._goal)
                await self._gate.open(intent)
            self._open_intent, self._called_at = intent, time.time()
            return intent.id

    async def _forward(self, request: Object, arguments: Object) -> Object:
        waiting = self._replies[request["id"]] = asyncio.get_running_loop().create_future()
        try:
            await self._to_server(
                request | {"params": request["params"] | {"arguments": arguments}}
            )
            reply = await waiting
        except asyncio.CancelledError:  # by the client, by `timeout_s` or by the session's end
            waiting.cancel()
            self._write(_cancellation(request["id"]))  # a server that hangs may not be reading
            raise
        match reply:
            case {"result": {"resultType": "input_required"}}:
                raise _InputRequired(reply)
            case {"error": {"code": code}} if code == _URL_ELICITATION_REQUIRED:
                raise _InputRequired(reply)
        return cast(Object, reply)

    async def _from_server(self) -> None:
        while self._server.stdout and (line := await self._server.stdout.readline()):
            message = payloads.parse_or_keep(line.decode(errors="replace"))
            is_reply = isinstance(message, dict) and "method" not in message
            reply_id = message.get("id") if is_reply else None
            waiting = self._replies.pop(reply_id, None) if isinstance(reply_id, str | int) else None
            if waiting is None:
                _to_client(line)
            elif not waiting.done():  # else the client has had its answer, or wants none
                waiting.set_result(message)

    async def _to_server(self, message: Object) -> None:
        self._write(message)
        if self._server.stdin:
            with suppress(ConnectionError):  # its end is noticed where its output is read
                await self._server.stdin.drain()

    def _write(self, message: Object) -> None:
        if self._server.stdin:
            self._server.stdin.write(payloads.encode(message) + b"\n")


async def _start(command: Sequence[str]) -> asyncio.subprocess.Process:
    """The server is not told how to reach BrainLoop, or it could report on itself."""
    environment = {name: it for name, it in os.environ.items() if not name.startswith("BRAINLOOP_")}
    pipe = asyncio.subprocess.PIPE
    try:
        return await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, env=environment, limit=BODY_BYTES
        )
    except OSError as error:
        raise BrainLoopError(
            "ERR_INVALID", f"Cannot start {command[0]}: {error.strerror}."
        ) from None


def _read(reply: Object) -> tuple[Json, str | None]:
    match reply:
        case {"result": {"content": list(content)} as result}:
            parts = (it.get("text") for it in content if isinstance(it, dict))
            text = "\n".join(it for it in parts if isinstance(it, str))
            structured = result.get("structuredContent")
            output = (text or content) if structured is None else structured
            return output, text if result.get("isError") else None
        case {"error": {"message": message}}:
            return None, str(message)
    return None, "The server's answer is no tool result: it may have made the call a task."


def _result(text: str, *, failed: bool = True) -> Object:
    content = [{"type": "text", "text": text}]
    return {"result": {"content": content, "isError": failed, "resultType": "complete"}}


def _cancellation(request_id: Json) -> Object:
    params = {"requestId": request_id}
    return {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": params}


def _refuse(request_id: Json, code: int, message: str) -> None:
    reply = {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": message}}
    _to_client(payloads.encode(reply) + b"\n")


def _to_client(line: bytes) -> None:
    with suppress(BrokenPipeError):
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
