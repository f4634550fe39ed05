"""The optional fields of commands as keyword arguments, so that editors and mypy know them."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal, TypedDict

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Object


class IntentFields(TypedDict, total=False):
    agent: str | None
    constraints: Object
    deadline: datetime | None
    requested_at: datetime | None
    idle_s: float | None
    tags: dict[str, str]
    conversation: str | None
    subject: str | None
    critical: bool


class OpeningFields(IntentFields, total=False):
    """With those that only a gate or an importer of your own would set."""

    gated: bool
    in_shadow: bool
    observed: bool


class StepFields(TypedDict, total=False):
    next_stage: str | None
    evidence: tuple[str, ...]
    risk: Literal["low", "medium", "high"]
    needs_confirmation: bool
    on_failure: str
    success_criteria: str
    environment: Object
    model: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None


def check_intent_fields(names: Iterable[str]) -> None:
    for name in names:
        if name not in IntentFields.__annotations__:
            raise BrainLoopError("ERR_INVALID", f"There is no option {name!r}.")
