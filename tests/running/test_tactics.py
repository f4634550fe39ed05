import asyncio
import threading

import pytest

import brainloop
from tests.test_run import Desk


def run(client, answer, timeout_ms=600_000):
    """What the action was told, and how its request was settled."""
    picked = []

    def look_up(context):
        picked.append(context.ask("Which?", ["a", "b"], default="b", timeout_ms=timeout_ms))

    desk = Desk(look_up=look_up)
    return picked, desk.run(client, brain=lambda it: (answer if it.tactic else desk.brain)(it))


def codes(client):
    assert client.replay().diverged == 0
    return [it["facts"].get("code") for it in client.events("i1") if it["type"] == "tactic.settled"]


def test_the_brain_picks_and_its_cost_counts(client):
    picked, intent = run(client, lambda it: it.choose(it.tactic.options[0], cost_usd=0.25))
    assert (picked, codes(client), intent.cost_usd) == (["a"], [None], 0.25)


def test_an_async_brain_picks_for_an_async_runner(client, folder):
    async def main():
        async with brainloop.open_async(folder) as agent:
            picked, running = run(agent, lambda it: asyncio.sleep(0, it.choose("a")))
            return picked, (await running).state

    assert asyncio.run(main()) == (["a"], "completed")


def test_an_unlisted_option_goes_back_to_the_brain(client):
    picked, _ = run(client, lambda it: it.choose("a" if it.rejection else "z"))
    assert (picked, codes(client)) == (["a"], ["ERR_OPTION_UNLISTED", None])


@pytest.mark.parametrize(
    "answer", [lambda it: it.finish(reason="?"), lambda _: 1 / 0, lambda it: it.choose("z")]
)
def test_a_brain_that_does_not_pick_leaves_the_default(client, answer):
    picked, intent = run(client, answer)
    assert (picked, intent.state, codes(client)[-1]) == (
        ["b"],
        "completed",
        "ERR_TACTIC_UNANSWERED",
    )


def test_a_brain_that_hangs_does_not_hold_up_the_action(client):
    over = threading.Event()
    picked, intent = run(client, lambda _: over.wait(), timeout_ms=50)
    over.set()
    assert (picked, intent.state, codes(client)) == (["b"], "completed", ["ERR_TACTIC_TIMEOUT"])
