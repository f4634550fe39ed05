"""BrainLoop inside the caller's own process."""

import getpass
import os
import time
from typing import Any, TypedDict, Unpack, cast

import msgspec

from brainloop.domain.views import Caller
from brainloop.harness.pace import BLOCKING, CONCURRENT, Pace
from brainloop.ingest.dispatch import Clock
from brainloop.sdk.async_client import AsyncClient
from brainloop.sdk.client import Client
from brainloop.sdk.operations import COMMANDS, Operation
from brainloop.sdk.running import CHANGE
from brainloop.server.keys import check_project_name
from brainloop.server.service import Service, request_from
from brainloop.store.settings import Settings, settings_from


class Services(TypedDict, total=False):
    """Each is `BRAINLOOP_…` of the same name, unless given."""

    store: str | None
    kafka: str | None
    clickhouse: str | None
    topic: str | None
    keyring: str | None
    archive: str | None


class LocalTransport:
    def __init__(self, service: Service, caller: Caller, pace: Pace) -> None:
        self.service, self.pace, self._caller = service, pace, caller
        self.log_path = service.settings.folder / "harness" / f"{caller.project}.ring"

    async def send(self, operation: Operation[Any], request: bytes, path: dict[str, str]) -> bytes:
        decoded = request_from(operation, request)
        if operation is COMMANDS:  # on this thread: on another, a commit would wait for the GIL
            return self.service.perform(operation, self._caller, decoded)
        if operation is CHANGE:
            return msgspec.json.encode(
                await self.service.change(self._caller, decoded, self.pace, **path)
            )
        return cast(
            bytes,
            await self.pace.call(self.service.perform, operation, self._caller, decoded, **path),
        )

    async def close(self) -> None:
        await self.pace.call(self.service.close)


def local_caller(project: str | None, actor: str | None) -> Caller:
    project = project or os.environ.get("BRAINLOOP_PROJECT") or "default"
    check_project_name(project)
    return Caller(actor or os.environ.get("BRAINLOOP_ACTOR") or _user(), "admin", project, True)


def open(
    data: str | os.PathLike[str] | None = None,
    *,
    project: str | None = None,
    actor: str | None = None,
    clock: Clock = time.time_ns,
    **services: Unpack[Services],
) -> Client:
    """A client on a data folder, beside any server or other process that uses it.

    It needs no key: whoever can open the folder has all of it. What agents do is recorded under
    the agent's name, and what people do under `actor`, by default the system user.
    """
    return client_on(settings_from(data, **services), local_caller(project, actor), clock)


def client_on(settings: Settings, caller: Caller, clock: Clock = time.time_ns) -> Client:
    return Client(transport=LocalTransport(Service(settings, clock), caller, BLOCKING))


def open_async(
    data: str | os.PathLike[str] | None = None,
    *,
    project: str | None = None,
    actor: str | None = None,
    clock: Clock = time.time_ns,
    **services: Unpack[Services],
) -> AsyncClient:
    """The async twin of `open`. Its tasks share commits, which run on the event loop."""
    caller, service = local_caller(project, actor), Service(settings_from(data, **services), clock)
    return AsyncClient(transport=LocalTransport(service, caller, CONCURRENT))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid-{os.getuid()}"
