"""A reflex with no backend behind it."""

import json
import sys
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from brainloop import BrainLoopError
from brainloop.domain.policy import Reflex
from brainloop.domain.reflexes import RuleInForce
from brainloop.harness import reflex_action, reflex_arc
from brainloop.harness.ring import Ring
from tests.support import eventually


@pytest.fixture
def ring(tmp_path):
    with closing(Ring(tmp_path / "ring", 256, 512)) as ring:
        yield ring


@pytest.fixture
def armed(ring):
    def arm(action, cooldown_s=0, timeout_s=60):
        arc = reflex_arc.Arc("vibration", "spindle", {"stop": action}, ring)
        rule = Reflex(when="true", action="stop", cooldown_s=cooldown_s)
        arc.follow(RuleInForce(policy="p@1", rule=rule, timeout_s=timeout_s))
        return closing(arc)

    return arm


@pytest.fixture
def outcomes(ring):
    """The message or status of each firing's action, by its id."""

    def read():
        entries = map(ring.waiting, ring.unshipped_numbers())
        acted = [json.loads(it.attachment) for it in entries if it.record == b"reflex.acted"]
        return {it["id"]: it.get("message", it["status"]) for it in acted}

    return read


@pytest.mark.parametrize(("cooldown_s", "firings"), [(2, 1), (0, 2)])
def test_a_sample_that_another_thread_overtook_keeps_the_cooldown(
    armed, monkeypatch, cooldown_s, firings
):
    clock = SimpleNamespace(time_ns=lambda: 0)
    monkeypatch.setattr(reflex_arc, "time", clock)
    with armed(dict, cooldown_s) as arc:
        fired = []
        for sensed_ns in (1001, 1000):
            clock.perf_counter_ns = lambda ns=sensed_ns: ns
            fired.append(bool(arc.sense({})))
    assert sum(fired) == firings


def test_a_sample_that_could_never_be_delivered_is_refused(armed):
    sample = {}
    for _ in range(64):
        sample = {"in": sample}
    with armed(dict) as arc, pytest.raises(BrainLoopError, match="nest 64"):
        arc.sense(sample)


def leak():
    raise OSError(f"{'.' * 170} ghp_{'a1' * 18}")


async def fail_later():
    raise ValueError("Awaited.")


@pytest.mark.parametrize(
    ("action", "words"),
    [(leak, "[masked credential]"), (sys.exit, "SystemExit"), (fail_later, "Awaited.")],
)
def test_whatever_an_action_raises_is_recorded_and_stops_nothing(armed, outcomes, action, words):
    with armed(action) as arc:
        ids = [arc.sense({}), arc.sense({})]
    assert [words in outcomes()[it] for it in ids] == [True, True]


def test_firings_queue_behind_a_slow_action_while_samples_go_on(armed, outcomes, monkeypatch):
    monkeypatch.setattr(reflex_action, "QUEUED", 2)
    go_on = threading.Event()
    with armed(lambda: go_on.wait(60)) as arc:
        ids = [arc.sense({}) for _ in range(3)]
        go_on.set()
    refused = "Not started: 2 firings were waiting."
    assert [outcomes()[it] for it in ids] == ["SUCCESS", "SUCCESS", refused]


def test_a_hung_action_is_left_behind_and_only_so_many_are(armed, outcomes, monkeypatch):
    monkeypatch.setattr(reflex_action, "HUNG_CALLS", 2)
    go_on = threading.Event()

    def fire():
        firing = arc.sense({})
        return eventually(lambda: outcomes().get(firing))

    with armed(lambda: go_on.wait(60), timeout_s=0.1) as arc:
        for _ in range(2):
            eventually(lambda: "may still be running" in fire())
        eventually(lambda: "2 earlier calls still hang" in fire())
        go_on.set()
        eventually(lambda: fire() == "SUCCESS")


@pytest.mark.parametrize("why", ["was stopped", "did not come within"])
def test_a_firing_that_waited_past_a_halt_or_its_timeout_does_not_act(armed, outcomes, why):
    go_on, calls = threading.Event(), []
    with armed(lambda: calls.append(1) or go_on.wait(60)) as arc:
        arc.sense({})
        eventually(lambda: calls)
        if why == "was stopped":
            waiting = arc.sense({})
            arc.follow(replace(arc.in_force, halted=True))
        else:
            arc.follow(replace(arc.in_force, timeout_s=1e-9))
            waiting = arc.sense({})
        go_on.set()
    assert why in outcomes()[waiting]
    assert calls == [1]
