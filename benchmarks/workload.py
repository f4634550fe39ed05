"""What every side does: workflows of ten steps, each with about 300 bytes."""

STEPS = 10


def params_of(step: int) -> dict[str, object]:
    return {"order": f"W{step}", "amount": 10.5 + step, "note": "x" * 120}


def act(order: str, amount: float, note: str) -> dict[str, object]:
    return {"order": order, "done": amount, "note": note}
