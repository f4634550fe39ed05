"""A runner that kills itself at the n-th point around a trip, a thought, an effect or the log."""

import os
import signal
from itertools import count

import brainloop
from brainloop import ActionContext, ActionFailed, Harness
from brainloop.harness import log

POLICY = """
name: mortal
actions:
  look: {effect: read, fallback_plan: {retry_times: 0}}
  pay: {effect: write, fallback_plan: {retry_times: 1}, undo: {action: take_back}}
  take_back: {effect: write, fallback_plan: {retry_times: 0}}
"""


def run(client, intent_id, ledger, point=lambda: None):
    """Looks, pays on a second attempt, then gives up, which takes the payment back."""
    harness = Harness()

    def effect(name):
        point()
        with ledger.open("a") as file:
            print(intent_id, name, file=file)
        point()

    @harness.action
    def look():
        point()

    @harness.action
    def pay(context: ActionContext):
        if context.attempt == 1 and intent_id.startswith("retried"):
            raise ActionFailed("Busy.")
        effect("pay")

    @harness.action
    def take_back():
        effect("take_back")

    def brain(briefing):
        point()
        for action in ("look", "pay"):
            if not briefing.results[action]:
                return briefing.act(action, reason="It is next.")
        return briefing.give_up(reason="It was a mistake.")

    return client.run("Pay", id=intent_id, agent="a", brain=brain, harness=harness, lease_s=0.3)


def die(where, intent_id, ledger, at):
    points = count()

    def point():
        if next(points) == at:
            os.kill(os.getpid(), signal.SIGKILL)

    client = brainloop.Client(*where) if isinstance(where, tuple) else brainloop.open(where)
    transport, append = client.core.connection.transport, log.ReportLog.append
    send = transport.send

    async def sending(operation, *request):
        if operation.name != "commands":
            return await send(operation, *request)
        point()
        answer = await send(operation, *request)
        point()
        return answer

    transport.send = sending
    log._ABANDONED_NS = float("inf")  # shipping what others left would shift the points
    log.ReportLog.append = lambda *given: (point(), append(*given))
    run(client, intent_id, ledger, point)
