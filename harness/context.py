"""What an action's own code sees. Jailed functions import this, so it needs no library."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from brainloop.domain.commands import Level

Ask = Callable[[str, Sequence[str], str | None, int], str | None]

TACTIC_TIMEOUT_MS = 30_000


class ActionFailed(Exception):
    """Raise this when the action failed and is known to have had no effect."""

    def __init__(
        self,
        message: str,
        *,
        code: str = "ERR_ACTION_FAILED",
        retryable: bool = True,
        suggested_action: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code, self.retryable, self.suggested_action = code, retryable, suggested_action


class Unanswered(Exception):
    """The Brain picked no listed option in time, and the question had no default."""


@dataclass
class ActionContext:
    """Given to a parameter of this type. `action_id` is the same on every retry."""

    action_id: str
    intent_id: str
    attempt: int
    constraints: dict[str, Any]
    level: "Level | None" = None
    _ask: Ask | None = field(default=None, repr=False)

    def reach(self, level: "Level") -> None:
        if level not in ("LAUNCHED", "HEALTHY", "READY_FOR_TRAFFIC"):
            raise ValueError(f"{level!r} is not LAUNCHED, HEALTHY or READY_FOR_TRAFFIC.")
        self.level = level

    def ask(
        self,
        question: str,
        options: Sequence[str],
        *,
        default: str | None = None,
        timeout_ms: int = TACTIC_TIMEOUT_MS,
    ) -> str:
        """Has the Brain pick an option. Silence gives `default`, or raises `Unanswered`."""
        choice = self._ask(question, options, default, timeout_ms) if self._ask else default
        if choice is None:
            raise Unanswered(f"The Brain did not answer {question!r}, and there is no default.")
        return choice

    async def ask_async(self, question: str, options: Sequence[str], **fields: Any) -> str:
        """`ask`, for async functions."""
        import asyncio

        from brainloop.harness import threads

        asking = threads.start(lambda: self.ask(question, options, **fields))
        return str(await asyncio.wrap_future(asking))


def status_of(error: Exception) -> dict[str, Any]:
    """What a function's exception says of its attempt."""
    if isinstance(error, ActionFailed):
        return {
            "status": "FAILED",
            "error_code": error.code,
            "message": str(error),
            "retryable": error.retryable,
            "suggested_action": error.suggested_action,
        }
    # It may have got as far as its effect.
    name = type(error).__name__
    code = "ERR_TACTIC_TIMEOUT" if isinstance(error, Unanswered) else name
    return {"status": "UNKNOWN", "error_code": code, "message": f"{name}: {error}"}
