"""A reflex with no backend behind it."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from brainloop import BrainLoopError
from brainloop.domain.policy import Reflex
from brainloop.domain.reflexes import Orders
from brainloop.harness import reflex_arc
from brainloop.harness.ring import Ring


@pytest.fixture
def armed(tmp_path):
    def arm(action, cooldown_s=0):
        arc = reflex_arc.Arc("vibration", "spindle", {"stop": action}, ring)
        rule = Reflex(when="true", action="stop", cooldown_s=cooldown_s)
        arc.follow(Orders(policy="p@1", rule=rule))
        return arc

    with closing(Ring(tmp_path / "ring", slots=8)) as ring:
        yield arm


@pytest.mark.parametrize(("cooldown_s", "firings"), [(2, 1), (0, 2)])
def test_a_sample_that_another_thread_overtook_keeps_the_cooldown(
    armed, monkeypatch, cooldown_s, firings
):
    stops, clock = [], SimpleNamespace(time_ns=lambda: 0)
    arc = armed(lambda: stops.append(1), cooldown_s)
    monkeypatch.setattr(reflex_arc, "time", clock)
    for sensed_ns in (1001, 1000):
        clock.perf_counter_ns = lambda ns=sensed_ns: ns
        arc.sense({})
    assert len(stops) == firings


def test_a_sample_that_could_never_be_delivered_is_refused(armed):
    sample = {}
    for _ in range(64):
        sample = {"in": sample}
    with pytest.raises(BrainLoopError, match="nest 64"):
        armed(dict).sense(sample)


def test_a_failure_is_masked_before_it_is_cut(armed, tmp_path):
    def stop():
        raise OSError(f"{'.' * 170} ghp_{'a1' * 18}")

    armed(stop).sense({})
    recorded = (tmp_path / "ring").read_bytes()
    assert b"OSError" in recorded
    assert b"ghp_" not in recorded
