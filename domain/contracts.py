"""What reaches the Harness."""

from typing import Annotated, Literal, get_args

from msgspec import Meta

from brainloop.domain import limits
from brainloop.domain.commands import ActionRequest, Isolation, Level
from brainloop.domain.values import MILLISECOND, SECOND, Name, Object, Value

Effect = Literal["read", "write", "irreversible"]

LEVELS = get_args(Level)
DEFAULT_TIMEOUT_S = 600
_REPORT_GRACE_NS = 5 * SECOND
_LONGEST_DELAY_MS = 3_600_000


def reaches(status: str | None, level: Level | None) -> bool:
    return level is None or status in LEVELS[LEVELS.index(level) :]


class Alternative(Value, frozen=True, kw_only=True):
    action_type: Name
    params: Object | None = None  # the failed action's, unless given

    def instead_of(self, request: ActionRequest) -> ActionRequest:
        params = request.params if self.params is None else self.params
        return ActionRequest(
            action_type=self.action_type, params=params, constraints=request.constraints
        )


class FallbackPlan(Value, frozen=True, kw_only=True, omit_defaults=False):
    """Retry, then the alternative, then a person."""

    retry_times: Annotated[int, Meta(ge=0, le=limits.RETRIES)] = 0
    retry_delay_ms: Annotated[int, Meta(ge=0, le=_LONGEST_DELAY_MS)] = 0
    backoff: Literal["fixed", "exponential"] = "fixed"
    alternative: Alternative | None = None

    def delay_ns(self, failed_attempt: int) -> int:
        factor = 1 << (failed_attempt - 1) if self.backoff == "exponential" else 1
        return min(self.retry_delay_ms * factor, _LONGEST_DELAY_MS) * MILLISECOND


class Contract(Value, frozen=True, kw_only=True):
    """Leave to make one attempt. `action_id` is the same on every retry."""

    action_id: str
    intent_id: str
    action_type: str
    params: Object
    constraints: Object
    fallback_plan: FallbackPlan
    step: str
    attempt: int
    effect: Effect
    level: Level | None = None
    isolation: Isolation | None = None  # the least that it must get
    shadow: bool = False  # a gate only watches: this is no leave to act
    not_before_ns: int | None = None

    def reached_by(self, status: str | None) -> bool:
        return reaches(status, self.level)

    def overdue_ns(self, at_ns: int) -> int:
        """When a report is late, for an attempt that could start at `at_ns`."""
        timeout_ns = int(self.constraints.get("timeout_s", DEFAULT_TIMEOUT_S) * SECOND)
        return max(at_ns, self.not_before_ns or 0) + timeout_ns + _REPORT_GRACE_NS
