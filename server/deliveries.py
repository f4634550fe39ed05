"""Webhooks, and the delivery of alerts to them: in order, recorded and retried."""

import secrets
from typing import Literal, cast

import msgspec

from brainloop.domain.alerts import (
    ALERTS,
    DELIVERY,
    AlertChanged,
    AlertView,
    Delivery,
    Ping,
    WebhookChanged,
    WebhookName,
    WebhookRequest,
    WebhookView,
)
from brainloop.domain.envelope import Recorded
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import WEBHOOKS
from brainloop.domain.loop import Stamp
from brainloop.domain.requests import Nothing
from brainloop.domain.values import SECOND, from_ns
from brainloop.domain.views import Caller
from brainloop.server.backend import Backend, every
from brainloop.server.webhooks import Message, Webhook, new_webhook, send
from brainloop.store.draft import Draft

_PAUSES_S = (5, 30, 120, 300, 600)  # the last is repeated
_PATIENCE_NS = 24 * 3600 * SECOND
_REFUSED = ("400", "413", "415", "422")  # of this message, which must not hold up the next for long
_REFUSALS = 3


class Deliveries(Backend):
    def webhooks(self, caller: Caller, _: Nothing) -> list[WebhookView]:
        """Where alerts go."""
        return self.committer.read(lambda draft: _views(draft, caller.project))

    def add_webhook(self, caller: Caller, request: WebhookRequest) -> WebhookView:
        """Sends alerts to a URL from now on. The answer holds the secret that signs them."""
        new, project = new_webhook(request), caller.project

        def job(draft: Draft) -> WebhookView:
            known = _stored(draft, project)
            if not (webhook := known.get(new.name)):
                if len(known) >= WEBHOOKS:
                    raise BrainLoopError(
                        "ERR_TOO_LARGE", f"A project has {WEBHOOKS} webhooks at most."
                    )
                self._keep_webhooks(draft, caller, "add", webhook := new, known | {new.name: new})
            elif (webhook.url, webhook.format) != (new.url, new.format):
                message = f"There is another webhook named {new.name!r}. Remove it first."
                raise BrainLoopError("ERR_ID_REUSED", message)
            return msgspec.structs.replace(_view(draft, project, webhook), secret=webhook.secret)

        return self.committer.write(job)

    def remove_webhook(self, caller: Caller, request: WebhookName) -> list[WebhookView]:
        """Stops sending to it, and forgets its URL and secret."""

        def job(draft: Draft) -> list[WebhookView]:
            known = _stored(draft, caller.project)
            self._keep_webhooks(
                draft, caller, "remove", known.pop(_named(known, request).name), known
            )
            return _views(draft, caller.project)

        return self.committer.write(job)

    def ping_webhook(self, caller: Caller, request: WebhookName) -> Ping:
        """Sends it one signed message that is no alert."""
        webhook = _named(self.committer.read(lambda it: _stored(it, caller.project)), request)
        text, now_ns = f"Alerts of the project {caller.project} will arrive here.", self.clock()
        data = {"project": caller.project, "message": text}
        return send(
            webhook, Message(f"msg_{secrets.token_hex(16)}", "ping", now_ns, text, data), now_ns
        )

    @every(2)
    def deliver_alerts(self) -> None:
        for project, webhook in self.committer.read(
            lambda draft: [
                (it, to) for it in draft.store.projects() for to in _stored(draft, it).values()
            ]
        ):
            while self._deliver_next(project, webhook):
                pass

    def _deliver_next(self, project: str, webhook: Webhook) -> bool:
        """Whether the webhook is done with one more alert."""
        if not (due := self.committer.read(lambda it: _due(it, project, webhook, self.clock()))):
            return False
        alert, attempt, version = due
        ping = send(webhook, _message(alert), self.clock())
        too_old = self.clock() - alert.head.at_ns > _PATIENCE_NS
        hopeless = too_old or (ping.status in _REFUSED and attempt >= _REFUSALS)
        delivery = Delivery(
            alert=alert.head.version,
            attempt=attempt,
            outcome="delivered" if ping.delivered else "abandoned" if hopeless else "retrying",
            status=ping.status,
        )

        def record(draft: Draft) -> None:
            stream = draft.stream(project, DELIVERY + webhook.name)
            if stream.version == version:  # else it was removed meanwhile
                draft.append(stream, delivery, Stamp(self.clock(), "(server)"))

        self.committer.write(record)
        return delivery.outcome != "retrying"

    def _keep_webhooks(
        self,
        draft: Draft,
        caller: Caller,
        do: Literal["add", "remove"],
        webhook: Webhook,
        every_webhook: dict[str, Webhook],
    ) -> None:
        project, name = caller.project, webhook.name
        through = draft.stream(project, ALERTS).version
        event = WebhookChanged(do=do, name=name, host=webhook.host, through=through)
        draft.append(
            draft.stream(project, DELIVERY + name), event, Stamp(self.clock(), caller.name)
        )
        text = msgspec.json.encode(every_webhook).decode()
        draft.store.recorder.set_mark(f"webhooks/{project}", text)


def alert_view(recorded: Recorded) -> AlertView:
    alert = cast(AlertChanged, recorded.event)
    return AlertView(
        id=alert.episode,
        **msgspec.structs.asdict(alert.trouble),
        started_at=from_ns(alert.started_ns),
        ended_at=from_ns(recorded.head.at_ns) if alert.do == "clear" else None,
    )


def _due(
    draft: Draft, project: str, webhook: Webhook, now_ns: int
) -> tuple[Recorded, int, int] | None:
    """The alert to send now, this attempt's number, and the version of the webhook's stream."""
    stream = draft.stream(project, DELIVERY + webhook.name)
    last = stream.state
    if last is None or _stored(draft, project).get(webhook.name) != webhook:
        return None
    failed = last.attempt if isinstance(last, Delivery) and last.outcome == "retrying" else 0
    if failed and now_ns < stream.at_ns + _PAUSES_S[:failed][-1] * SECOND:
        return None
    owed = draft.history(draft.stream(project, ALERTS), last.through, 1)
    return (owed[0], failed + 1, stream.version) if owed else None


def _message(recorded: Recorded) -> Message:
    it, project = alert_view(recorded), recorded.head.project
    about = f"{it.kind.replace('_', ' ').capitalize()} ({project}, {it.about})"
    return Message(
        id=f"msg_{recorded.hash[:32]}",
        type="alert.cleared" if it.ended_at else "alert.raised",
        at_ns=recorded.head.at_ns,
        text=f"Over: {about}" if it.ended_at else f"{about}: {it.message}",
        data={"project": project} | msgspec.structs.asdict(it),
    )


def _stored(draft: Draft, project: str) -> dict[str, Webhook]:
    """Beside the log and not in it, so that no bundle, topic or projection holds a secret."""
    text = draft.store.recorder.mark(f"webhooks/{project}")
    return msgspec.json.decode(text or "{}", type=dict[str, Webhook])


def _named(known: dict[str, Webhook], request: WebhookName) -> Webhook:
    if request.name not in known:
        raise BrainLoopError("ERR_NOT_FOUND", f"There is no webhook named {request.name!r}.")
    return known[request.name]


def _views(draft: Draft, project: str) -> list[WebhookView]:
    return [_view(draft, project, it) for it in _stored(draft, project).values()]


def _view(draft: Draft, project: str, webhook: Webhook) -> WebhookView:
    last = draft.stream(project, DELIVERY + webhook.name).state
    return WebhookView(
        name=webhook.name,
        host=webhook.host,
        format=webhook.format,
        waiting=draft.stream(project, ALERTS).version - last.through,
        last_status=last.status if isinstance(last, Delivery) else None,
    )
