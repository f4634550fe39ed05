import random
from itertools import permutations

import pytest

from brainloop.domain.observed import story, tool_calls
from brainloop.domain.spans import Span, Spans
from tests.domain.world import World, given, refused


def observed(*batches):
    case = World().open(observed=True)
    for number, batch in enumerate(batches):
        case.send(Spans.of(batch, id=f"batch-{number}"))
    return case


def span(name, parent, kind="other", tokens=None, at=(1, 9), **fields):
    times = {"start_ns": at[0], "end_ns": at[1]}
    spend = {"input_tokens": tokens, "cost_usd": tokens and float(tokens)}
    return Span(id=name, parent=parent, kind=kind, **times | spend | fields)


@pytest.mark.parametrize(
    ("run", "tool", "state"),
    [
        ({}, {"failed": True}, "completed"),
        ({"failed": True}, {}, "failed"),
        ({}, {"hand_off": True}, "handed_off"),
    ],
)
def test_the_outcome_follows_from_the_spans_in_any_order(run, tool, state):
    for spans in permutations([span("r", None, "run", **run), span("t", "r", "tool", **tool)]):
        case = observed(*([it] for it in spans))
        assert (case.state, case.divergence()) == (state, None)


@pytest.mark.parametrize("flag", ["remote", "wraps"])
def test_without_a_root_a_span_that_lasts_the_whole_run_ends_it(flag):
    whole = span("s", "r", failed=True, **{flag: True})
    for others, state in (
        ([span("t", "s", at=(2, 3))], "failed"),
        ([span("t", "r", at=(10, 11))], "running"),
        ([span("r", None, "run")], "completed"),
    ):
        for spans in permutations([whole, *others]):
            case = observed(*([it] for it in spans))
            assert (case.state, case.loop.trace.incomplete) == (state, state != "completed")


TREES = {
    "a total above two calls": (
        [span("r", None, "run", 30), span("a", "r", "model", 10), span("b", "r", "model", 20)],
        {"r"},
    ),
    "one call on three levels, with a plain span between": (
        [
            span("a", None, "model", 5),
            span("b", "a", "model", 5),
            span("c", "b"),
            span("d", "c", "model", 5),
        ],
        {"a", "b"},
    ),
    "a total above a span that was lost": (
        [span("r", None, "run", 10), span("a", "lost", "model", 10, (2, 3))],
        {"r"},
    ),
    "a call above a span that was lost, and another beside it": (
        [
            span("r", None, "run"),
            span("a", "r", "model", 10),
            span("b", "r", "model", 11),
            span("c", "lost", "model", 10, (2, 3)),
        ],
        {"a"},
    ),
    "equal calls side by side": (
        [
            span("r", None, "run"),
            span("s", "r"),
            span("a", "r", "model", 7),
            span("b", "s", "model", 7),
        ],
        set(),
    ),
    "a call whose tool runs another agent": (
        [span("a", None, "model", 10), span("t", "a", "tool"), span("b", "t", "model", 20)],
        set(),
    ),
    "a total that is all there is": ([span("r", None, "run", 10), span("a", "r", "model")], set()),
    "a tool call that its server traced too": (
        [span("t", None, "tool"), span("c", "t"), span("s", "c", "tool", remote=True)],
        {"s"},
    ),
    "parents in a circle": ([span("a", "b"), span("b", "a"), span("c", "a", "model", 3)], set()),
}


@pytest.mark.parametrize("tree", TREES)
def test_each_call_is_counted_once_in_any_order(tree):
    spans, repeats = TREES[tree]
    cost = sum(it.cost_usd or 0 for it in spans if it.id not in repeats)
    actions = sum(it.kind == "tool" for it in spans if it.id not in repeats)
    for batches in ([spans], *([[it] for it in order] for order in permutations(spans))):
        case = observed(*batches)
        assert story(it.event for it in case.history).repeats == repeats
        assert (case.loop.cost_usd, case.loop.step_count) == (cost, actions)
        assert case.divergence() is None


def test_random_trees_with_holes_come_out_the_same_however_they_arrive():
    for seed in range(150):
        rng = random.Random(seed)
        spans = [span("0", None, "run", rng.choice([None, 3]), (1, 99))]
        for number in range(1, 14):
            kind, start = rng.choice(["model", "model", "tool", "other"]), rng.randint(1, 9)
            tokens, at = rng.choice([None, 1, 2]), (start, start + rng.randint(0, 9))
            spans.append(span(str(number), str(rng.randrange(number)), kind, tokens, at))
        spans = rng.sample(spans, 12)
        cases = (
            observed(sorted(spans, key=str)),
            observed(*(spans[n : n + 2] for n in range(0, 12, 2))),
        )
        whole, split = (story(it.event for it in case.history) for case in cases)
        assert (whole.spans, whole.repeats) == (split.spans, split.repeats), seed
        assert cases[0].loop.cost_usd == cases[1].loop.cost_usd, seed


def test_a_tool_call_is_told_with_the_results_of_those_that_began_before_it():
    calls = [span(str(n), "r", "tool", at=(n, n), output=n) for n in (3, 1, 2)]
    told = story(it.event for it in observed(*([it] for it in calls)).history)
    seen = [[it.output for it in loop.results.get("", ())] for loop, _ in tool_calls(told)]
    assert seen == [[], [1], [2, 1]]


def test_spans_and_steps_do_not_mix():
    with refused("ERR_WRONG_MODE"):
        World().open(observed=True).act("look")
    with refused("ERR_WRONG_MODE"):
        given().send(Spans.of([span("r", None, "run")], id="spans"))
