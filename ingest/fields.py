"""Where a record keeps its id, time, verdict and so on: the usual names, or the user's own."""

import re
from collections.abc import Iterable
from typing import Literal
from unicodedata import normalize

import msgspec

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.payloads import parse_or_keep
from brainloop.domain.policy_lint import suggestion
from brainloop.domain.values import SECOND, Amount, Json, Object

USUAL_PATHS = {
    field: tuple(paths.split())
    for field, paths in {
        "id": "id run_id trace_id custom_id",
        "messages": "messages traj trajectory conversation conversations history input "
        "request.messages request.input body.messages body.input params.messages "
        "request.body.messages",
        "time": "start_time started_at created_at created timestamp time ts "
        "response.created response.created_at",
        "end": "end_time ended_at finished_at completed_at",
        "duration": "duration duration_s duration_ms latency_ms",
        "verdict": "verdict reward reward_info.reward",
        "conversation": "conversation_id conversationId session_id sessionId thread_id chat_id",
        "subject": "subject",
        "agent": "agent",
        "goal": "goal",
        "model": "model request.model body.model params.model response.model",
        "tag.task": "task_id",
        "tag.trial": "trial",
    }.items()
}
# With the words that spreadsheets in other languages write for TRUE and FALSE.
_RIGHT = {
    *("right", "correct", "pass", "passed", "success", "ok", "good", "yes", "y", "true"),
    *("wahr", "vrai", "verdadero", "正确", "对", "通过", "✓", "✔", "✅", "👍"),
}
_WRONG = {
    *("wrong", "incorrect", "fail", "failed", "failure", "bad", "no", "n", "false", "not ok"),
    *("falsch", "faux", "falso", "错误", "错", "不通过", "✗", "✘", "❌", "👎"),
}
_NONE = {"", "none", "null", "n/a", "na", "nan", "-", "unknown", "pending"}


class Fields:
    def __init__(self, mapped: dict[str, str]) -> None:
        for field in mapped:
            if field not in USUAL_PATHS and not field.startswith("tag."):
                known = ", ".join(name for name in USUAL_PATHS if "." not in name)
                hint = suggestion(field, USUAL_PATHS)
                message = f"Cannot map {field!r}.{hint} The fields: {known}, tag.NAME."
                raise BrainLoopError("ERR_INVALID", message)
        self.mapped = {field: path for field, path in mapped.items() if path}
        own = {field: (path,) if path else () for field, path in mapped.items()}
        self.paths = USUAL_PATHS | own
        self._starts = [
            (field, path, (path.lower(), path.lower().partition(".")[0]))
            for field, paths in self.paths.items()
            for path in paths
        ]

    def of(self, record: Object) -> "Found":
        found, keys = Found(self), {key.lower() for key in record}
        for field, path, starts in self._starts:
            if field in found.values or keys.isdisjoint(starts):
                continue
            value = at(record, path)
            if field == "messages":
                value = _message_list(value, path)
            if value not in (None, ""):
                found.values[field], found.paths[field] = value, path
        return found


class Found:
    """The fields that one record has, and the path at which each was found."""

    def __init__(self, fields: Fields) -> None:
        self._fields = fields
        self.values: Object = {}
        self.paths: dict[str, str] = {}

    def text(self, field: str) -> str | None:
        value = self.values.get(field)
        if isinstance(value, dict | list):
            if field in self._fields.mapped:
                raise BrainLoopError("ERR_INVALID", f"{self.paths[field]} is not one value.")
            return None
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        return None if value is None else str(value).strip() or None

    def tags(self) -> dict[str, str]:
        tags = {it[4:]: self.text(it) for it in self.values if it.startswith("tag.")}
        return {name: value for name, value in tags.items() if value is not None}

    def verdict(self) -> Literal["right", "wrong"] | None:
        return verdict_from(self.values.get("verdict"), self.paths.get("verdict", ""))

    def duration_ns(self) -> int | None:
        path = self.paths.get("duration", "")
        duration = amount(self.values.get("duration"), path)
        per_second = 1000 if path.endswith(("_ms", "Ms", ".ms")) else 1
        return None if duration is None else int(duration * SECOND / per_second)


def _message_list(value: Json, path: str) -> Json:
    """A database export holds the list as text, and a Responses request may be one text."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else None
    if isinstance(parsed := parse_or_keep(value), list):
        return parsed
    return [{"role": "user", "content": value}] if path.endswith("input") else None


def amount(value: Json, source: str) -> float | None:
    if value is None or (isinstance(value, str) and value.strip().lower() in _NONE):
        return None
    try:
        return float(msgspec.convert(value, Amount, strict=False))
    except msgspec.ValidationError:
        message = f"{source} is {str(value)[:80]!r}, not a number from 0 to 10^12."
        raise BrainLoopError("ERR_INVALID", message) from None


def verdict_from(value: Json, source: str) -> Literal["right", "wrong"] | None:
    word = normalize("NFKC", str(value)).strip().lower().rstrip(".!\ufe0f")
    if word in _RIGHT | _WRONG | _NONE:
        return "right" if word in _RIGHT else "wrong" if word in _WRONG else None
    try:
        score = round(float(word.replace(",", ".")), 6)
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
    found = None
    if isinstance(value, dict):
        spelt = key if key in value else next((k for k in value if k.lower() == key.lower()), key)
        found = value.get(spelt)
    elif isinstance(value, list) and re.fullmatch("-?[0-9]{1,9}", key):
        found = value[int(key)] if -len(value) <= int(key) < len(value) else None
    return at(found, rest) if rest and found is not None else found
