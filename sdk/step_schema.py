"""The JSON Schemas of what a model may answer, given what the policy allows now."""

from collections.abc import Iterable, Iterator

from brainloop.domain.limits import RETRIES
from brainloop.domain.values import Json, Object
from brainloop.domain.views import Allowed
from brainloop.sdk.briefing import Briefing

_TEXT = {"type": "string"}
_WITHOUT_ACTION = ("finish", "ask_human", "ask_input", "hand_off", "give_up")
_CITABLE = 50  # the newest steps


def step_schema(briefing: Briefing) -> Object:
    """The reason comes first, so that a model has written it before it chooses."""
    parts: Object = {}  # the policy's own schemas
    steps = [_action(briefing, name, it, parts) for name, it in allowed_now(briefing)]
    if moves := briefing.intent.next_stages:
        steps.append(_closed({"kind": _one_of(["reason"]), "next_stage": _one_of(moves)}))
    steps.append(_closed({"kind": _one_of(_WITHOUT_ACTION)}))
    fields = {"reason": _TEXT, "step": {"anyOf": steps}, "risk": _one_of(["low", "medium", "high"])}
    if cited := [f"step:{it.step}" for it in briefing.done[-_CITABLE:]]:
        fields["evidence"] = {"type": "array", "items": _one_of(cited), "maxItems": len(cited)}
    return _closed(fields) | ({"$defs": parts} if parts else {})


def choice_schema(options: Iterable[str]) -> Object:
    return _closed({"reason": _TEXT, "choice": _one_of(options)})


def allowed_now(briefing: Briefing) -> Iterator[tuple[str, Allowed]]:
    """The actions of this stage, and of those that one step can reach."""
    for name, action in briefing.actions.items():
        if action.stages is None or _stages(briefing, action):
            yield name, action


def _stages(briefing: Briefing, action: Allowed) -> list[str]:
    reachable = (briefing.stage, *briefing.intent.next_stages)
    return [stage for stage in action.stages or () if stage in reachable]


def _action(briefing: Briefing, name: str, action: Allowed, parts: Object) -> Object:
    def embedded(schema: Object) -> Object:
        key = f"part{len(parts)}"
        parts[key] = _moved({"type": "object"} | schema, f"#/$defs/{key}")
        return {"$ref": f"#/$defs/{key}"}

    fields = {"kind": _one_of(["act"]), "action": _one_of([name])}
    if action.stages is not None:
        fields["next_stage"] = _one_of(_stages(briefing, action))
    fields["params"] = embedded(action.params or {})
    required = (action.constraints or {}).get("required", ())
    if action.constraints and not briefing.constraints.keys() >= set(required):
        fields["constraints"] = embedded(action.constraints)
    if not action.has_fallback:
        retries = {"type": "integer", "minimum": 0, "maximum": RETRIES}
        fields["fallback_plan"] = _closed({"retry_times": retries})
    return _closed(fields)


def _moved(schema: Json, home: str) -> Json:
    """A schema whose references to its own parts still hold inside another."""
    if isinstance(schema, list):
        return [_moved(it, home) for it in schema]
    if not isinstance(schema, dict):
        return schema
    moved = {key: _moved(it, home) for key, it in schema.items() if key not in ("$id", "$schema")}
    if isinstance(target := schema.get("$ref"), str) and target.startswith("#"):
        moved["$ref"] = home + target[1:]
    return moved


def _closed(fields: Object) -> Object:
    closed = {"required": list(fields), "additionalProperties": False}
    return {"type": "object", "properties": fields, **closed}


def _one_of(values: Iterable[str]) -> Object:
    return {"type": "string", "enum": list(dict.fromkeys(values))}
