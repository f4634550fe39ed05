"""What is wrong, if anything. Each part is looked at even when another is down."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

from msgspec import Struct

from brainloop.domain.errors import BrainLoopError
from brainloop.harness.host import offers
from brainloop.sdk.client import Client
from brainloop.store.erasure import missing_keys
from brainloop.store.opening import open_recorder, open_store
from brainloop.store.settings import Settings

_FULL = 0.85


class Check(Struct):
    name: str
    ok: bool | None  # None: not there, which is no fault
    detail: str


def examine(client: Callable[[], Client], settings: Settings | None) -> list[Check]:
    """Without settings, the backend is a server somewhere else."""
    checks = _attempt("store" if settings else "server", lambda: _pipeline(client(), settings))
    if settings and settings.folder.is_dir():
        checks += _attempt("topic", lambda: _topic(settings)) if settings.kafka else []
        checks += _attempt("keyring", lambda: _keyring(settings)) if checks[0].ok else []
        checks += _attempt("disk", lambda: _disk(settings))
    return checks + [Check(it.name, it.available or None, it.detail) for it in offers()]


def _attempt(name: str, look: Callable[[], Iterator[Check]]) -> list[Check]:
    try:
        return list(look())
    except BrainLoopError as error:
        return [Check(name, False, error.message)]


def _pipeline(client: Client, settings: Settings | None) -> Iterator[Check]:
    if settings and not settings.clickhouse and not settings.kafka:
        with suppress(BrainLoopError):  # with no server up, it is behind until someone asks
            client.intents(limit=1)
    for component in client.pipeline():
        detail = f"{component.kind}. {component.detail}"
        if component.lag_events and not component.ok:
            detail += f" Is a {component.name} running? `brainloop up` has one."
        yield Check(component.name, component.ok, detail)


def _topic(settings: Settings) -> Iterator[Check]:
    from brainloop.store.kafka import find_topic
    from brainloop.store.relay import checked_cursor

    try:
        topic = find_topic(settings, check=True)
    except BrainLoopError as error:
        if error.code != "ERR_NOT_FOUND":
            raise
        yield Check("topic", None, f"{error.message} The relay makes it when it starts.")
        return
    with closing(open_recorder(settings)) as recorder:
        checked_cursor(settings, topic, recorder)
    sizes = f"partitions: {topic.partitions}, replicas: {topic.replicas}, brokers: {topic.brokers}"
    yield Check("topic", topic.replicas >= min(3, topic.brokers), f"{topic.name} ({sizes}).")


def _keyring(settings: Settings) -> Iterator[Check]:
    with open_store(settings) as store:
        missing = missing_keys(store)
    yield Check("keyring", not missing, missing or "No subject's key is missing.")


def _disk(settings: Settings) -> Iterator[Check]:
    _, used, free = shutil.disk_usage(settings.folder)
    share = used / (used + free)
    yield Check("disk", share < _FULL, f"{share:.0%} full, {free / 1e9:,.1f} GB free.")
