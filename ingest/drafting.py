"""A starting policy, from the actions that agents were seen to take."""

import io
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import quantiles
from textwrap import indent

from ruamel.yaml import YAML

from brainloop.domain import limits
from brainloop.domain.events import Settlement
from brainloop.domain.values import SECOND, Json, Object
from brainloop.replay.fields import reads_by_name
from brainloop.replay.steps import Case, request_of

_ENOUGH = 5  # calls, before a param is taken to be required, or a timeout is set
_HEADROOM = 3
_SHORTEST_TIMEOUT_S = 5
_MOST_PROPERTIES = 40  # an object with more names has data for keys
_DEEPEST = 4
_TYPES = {dict: "object", list: "array", str: "string", bool: "boolean", type(None): "null"}
_HEADER = """\
# Drafted from {intents:,} intents. It allows the actions that they took, and rejects all others.
#   1. Check each `effect`, which is guessed from the name. `irreversible` waits for a person.
#   2. Add rules and quotas, and try them on history: brainloop backtest FILE
#   3. To watch it before it blocks anything, add `shadow: true`. Then: brainloop policy apply FILE
"""


class _Shape:
    """Of the values seen in one place. No text is kept: it could be anyone's data."""

    def __init__(self) -> None:
        self.types: Counter[str] = Counter()
        self.properties: defaultdict[str, _Shape] = defaultdict(_Shape)
        self.items: _Shape | None = None
        self.least, self.most = math.inf, -math.inf

    def add(self, value: Json, depth: int = 0) -> None:
        kind = _TYPES.get(type(value), "number")
        self.types[kind] += 1
        if kind == "number":
            self.least, self.most = min(self.least, value), max(self.most, value)
        elif kind == "object" and depth < _DEEPEST and len(self.properties) <= _MOST_PROPERTIES:
            for name, it in value.items():
                self.properties[name].add(it, depth + 1)
        elif kind == "array" and depth < _DEEPEST:
            for it in value:
                self.items = self.items or _Shape()
                self.items.add(it, depth + 1)

    def schema(self) -> Object:
        if self.types.keys() == {"null"}:
            return {}
        types = sorted(self.types)
        schema: Object = {"type": types[0] if len(types) == 1 else types}
        if 0 < len(self.properties) <= _MOST_PROPERTIES:
            seen = self.types["object"]
            always = [name for name, it in self.properties.items() if it.types.total() == seen]
            if always and seen >= _ENOUGH:
                schema["required"] = always
            schema["properties"] = {name: it.schema() for name, it in self.properties.items()}
        return schema | ({"items": self.items.schema()} if self.items else {})


class _Seen:
    def __init__(self) -> None:
        self.params = _Shape()
        self.seconds: list[float] = []
        self.failures = 0


class Drafter:
    def __init__(self) -> None:
        self.intents = self._most_steps = 0
        self.actions: defaultdict[str, _Seen] = defaultdict(_Seen)
        self._agents: set[str] = set()

    def add(self, case: Case) -> None:
        ran = [step for step in case.steps if step.ruling in (None, "approved")]
        self.intents += 1
        self._most_steps = max(self._most_steps, len(ran))
        self._agents.add(case.intent.agent or "")
        for step in ran:
            for action in step.actions:
                self.actions[action.action_type].params.add(action.params)
            for attempt in step.attempts:
                self.actions[attempt.action].failures += attempt.outcome == "failed"
        for action_type, duration_ns in _durations(case):
            self.actions[action_type].seconds.append(duration_ns / SECOND)

    def text(self, name: str | None) -> str:
        top = {"name": name or self._own_name(), "agents": sorted(self._agents)}
        parts = [
            _HEADER.format(intents=self.intents),
            _yaml(top | {"budget": {"steps": 2 * self._most_steps}}),
            "actions:\n",
        ]
        for action, seen in sorted(self.actions.items()):
            notes = "".join(f"# {note}\n" for note in _notes(seen))
            parts.append(indent(notes + _yaml({action: _declared(action, seen)}), "  "))
        return "".join(parts)

    def _own_name(self) -> str:
        """Applying a policy replaces the one of its name, which must not be another agent's."""
        return "-".join(re.findall(r"\w+", " ".join(sorted(self._agents))))[:100] or "draft"


def _durations(case: Case) -> Iterator[tuple[str, int]]:
    for span in case.story.spans if case.story else ():
        if span.kind == "tool" and span.start_ns and span.end_ns:
            yield request_of(span).action_type, span.end_ns - span.start_ns
    for event in (it.event for it in case.history):
        if isinstance(event, Settlement) and event.duration_ns is not None:
            yield event.action_type, event.duration_ns


def _declared(name: str, seen: _Seen) -> Object:
    reads = reads_by_name(name)
    declared: Object = {"effect": "read" if reads else "write"}
    if seen.params.properties:
        declared["params"] = seen.params.schema()
    if _is_timed(seen):
        timeout_s = max(_HEADROOM * _p99(seen), *seen.seconds, _SHORTEST_TIMEOUT_S)
        declared["limits"] = {"timeout_s": min(math.ceil(timeout_s), limits.TIMEOUT_S)}
    plan = {"retry_times": 2, "retry_delay_ms": 500} if reads else {"retry_times": 0}
    return declared | {"fallback_plan": plan}


def _notes(seen: _Seen) -> Iterator[str]:
    timed = f" p99 {_p99(seen):.3g} s." if _is_timed(seen) else ""
    yield f"Calls: {seen.params.types.total():,}; failed: {seen.failures:,}.{timed}"
    for name, it in seen.params.properties.items():
        if it.least < it.most and re.fullmatch(r"\w{1,60}", name):
            yield f"{name} was from {it.least} to {it.most}."


def _is_timed(seen: _Seen) -> bool:
    return len(seen.seconds) >= _ENOUGH


def _p99(seen: _Seen) -> float:
    return quantiles(seen.seconds, n=100, method="inclusive")[-1]


def _yaml(value: Object) -> str:
    writer, text = YAML(typ="safe", pure=True), io.StringIO()
    writer.default_flow_style, writer.width = None, 1000
    writer.representer.sort_base_mapping_type_on_output = False
    writer.dump(value, text)
    return text.getvalue()
