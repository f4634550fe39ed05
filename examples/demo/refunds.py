"""A refund desk. The Brain makes a model's mistakes on cue, and the shop has its bad days."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from brainloop.domain.commands import StepDecision, Verdict
from brainloop.domain.views import IntentView
from brainloop.harness.functions import ActionContext, ActionFailed, Harness
from brainloop.sdk.briefing import Briefing
from brainloop.sdk.client import Client

AGENT = "demo-refunds"
TWISTS = {
    **dict.fromkeys((3, 17, 29, 44), "slow shop"),
    **dict.fromkeys((6, 21, 38), "too generous"),
    **dict.fromkeys((9, 33), "done too soon"),
    **dict.fromkeys((12, 26, 41), "wrong order"),
    **dict.fromkeys((14, 35, 47), "large"),
    23: "bank pays short",
    31: "refunded before",
}
COMPLAINTS = ("it arrived broken", "it never came", "it is the wrong size", "it was sent twice")


@dataclass(frozen=True)
class Ticket:
    number: int

    @property
    def twist(self) -> str | None:
        return TWISTS.get(self.number)

    @property
    def order(self) -> str:
        return f"W{9001 if self.twist == 'refunded before' else 9000 + self.number}"


harness = Harness()


@harness.action
def look_up_order(context: ActionContext, order: str) -> dict[str, object]:
    dice, twist = random.Random(order), TWISTS.get(int(order[1:]) - 9000)
    time.sleep(dice.uniform(0.005, 0.03))
    if twist == "slow shop" and context.attempt == 1:
        raise ActionFailed("The shop is busy.", code="ERR_SHOP_BUSY")
    total = dice.uniform(150, 400) if twist == "large" else dice.uniform(12, 80)
    return {"order": order, "total": round(total, 2)}


@harness.action
def refund(context: ActionContext, order: str, amount: float) -> dict[str, object]:
    time.sleep(random.Random(order).uniform(0.02, 0.06))
    fee = 2.5 if TWISTS.get(int(order[1:]) - 9000) == "bank pays short" else 0
    return {"order": order, "refunded": round(amount - fee, 2), "reference": context.action_id}


def brain(ticket: Ticket, briefing: Briefing) -> StepDecision:
    time.sleep(random.Random(ticket.number + briefing.intent.version).uniform(0.02, 0.12))
    rejection, found = briefing.rejection, briefing.results["look_up_order"]
    if not found:
        order = ticket.order.replace("W9", "W8") if ticket.twist == "wrong order" else ticket.order
        return briefing.act("look_up_order", {"order": order}, reason="Find the order first.")
    if briefing.results["refund"] or (ticket.twist == "done too soon" and not rejection):
        return briefing.finish(reason="The customer has the money back.")
    if rejection and rejection.code in ("ERR_QUOTA_EXCEEDED", "ERR_DENIED"):
        return briefing.give_up(reason="A person should explain this.", hand_off=True)
    extra = 15 if ticket.twist == "too generous" and not rejection else 0
    params = {"order": found[-1]["order"], "amount": round(found[-1]["total"] + extra, 2)}
    reason = "Add something for the trouble." if extra else "The complaint holds."
    return briefing.act("refund", params, reason=reason, next_stage="refund")


def work(agent: Client, supervisor: Client, ticket: Ticket) -> IntentView:
    goal = f"Refund order {ticket.order}: {COMPLAINTS[ticket.number % 4]}"
    run = partial(agent.run, goal, id=f"demo-{ticket.number:03}", agent=AGENT, harness=harness)
    intent = run(brain=partial(brain, ticket))
    if intent.waiting and ticket.number not in (23, 47):  # those two are left for you
        time.sleep(0.3)
        if ticket.number == 35:
            supervisor.deny(intent.id, intent.waiting[0].step, reason="The photo shows no damage.")
        else:
            supervisor.approve(intent.id, intent.waiting[0].step, reason="Photo checked.")
        intent = run(brain=partial(brain, ticket))
    if intent.state in ("completed", "handed_off") and ticket.number % 5:
        audit(supervisor, ticket, intent)
    return intent


def audit(supervisor: Client, ticket: Ticket, intent: IntentView) -> None:
    """Compares what the bank paid with what the ticket asked for."""
    strays = [it["order"] for it in intent.results.get("refund", []) if it["order"] != ticket.order]
    reason = f"The bank refunded {strays[0]}, not {ticket.order}." if strays else ""
    verdict = Verdict(
        id="audit", verdict="wrong" if strays else "right", source="check", reason=reason
    )
    supervisor.send(intent.id, verdict)


def run_all(agent: Client, supervisor: Client) -> list[IntentView]:
    """Running it again resumes what is open, and repeats nothing."""
    agent.apply_policy(Path(__file__).with_name("refunds.policy.yaml"))
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(partial(work, agent, supervisor), map(Ticket, range(1, 49))))
