from itertools import permutations

import pytest

from brainloop.domain.spans import Span
from tests.domain.world import LARGE, World, given, policy, refused


@pytest.mark.parametrize(
    ("run", "tool", "state"),
    [
        ({}, {"failed": True}, "completed"),
        ({"failed": True}, {}, "failed"),
        ({}, {"hand_off": True}, "handed_off"),
    ],
)
def test_the_outcome_follows_from_the_spans_in_any_order(run, tool, state):
    for spans in permutations([Span(id="r", kind="run", **run), Span(id="t", kind="tool", **tool)]):
        case = World().open(observed=True)
        for span in spans:
            case.send(span)
        assert (case.state, case.divergence()) == (state, None)


def test_spans_and_steps_do_not_mix():
    with refused("ERR_WRONG_MODE"):
        World().open(observed=True).act("look")
    with refused("ERR_WRONG_MODE"):
        given().say(Span, kind="run")


def test_a_what_if_finds_the_tool_call_that_a_policy_would_have_held():
    case = World().open(observed=True)
    for amount in (5, 500):
        case.say(Span, kind="tool", name="pay", params={"amount": amount})
    found = case.divergence(policy(rules=[LARGE]))
    assert (found.version, found.recorded, found.recomputed) == (4, "ran", "held")
