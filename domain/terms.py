"""Turns one requested action into the terms of a contract, and notes what is wrong with it."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec import Struct

from brainloop.domain import constraints as constraint_rules
from brainloop.domain.commands import ActionRequest
from brainloop.domain.contracts import FallbackPlan
from brainloop.domain.payloads import holds_mask
from brainloop.domain.policy import Action, Policy
from brainloop.domain.policy_lint import suggestion
from brainloop.domain.values import Json, Object

Deny = Callable[[str, str], None]  # a code and a message

UNDECLARED = Action(effect="write")  # gets as far as a contract only under a policy in shadow
_NO_RETRIES = FallbackPlan()


class Terms(Struct):
    action_type: str
    action: Action
    params: Object
    constraints: Object
    plan: FallbackPlan
    aliases: Object
    draws: dict[str, float] = {}
    stand_in: ActionRequest | None = None  # set if a breaker changed the request


def terms_of(
    request: ActionRequest,
    policy: Policy,
    of_intent: Object,
    deny: Deny,
    *,
    bare: bool,
    alternative: bool = False,
) -> Terms:
    """A `bare` request, such as a tool call, never had constraints or a fallback plan.

    An `alternative` has no plan of its own either, but it inherits constraints.
    """
    name = request.action_type
    action = policy.actions.get(name, UNDECLARED)
    if action is UNDECLARED:
        hint = suggestion(name, policy.actions)
        deny("ERR_ACTION_UNKNOWN", f"The policy declares no action {name!r}.{hint}")
    _validate(action, "params", request.params, deny)
    constraints = _constraints(request, action, of_intent, deny)
    if alternative or request.constraints or not bare:
        _validate(action, "constraints", constraints, deny)
    plan = _plan(request, action, policy, deny, bare=bare)
    params, aliases = _resolve(request.params, action, policy, deny)
    return Terms(name, action, params, constraints, plan, aliases)


def carries_credential(terms: Terms) -> bool:
    return holds_mask((terms.params, terms.constraints))


def _validate(action: Action, part: str, value: Object, deny: Deny) -> None:
    schema = action.schemas.get(part)
    if schema is None or schema.is_valid(value):
        return
    error = min(schema.iter_errors(value), key=lambda e: (str(e.instance_path), e.message))
    detail: dict[str, Any] = error.kind.as_dict()
    missing = error.kind.name == "required"
    named = [detail["property"]] if missing else sorted(detail.get("unexpected", ()))[:1]
    field = ".".join(map(str, [*error.instance_path, *named]))
    noun = "PARAM" if part == "params" else "CONSTRAINT"
    code = f"ERR_{noun}_MISSING" if missing else f"ERR_{noun}_INVALID"
    deny(_naming(code, field), f"{'.'.join(filter(None, (part, field)))}: {error.message[:500]}.")


def _naming(code: str, field: str) -> str:
    return code + "_" + re.sub(r"[^\w.-]", "_", field)[:100] if field else code


def _constraints(request: ActionRequest, action: Action, of_intent: Object, deny: Deny) -> Object:
    if not (action.ceilings or of_intent or request.constraints):
        return {}
    merged, loosened = constraint_rules.merge(action.ceilings, of_intent, request.constraints)
    for name, most in constraint_rules.out_of_bounds(merged | request.constraints):
        deny(_naming("ERR_CONSTRAINT_INVALID", name), f"{name} must be above 0, at most {most}.")
    for name in loosened:
        message = f"{name} is bound to {merged[name]!r}: it can be tightened, not loosened."
        deny(_naming("ERR_CONSTRAINT_LOOSENED", name), message)
    for name, _ in list(constraint_rules.out_of_bounds(merged)):
        del merged[name]
    return merged


def _plan(
    request: ActionRequest, action: Action, policy: Policy, deny: Deny, *, bare: bool
) -> FallbackPlan:
    default = action.fallback_plan or _NO_RETRIES
    if request.fallback_plan is None:
        if not (action.fallback_plan or bare):
            message = f"{request.action_type} has no default fallback_plan, so give one."
            deny("ERR_FALLBACK_MISSING", message)
        return default
    try:
        plan = msgspec.convert(request.fallback_plan or None, FallbackPlan)
    except msgspec.ValidationError as error:
        example = '{"retry_times": 2, "retry_delay_ms": 500}'
        deny("ERR_FALLBACK_INVALID", f"A fallback_plan is executable, like {example}. {error}.")
        return default
    if plan.alternative and plan.alternative.action_type not in policy.actions:
        deny("ERR_FALLBACK_INVALID", f"No action {plan.alternative.action_type!r} is declared.")
    if action.fallback_plan and action.effect != "read" and plan.retry_times > default.retry_times:
        message = f"{request.action_type} may be retried {default.retry_times} times at most."
        deny("ERR_FALLBACK_INVALID", message)
    return plan


def _resolve(params: Object, action: Action, policy: Policy, deny: Deny) -> tuple[Object, Object]:
    used: Object = {}
    for name in action.aliases:
        if name in params:
            params = params | {name: _resolved(params[name], policy, used, deny)}
    return params, used


def _resolved(alias: Json, policy: Policy, used: Object, deny: Deny) -> Json:
    if isinstance(alias, list):
        return [_resolved(item, policy, used, deny) for item in alias]
    if isinstance(alias, str) and alias in policy.aliases:
        return used.setdefault(alias, policy.aliases[alias])
    known = ", ".join(policy.aliases) or "none"
    deny("ERR_ALIAS_UNKNOWN", f"{alias!r} is not an alias. Known aliases: {known}.")
    return alias
