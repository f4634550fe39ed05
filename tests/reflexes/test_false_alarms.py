from random import Random

import pytest

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.false_alarms import common_condition
from brainloop.domain.loop import Stamp
from brainloop.domain.policy import Reflex
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.project import PolicyProposed, Version
from brainloop.domain.reflex_tuning import with_exception
from brainloop.domain.reflexes import fires

WHEN = "sample.level > 7"


def firings(seed=0, count=200):
    dice = Random(seed)
    return [
        {
            "level": dice.uniform(7, 12),
            "humidity": dice.uniform(40, 98),
            "air": {"°C": dice.uniform(-20, 30)},
            "shift": dice.choice(["day", 'the "night"']),
            "door": dice.random() < 0.3,
        }
        for _ in range(count)
    ]


def tuned(samples, is_false):
    exception = common_condition(WHEN, samples, [is_false(it) for it in samples])
    return exception and Reflex(when=WHEN, unless=(exception,), action="stop")


@pytest.mark.parametrize(
    "is_false",
    [
        lambda it: it["humidity"] > 85,
        lambda it: it["air"]["°C"] < -5,
        lambda it: it["shift"] == 'the "night"',
        lambda it: it["door"],
        lambda it: it["humidity"] > 70 and it["level"] < 9.5,
    ],
)
@pytest.mark.parametrize("seed", range(3))
def test_the_condition_is_found_and_costs_no_right_firing(is_false, seed):
    samples = firings(seed)
    rule = tuned(samples, is_false)
    assert all(fires(rule, it) for it in samples if not is_false(it))
    unseen = [it for it in firings(seed + 100, 500) if is_false(it)]
    assert sum(fires(rule, it) for it in unseen) < 0.3 * len(unseen)


def test_an_exception_stops_where_the_evidence_does():
    rule = tuned(firings(), lambda it: it["humidity"] > 85)
    assert rule.unless[0].startswith("sample.humidity >= 85 && sample.level <= 1")
    assert not fires(rule, {"level": 9, "humidity": 90})
    assert fires(rule, {"level": 40, "humidity": 90})


@pytest.mark.parametrize("humidity", [{}, {"humidity": None}, {"humidity": "wet"}])
def test_a_broken_second_sensor_silences_nothing(humidity):
    assert fires(tuned(firings(), lambda it: it["humidity"] > 85), {"level": 9, **humidity})


def test_false_alarms_that_fall_at_random_get_no_exception():
    dice = Random(1)
    assert not any(tuned(firings(n, 80), lambda _: dice.random() < 0.4) for n in range(20))


def test_false_alarms_alone_are_no_evidence():
    assert tuned(firings(), lambda _: True) is None


@pytest.mark.parametrize("clock", [lambda n: n, lambda n: 1_790_000_000 + n // 5])
def test_a_clock_is_never_the_condition(clock):
    samples = [it | {"t": clock(n)} for n, it in enumerate(firings())]
    assert tuned(samples, lambda it: it["t"] >= clock(150)) is None


def version(reflexes):
    text = f"name: p # ours\nactions: {{stop: {{effect: write}}}}\nreflexes:\n{reflexes}"
    return Version(
        PolicyProposed(version="p@1", agents=(), in_shadow=False, text=text), Stamp(0, "ana")
    )


def test_the_new_text_keeps_comments_and_earlier_exceptions():
    old = version("  a: {when: sample.x > 1, action: stop, unless: [sample.y > 2]}\n")
    text = with_exception(old, "a", 'sample["a: b"] == "#, ]"')
    assert "# ours" in text
    assert parse_policy(text).reflexes["a"].unless == ("sample.y > 2", 'sample["a: b"] == "#, ]"')


def test_an_exception_never_reaches_another_reflex_through_an_anchor():
    old = version("  a: &same {when: sample.x > 1, action: stop}\n  b: *same\n")
    with pytest.raises(BrainLoopError, match="anchor"):
        with_exception(old, "a", "sample.y > 2")
