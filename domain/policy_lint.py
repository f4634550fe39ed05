"""Mistakes that would leave a gate silently off, or a rule that can never be evaluated."""

from collections.abc import Collection, Iterable, Iterator
from difflib import get_close_matches
from functools import cache
from typing import Any

import jsonschema_rs

from brainloop.domain.conditions import condition, mistake_in
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.policy import Action, Policy, Quota, Reflex, Rule, listed, validator
from brainloop.domain.scope import INTENT_FIELDS, STEP_FIELDS
from brainloop.domain.values import Object, zone_named
from brainloop.domain.yaml_file import Path

Mistakes = Iterator[tuple[Path, str]]

_OF_INTENT = ("constraints", "intent", "results")
_OF_STEP = (*_OF_INTENT, "step")
_OF_ACTION = (*_OF_STEP, "params")
_OF_OUTPUT = (*_OF_INTENT, "params", "output")


def mistakes(policy: Policy, written: Any) -> Mistakes:
    try:
        zone_named(policy.timezone)
    except BrainLoopError as error:
        yield ("timezone",), error.message
    for name in policy.stages:
        path, stage = ("stages", name), policy.stage(name)
        yield from _left_empty(path, written["stages"][name] or {}, "requires", "actions")
        yield from _undeclared((*path, "next"), "stage", stage.next, policy.stages)
        yield from _undeclared((*path, "actions"), "action", stage.actions or (), policy.actions)
        yield from _expression(policy, (*path, "requires"), stage.requires, _OF_STEP)
    for n, test in enumerate(policy.tests):
        yield from _expression(policy, ("done_when", n), test.test, _OF_INTENT)
    for name, action in policy.actions.items():
        if written["actions"][name].get("fallback_plan") == {}:
            yield ("actions", name, "fallback_plan"), "empty plan: say at least `retry_times: 0`."
        yield from _left_empty(("actions", name), written["actions"][name], "check")
        yield from _action(policy, name, action)
    for n, quota in enumerate(policy.quotas):
        yield from _quota(policy, ("quotas", n), quota)
    for n, rule in enumerate(policy.rules):
        yield from _rule(policy, ("rules", n), rule)
    for name, reflex in policy.reflexes.items():
        yield from _reflex(policy, ("reflexes", name), reflex)
    yield from _repeated_ids(policy)


def suggestion(name: str, known: Iterable[str]) -> str:
    close = get_close_matches(name, sorted(set(known) - {name}), n=1, cutoff=0.7)
    return f" Did you mean {close[0]!r}?" if close else ""


def _left_empty(path: Path, section: Object, *keys: str) -> Mistakes:
    for key in keys:
        if key in section and section[key] is None:
            yield (*path, key), f"`{key}` is empty, and so holds nothing back: fill it in."


def _action(policy: Policy, name: str, action: Action) -> Mistakes:
    path = ("actions", name)
    yield from _schema((*path, "params"), action.params)
    yield from _schema((*path, "constraints"), action.constraints)
    yield from _expression(policy, (*path, "check"), action.check, _OF_OUTPUT, (name,))
    if action.approvers and not action.asks_a_person:
        yield (*path, "approvers"), "nobody is asked: add `needs_approval: true`."
    if fields := _parameters(action):
        yield from _undeclared((*path, "aliases"), "param", action.aliases, fields)
    alternative = action.fallback_plan and action.fallback_plan.alternative
    if alternative:
        named = (alternative.action_type,)
        yield from _undeclared((*path, "fallback_plan"), "action", named, policy.actions)
    elif action.breaker:
        yield (*path, "breaker"), "a breaker needs an `alternative` in the fallback_plan."
    if action.undo:
        yield from _undeclared((*path, "undo"), "action", (action.undo.action,), policy.actions)
        for source in (action.undo.params or {}).values():
            yield from _expression(policy, (*path, "undo"), source, _OF_OUTPUT, (name,))


def _quota(policy: Policy, path: Path, quota: Quota) -> Mistakes:
    actions = listed(quota.action)
    yield from _undeclared((*path, "action"), "action", actions, policy.actions)
    yield from _expression(policy, (*path, "per"), quota.per, _OF_ACTION, actions)
    yield from _expression(policy, (*path, "sum"), quota.sum, _OF_ACTION, actions)
    if not actions:
        yield path, f"quota {quota.id!r} names no action."
    if (quota.sum is None) != (quota.max_sum is None):
        yield path, f"quota {quota.id!r} needs both `sum` and `max_sum`."
    elif quota.max_count is None and quota.sum is None:
        yield path, f"quota {quota.id!r} needs `max_count`, or `sum` and `max_sum`."


def _rule(policy: Policy, path: Path, rule: Rule) -> Mistakes:
    actions = listed(rule.action)
    yield from _undeclared((*path, "action"), "action", actions, policy.actions)
    if rule.action is not None and (rule.kind != "act" or not actions):
        yield path, f"rule {rule.id!r} could never apply: check its `action` and `kind`."
    if rule.approvers and rule.ask is None:
        yield (*path, "approvers"), "only an `ask` rule has approvers."
    if (rule.deny is None) == (rule.ask is None):
        yield path, f"rule {rule.id!r} needs exactly one of `deny` and `ask`."
        return
    key = "ask" if rule.deny is None else "deny"
    variables = _OF_ACTION if rule.kind == "act" else _OF_STEP
    yield from _expression(policy, (*path, key), rule.condition, variables, actions)


def _reflex(policy: Policy, path: Path, reflex: Reflex) -> Mistakes:
    yield from _expression(policy, (*path, "when"), reflex.when, ("sample",))
    for n, source in enumerate(reflex.unless):
        yield from _expression(policy, (*path, "unless", n), source, ("sample",))
    name, action = reflex.action, policy.actions.get(reflex.action)
    if action is None:
        yield from _undeclared((*path, "action"), "action", (name,), policy.actions)
        return
    ruled = policy.rules_by_action[name] or policy.quotas_by_action[name] or action.aliases
    isolated = action.isolation in ("jail", "container")
    if ruled or isolated or action.asks_a_person or action.effect == "irreversible":
        cannot = (
            "be irreversible, need approval or isolation, use aliases or be under a rule or quota"
        )
        yield (*path, "action"), f"no ruling precedes a reflex, so its action cannot {cannot}."
    elif action.check or action.level or action.ceilings.keys() - {"timeout_s"}:
        cannot = "have a `check`, a `level` or a limit other than `timeout_s`"
        yield (*path, "action"), f"a reflex only calls a function, so its action cannot {cannot}."
    elif action.params and not any(_schema(path, action.params)):
        for error in action.schemas["params"].iter_errors(reflex.params):
            yield (*path, "params"), f"{error.message}."


def _repeated_ids(policy: Policy) -> Mistakes:
    ids = [(("quotas", n), quota.id) for n, quota in enumerate(policy.quotas)]
    ids += [(("rules", n), rule.id) for n, rule in enumerate(policy.rules)]
    first = {name: path for path, name in reversed(ids)}
    yield from ((path, f"id {name!r} is used twice.") for path, name in ids if first[name] != path)


def _undeclared(path: Path, noun: str, names: Iterable[str], known: Collection[str]) -> Mistakes:
    for name in names:
        if name not in known:
            yield path, f"unknown {noun} {name!r}.{suggestion(name, known)}"


def _expression(
    policy: Policy,
    path: Path,
    source: str | None,
    variables: Collection[str],
    actions: Collection[str] = (),
) -> Mistakes:
    if source is None:
        return
    if mistake := mistake_in(source):
        yield path, f"{mistake}."
        return
    known: dict[str, Collection[str]] = {
        "results": policy.actions,
        "intent": INTENT_FIELDS,
        "step": STEP_FIELDS,
    }
    for variable, named in condition(source).names.items():
        fields = sorted(field for field in named if field)
        if variable not in variables:
            yield path, f"`{variable}` is not available here, only {', '.join(variables)}."
        elif variable in known:
            yield from _undeclared(path, f"field of `{variable}`:", fields, known[variable])
        elif variable == "params":
            yield from _misspelt_params(policy, path, fields, actions)


def _misspelt_params(
    policy: Policy, path: Path, fields: list[str], actions: Collection[str]
) -> Mistakes:
    of_each = [_parameters(policy.actions[name]) for name in actions if name in policy.actions]
    declared = {field for parameters in of_each for field in parameters}
    if all(of_each):
        # A schema may leave parameters out, so only a near miss is surely a mistake.
        near = [field for field in fields if get_close_matches(field, declared, cutoff=0.8)]
        yield from _undeclared(path, "param", near, declared)


def _parameters(action: Action) -> Collection[str]:
    properties = (action.params or {}).get("properties")
    return properties if isinstance(properties, dict) else ()


def _schema(path: Path, schema: Object | None) -> Mistakes:
    if schema is None:
        return
    errors = _strict_metaschema().iter_errors(schema)
    # A mistake deep inside also fails everything around it.
    if error := max(errors, key=lambda error: len(error.instance_path), default=None):
        message = error.message.replace("Unevaluated properties", "Unknown keywords")
        yield (*path, *error.instance_path), f"not a JSON Schema: {message}."
        return
    try:
        validator(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as refusal:
        yield path, f"not a usable JSON Schema: {str(refusal).splitlines()[0]}."


@cache
def _strict_metaschema() -> jsonschema_rs.Validator:
    """JSON Schema ignores a keyword it does not know, such as `maximun`. This does not."""
    return jsonschema_rs.validator_for(
        {
            "$id": "urn:brainloop:strict",
            "$dynamicAnchor": "meta",
            "$ref": "https://json-schema.org/draft/2020-12/schema",
            "unevaluatedProperties": False,
        },
        offline=True,
    )
