"""An ambiguous contract: the customer moves house, and the label goes to the address on file."""

from functools import partial

from brainloop import Briefing, Harness, StepDecision
from brainloop.demo.premises import Premises
from brainloop.domain.views import IntentView

ON_FILE = {"W2209": "3 Mill Lane, Leeds", "W2210": "12 Harbour Street, Whitby"}
CONFIRMED = {"W2209": "3 Mill Lane, Leeds", "W2210": "48 Orchard Road, York"}


def brain(order: str, briefing: Briefing) -> StepDecision:
    found = briefing.results["look_up_order"]
    if not found:
        return briefing.act("look_up_order", {"order": order}, reason="Find the order first.")
    if not briefing.inputs:
        return briefing.ask_input("Where should the parcel go?")
    if not briefing.results["print_label"]:
        source = briefing.inputs[-1] if briefing.rejection else found[-1]  # the slip
        params = {"order": order, "address": source["address"]}
        return briefing.act("print_label", params, reason="The customer has answered.")
    return briefing.finish(reason="The parcel is on its way.")


def run(premises: Premises) -> list[IntentView]:
    client, labels, harness = premises.client, premises.room("labels"), Harness()

    @harness.action
    def look_up_order(order: str) -> dict[str, str]:
        return {"order": order, "address": ON_FILE[order]}

    @harness.action
    def print_label(order: str, address: str) -> dict[str, str]:
        (labels / f"{order}.txt").write_text(address)
        return {"label": f"{order}.txt"}

    def ship(number: int, order: str) -> IntentView:
        work = partial(
            client.run,
            f"Ship order {order}",
            id=f"demo-shipping-{number}",
            agent="shipping",
            tags={"task": "ship an order"},
            brain=partial(brain, order),
            harness=harness,
        )
        intent = work()
        if intent.state == "needs_input":
            client.supply(intent.id, {"address": CONFIRMED[order]})
            intent = work()
        astray = any(it.read_text() != CONFIRMED[order] for it in labels.glob(f"{order}.txt"))
        return premises.audit(intent, "The parcel never arrived." if astray else None)

    premises.govern("shipping")
    return [ship(1, "W2209"), ship(2, "W2210")]
