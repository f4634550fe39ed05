"""The blocking twin of `AsyncClient`."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from brainloop.harness.pace import finish
from brainloop.sdk.async_client import AsyncClient, address
from brainloop.sdk.transport import BlockingHttp, Transport

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def twin(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return finish(method(self.core, *args, **kwargs))

    return twin


class Client:
    """Safe to share between threads. Every failure is a `BrainLoopError` with a `code`."""

    def __init__(
        self, url: str | None = None, key: str | None = None, *, transport: Transport | None = None
    ) -> None:
        self.core = AsyncClient(transport=transport or BlockingHttp(*address(url, key)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    run = _blocking(AsyncClient.run)
    open_intent = _blocking(AsyncClient.open_intent)
    propose = _blocking(AsyncClient.propose)
    report = _blocking(AsyncClient.report)
    send = _blocking(AsyncClient.send)
    send_all = _blocking(AsyncClient.send_all)
    approve = _blocking(AsyncClient.approve)
    deny = _blocking(AsyncClient.deny)
    reconcile = _blocking(AsyncClient.reconcile)
    supply = _blocking(AsyncClient.supply)
    pause = _blocking(AsyncClient.pause)
    resume = _blocking(AsyncClient.resume)
    cancel = _blocking(AsyncClient.cancel)
    take_over = _blocking(AsyncClient.take_over)
    verdict = _blocking(AsyncClient.verdict)
    halt = _blocking(AsyncClient.halt)
    halts = _blocking(AsyncClient.halts)
    outage = _blocking(AsyncClient.outage)
    intent = _blocking(AsyncClient.intent)
    events = _blocking(AsyncClient.events)
    intents = _blocking(AsyncClient.intents)
    turns = _blocking(AsyncClient.turns)
    kpis = _blocking(AsyncClient.kpis)
    kpi_frame = _blocking(AsyncClient.kpi_frame)
    intent_frame = _blocking(AsyncClient.intent_frame)
    kpi_definitions = _blocking(AsyncClient.kpi_definitions)
    replay = _blocking(AsyncClient.replay)
    caller = _blocking(AsyncClient.caller)
    apply_policy = _blocking(AsyncClient.apply_policy)
    approve_policy = _blocking(AsyncClient.approve_policy)
    roll_back_policy = _blocking(AsyncClient.roll_back_policy)
    policies = _blocking(AsyncClient.policies)
    create_key = _blocking(AsyncClient.create_key)
    revoke_keys = _blocking(AsyncClient.revoke_keys)
    keys = _blocking(AsyncClient.keys)
    rebuild = _blocking(AsyncClient.rebuild)
