"""SLA reports and alerts."""

import os

from brainloop.domain.alerts import (
    AlertsQuery,
    AlertView,
    Format,
    Ping,
    WebhookName,
    WebhookRequest,
    WebhookView,
)
from brainloop.domain.requests import Nothing
from brainloop.domain.sla_views import ReportRequest, SlaName, SlaReport, SlaText, StoredSla
from brainloop.domain.values import Object
from brainloop.sdk.area import Area, AsyncArea, blocking
from brainloop.sdk.files import read_policy
from brainloop.sdk.operations import ADMINS, PEOPLE, Operation

File = str | os.PathLike[str]

# fmt: off
SLAS = Operation("slas", "GET", "/v1/slas", Nothing, list[StoredSla], PEOPLE)
APPLY_SLA = Operation("apply_sla", "POST", "/v1/slas", SlaText, StoredSla, ADMINS)
REMOVE_SLA = Operation("remove_sla", "POST", "/v1/slas/removals", SlaName, list[StoredSla], ADMINS)
SLA_BUDGETS = Operation("sla_budgets", "POST", "/v1/slas/budgets", ReportRequest, SlaReport, PEOPLE)
SLA_REPORT = Operation("sla_report", "POST", "/v1/slas/reports", ReportRequest, SlaReport, PEOPLE)
ALERTS = Operation("alerts", "GET", "/v1/alerts", AlertsQuery, list[AlertView], PEOPLE)
WEBHOOKS = Operation("webhooks", "GET", "/v1/webhooks", Nothing, list[WebhookView], PEOPLE)
ADD_WEBHOOK = Operation("add_webhook", "POST", "/v1/webhooks", WebhookRequest, WebhookView, ADMINS)
REMOVE_WEBHOOK = Operation("remove_webhook", "POST", "/v1/webhooks/removals", WebhookName,
                           list[WebhookView], ADMINS)
PING_WEBHOOK = Operation("ping_webhook", "POST", "/v1/webhooks/pings", WebhookName, Ping, ADMINS)
# fmt: on


class AsyncSlas(AsyncArea):
    async def slas(self) -> list[StoredSla]:
        return await self.connection.call(SLAS)

    async def apply_sla(self, file: File | SlaText) -> StoredSla:
        return await self.connection.call(APPLY_SLA, _read(file))

    async def remove_sla(self, name: str) -> list[StoredSla]:
        return await self.connection.call(REMOVE_SLA, {"name": name})

    async def sla_budgets(
        self,
        name: str | None = None,
        *,
        file: File | None = None,
        text: str | None = None,
        month: str | None = None,
    ) -> SlaReport:
        """The report as of now, for this month unless told. It signs and records nothing."""
        return await self.connection.call(SLA_BUDGETS, _which(name, file, text) | {"month": month})

    async def sla_report(
        self,
        name: str | None = None,
        *,
        file: File | None = None,
        text: str | None = None,
        month: str | None = None,
        checkpoint: str | None = None,
    ) -> SlaReport:
        """Of a stored SLA, a file or a file's text. `checkpoint` computes an earlier one again."""
        request = _which(name, file, text) | {"month": month, "checkpoint": checkpoint}
        return await self.connection.call(SLA_REPORT, request)

    async def alerts(self, limit: int = 100) -> list[AlertView]:
        return await self.connection.call(ALERTS, {"limit": limit})

    async def webhooks(self) -> list[WebhookView]:
        return await self.connection.call(WEBHOOKS)

    async def add_webhook(self, name: str, url: str, format: Format = "standard") -> WebhookView:
        return await self.connection.call(ADD_WEBHOOK, {"name": name, "url": url, "format": format})

    async def remove_webhook(self, name: str) -> list[WebhookView]:
        return await self.connection.call(REMOVE_WEBHOOK, {"name": name})

    async def ping_webhook(self, name: str) -> Ping:
        return await self.connection.call(PING_WEBHOOK, {"name": name})


class Slas(Area):
    slas = blocking(AsyncSlas.slas)
    apply_sla = blocking(AsyncSlas.apply_sla)
    remove_sla = blocking(AsyncSlas.remove_sla)
    sla_budgets = blocking(AsyncSlas.sla_budgets)
    sla_report = blocking(AsyncSlas.sla_report)
    alerts = blocking(AsyncSlas.alerts)
    webhooks = blocking(AsyncSlas.webhooks)
    add_webhook = blocking(AsyncSlas.add_webhook)
    remove_webhook = blocking(AsyncSlas.remove_webhook)
    ping_webhook = blocking(AsyncSlas.ping_webhook)


def _read(file: File | SlaText) -> SlaText:
    if isinstance(file, SlaText):
        return file
    read = read_policy(file)
    return SlaText(text=read.text, file=read.file)


def _which(name: str | None, file: File | None, text: str | None) -> Object:
    given = file if text is None else SlaText(text=text)
    return {"name": name, "sla": given and _read(given)}
