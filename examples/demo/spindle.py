"""A vibration reflex. Its sensor reads high in humid air, until tuning finds that out."""

from collections.abc import Iterator
from random import Random

from brainloop import Reflex
from brainloop.demo.premises import Premises
from brainloop.domain.values import Object

SAMPLES = 1500


def readings(seed: int) -> Iterator[tuple[Object, bool]]:
    """Simulated samples, each with the truth: whether the bearing really shakes."""
    dice = Random(seed)
    for _ in range(SAMPLES):
        humidity, shakes = dice.uniform(40, 98), dice.random() < 0.045
        vibration = dice.uniform(7.2, 12) if shakes else dice.uniform(2, 4.5)
        vibration += 3 if humidity > 85 else 0  # condensation on the sensor
        sample = {
            "vibration_mm_s": round(vibration, 2),
            "humidity_pct": round(humidity, 1),
            "temperature_c": round(dice.gauss(24, 3), 1),
        }
        yield sample, shakes


def run(premises: Premises) -> None:
    client, room = premises.client, premises.room("spindle")
    premises.govern("spindle")
    if any(it.version == "demo-spindle@2" for it in client.policies()):
        return

    def slow_down(rpm: int) -> None:
        (room / "rpm").write_text(str(rpm))

    def shift(reflex: Reflex, seed: int) -> None:
        firings = {reflex.sense(sample): shakes for sample, shakes in readings(seed)}
        reflex.sync()
        for firing, shakes in firings.items():
            if firing:
                client.judge_firing(firing, "right" if shakes else "wrong", source="check")

    actions = {"slow_down": slow_down}
    with Reflex(client, "vibration", agent="spindle", actions=actions, folder=room) as reflex:
        shift(reflex, seed=1)
        client.apply_tuning(client.tune_reflex("vibration", agent="spindle"))
        reflex.sync()  # it would do so by itself within a second
        shift(reflex, seed=2)
