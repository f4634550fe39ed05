"""BrainLoop inside the caller's own process."""

import getpass
import os
import time
from pathlib import Path
from typing import Any

from brainloop.domain.views import Caller
from brainloop.ingest.dispatch import Clock
from brainloop.sdk.client import Client
from brainloop.sdk.operations import Operation
from brainloop.server.keys import check_project_name
from brainloop.server.service import Service


class LocalTransport:
    def __init__(self, service: Service, caller: Caller) -> None:
        self.service, self._caller = service, caller

    def send(self, operation: Operation[Any], request: bytes, path: dict[str, str]) -> bytes:
        decoded = self.service.request_from(operation, request)
        return self.service.perform(operation, self._caller, decoded, **path)

    def close(self) -> None:
        self.service.close()


def data_folder(data: str | os.PathLike[str] | None) -> Path:
    return Path(data or os.environ.get("BRAINLOOP_DATA") or ".brainloop").expanduser()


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
) -> Client:
    """A client on a data folder, beside any server or other process that uses it.

    It needs no key: whoever can open the folder has all of it. What agents do is recorded under
    the agent's name, and what people do under `actor`, by default the system user.
    """
    caller = local_caller(project, actor)
    return Client(transport=LocalTransport(Service(data_folder(data), clock), caller))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid-{os.getuid()}"
