"""The blocking twin of `AsyncClient`."""

from typing import Self

from brainloop.sdk.area import blocking
from brainloop.sdk.async_client import AsyncClient, address
from brainloop.sdk.evidence import Evidence
from brainloop.sdk.figures import Figures
from brainloop.sdk.incidents import Incidents
from brainloop.sdk.observing import Observing
from brainloop.sdk.operating import Operating
from brainloop.sdk.reflexes import Reflexes
from brainloop.sdk.running import Running
from brainloop.sdk.slas import Slas
from brainloop.sdk.transport import BlockingHttp, Transport


class Client(Running, Operating, Incidents, Evidence, Figures, Slas, Observing, Reflexes):
    """Safe to share between threads. Every failure is a `BrainLoopError` with a `code`."""

    core: AsyncClient

    def __init__(
        self, url: str | None = None, key: str | None = None, *, transport: Transport | None = None
    ) -> None:
        self.core = AsyncClient(transport=transport or BlockingHttp(*address(url, key)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = blocking(AsyncClient.close)
    run = blocking(AsyncClient.run)
    open_intent = blocking(AsyncClient.open_intent)
    propose = blocking(AsyncClient.propose)
    report = blocking(AsyncClient.report)
    send = blocking(AsyncClient.send)
    send_all = blocking(AsyncClient.send_all)
    approve = blocking(AsyncClient.approve)
    deny = blocking(AsyncClient.deny)
    reconcile = blocking(AsyncClient.reconcile)
    supply = blocking(AsyncClient.supply)
    pause = blocking(AsyncClient.pause)
    resume = blocking(AsyncClient.resume)
    cancel = blocking(AsyncClient.cancel)
    take_over = blocking(AsyncClient.take_over)
    verdict = blocking(AsyncClient.verdict)
    halt = blocking(AsyncClient.halt)
    halts = blocking(AsyncClient.halts)
    outage = blocking(AsyncClient.outage)
    intent = blocking(AsyncClient.intent)
    events = blocking(AsyncClient.events)
    turns = blocking(AsyncClient.turns)
    caller = blocking(AsyncClient.caller)
    apply_policy = blocking(AsyncClient.apply_policy)
    approve_policy = blocking(AsyncClient.approve_policy)
    roll_back_policy = blocking(AsyncClient.roll_back_policy)
    policies = blocking(AsyncClient.policies)
    create_key = blocking(AsyncClient.create_key)
    revoke_keys = blocking(AsyncClient.revoke_keys)
    keys = blocking(AsyncClient.keys)
    rebuild = blocking(AsyncClient.rebuild)
