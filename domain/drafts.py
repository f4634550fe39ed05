"""A request for a starting policy, and its answer."""

from typing import Annotated

from msgspec import Meta, Struct

from brainloop.domain import limits
from brainloop.domain.figures import Filter
from brainloop.domain.policy import Slug
from brainloop.domain.values import Value


class DraftRequest(Value, frozen=True, kw_only=True):
    filter: Filter = Filter()
    name: Slug | None = None  # without one, it is named after its agents
    limit: Annotated[int, Meta(ge=1, le=limits.LIST_ROWS)] = 2000  # the newest intents to read


class PolicyDraft(Struct):
    text: str
    intents: int
    actions: list[str]
