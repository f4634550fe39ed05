"""Where a record keeps its id, time, verdict and so on: the usual names, or the user's own."""

from collections.abc import Iterable
from typing import Literal

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.policy_lint import suggestion
from brainloop.domain.values import Json

USUAL_PATHS = {
    "id": ("id", "run_id", "trace_id"),
    "messages": ("messages", "traj", "trajectory", "request.messages", "body.messages", "input"),
    "time": ("start_time", "started_at", "created_at", "created", "timestamp", "time"),
    "end": ("end_time", "ended_at", "finished_at", "completed_at"),
    "duration": ("duration", "duration_s"),
    "verdict": ("verdict", "reward", "reward_info.reward"),
    "conversation": ("conversation_id", "session_id", "sessionId", "thread_id"),
    "subject": ("subject",),
    "agent": ("agent",),
    "goal": ("goal",),
    "model": ("model", "request.model", "body.model", "response.model"),
    "tag.task": ("task_id",),
    "tag.trial": ("trial",),
}
_RIGHT = {"right", "correct", "pass", "passed", "success", "ok", "good", "yes", "y", "true"}
_WRONG = {"wrong", "incorrect", "fail", "failed", "failure", "bad", "no", "n", "false"}
_NONE = {"", "none", "null", "n/a", "unknown", "pending"}


class Fields:
    def __init__(self, mapped: dict[str, str]) -> None:
        for field in mapped:
            if field not in USUAL_PATHS and not field.startswith("tag."):
                known = ", ".join(name for name in USUAL_PATHS if "." not in name)
                hint = suggestion(field, USUAL_PATHS)
                message = f"Cannot map {field!r}.{hint} The fields: {known}, tag.NAME."
                raise BrainLoopError("ERR_INVALID", message)
        self.mapped = mapped
        self.paths = USUAL_PATHS | {field: (path,) for field, path in mapped.items()}

    def get(self, record: Json, field: str) -> Json:
        return first(record, self.paths[field])

    def text(self, record: Json, field: str) -> str | None:
        value = self.get(record, field)
        if isinstance(value, dict | list):
            if field in self.mapped:
                raise BrainLoopError("ERR_INVALID", f"{self.mapped[field]} is not one value.")
            return None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return None if value is None else str(value).strip() or None

    def tags(self, record: Json) -> dict[str, str]:
        found = {it[4:]: self.text(record, it) for it in self.paths if it.startswith("tag.")}
        return {name: value for name, value in found.items() if value is not None}

    def verdict(self, record: Json) -> Literal["right", "wrong"] | None:
        path = next((it for it in self.paths["verdict"] if at(record, it) is not None), None)
        return None if path is None else verdict_from(at(record, path), path)


def verdict_from(value: Json, source: str) -> Literal["right", "wrong"] | None:
    word = str(value).strip().lower()
    if word in _RIGHT | _WRONG | _NONE:
        return "right" if word in _RIGHT else "wrong" if word in _WRONG else None
    try:
        score = round(float(word), 6)
    except ValueError:
        score = -1
    # A benchmark's reward can be partial. Any other score has no known pass mark.
    if score in (0, 1) or (0 < score < 1 and source.lower().endswith("reward")):
        return "right" if score == 1 else "wrong"
    message = f"{source} is {str(value)[:80]!r}, not right or wrong, true or false, 1 or 0."
    raise BrainLoopError("ERR_INVALID", message)


def first(value: Json, paths: Iterable[str]) -> Json:
    return next((found for path in paths if (found := at(value, path)) is not None), None)


def at(value: Json, path: str) -> Json:
    """Follows `a.b.0`. Letter case does not matter, and a key may itself hold dots."""
    if isinstance(value, dict) and path in value:
        return value[path]
    key, _, rest = path.partition(".")
    if isinstance(value, dict):
        lower = key.lower()
        found = (
            value[key]
            if key in value
            else next((value[k] for k in value if k.lower() == lower), None)
        )
    elif (
        isinstance(value, list)
        and key.lstrip("-").isdecimal()
        and -len(value) <= int(key) < len(value)
    ):
        found = value[int(key)]
    else:
        return None
    return at(found, rest) if rest and found is not None else found
