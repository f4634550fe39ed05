"""A single point of failure: the SMS gateway is down, and there is no other way to page."""

import socket
from functools import partial

from brainloop import ActionFailed, Briefing, Harness, StepDecision
from brainloop.demo.premises import Premises
from brainloop.domain.views import IntentView


def brain(briefing: Briefing) -> StepDecision:
    if briefing.results["send_sms"] or briefing.results["send_email"]:
        return briefing.finish(reason="The engineer has been told.")
    if briefing.intent.steps:
        return briefing.give_up(reason="There is no way to reach the engineer.")
    return briefing.act("send_sms", {"text": briefing.goal}, reason="It is urgent.")


def page(premises: Premises, number: int, goal: str, *, gateway_up: bool) -> IntentView:
    client, harness, gateway = premises.client, Harness(), socket.socket()

    @harness.action
    def send_sms(text: str) -> dict[str, bool]:
        try:
            line = socket.create_connection(gateway.getsockname(), timeout=1)
        except OSError:
            raise ActionFailed(
                "The SMS gateway does not answer.", code="ERR_GATEWAY_DOWN"
            ) from None
        with line:
            line.sendall(text.encode())
        return {"sent": True}

    @harness.action
    def send_email(text: str) -> dict[str, bool]:
        (premises.room("mail") / f"page-{number}.txt").write_text(text)
        return {"sent": True}

    work = partial(
        client.run,
        goal,
        id=f"demo-paging-{number}",
        agent="paging",
        tags={"task": "page the engineer"},
        critical=True,
        brain=brain,
        harness=harness,
    )
    with gateway:
        gateway.bind(("127.0.0.1", 0))
        if gateway_up:
            gateway.listen()
        intent = work()
        if intent.waiting:
            client.deny(intent.id, intent.waiting[0].step, reason="Too late to try again.")
            intent = work()
    told = intent.results.get("send_sms") or intent.results.get("send_email")
    return premises.audit(intent, None if told else "The stock thawed, and nobody was told.")


def run(premises: Premises) -> list[IntentView]:
    premises.govern("paging")
    return [
        page(premises, 1, "Page the engineer: the door of freezer 1 is open", gateway_up=True),
        page(premises, 2, "Page the engineer: freezer 2 is warming up", gateway_up=False),
    ]
