"""A function's parameters, read from its type hints."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, get_type_hints

import msgspec

from brainloop.harness.context import ActionContext, ActionFailed

_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Parameters:
    def __init__(self, function: Callable[..., Any]) -> None:
        given = inspect.signature(function).parameters.values()
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("An action cannot be a generator: calling it would run nothing.")
        for it in given:
            if it.kind is it.POSITIONAL_ONLY and it.default is it.empty:
                raise TypeError(f"An action takes its params by name, but {it.name!r} cannot be.")
        named = [it for it in given if it.kind in _NAMED]
        self.contexts = [it.name for it in named if "ActionContext" in str(it.annotation)]
        named = [it for it in named if it.name not in self.contexts]
        scope = getattr(inspect.unwrap(function), "__globals__", {})
        self._hints = {it.name: _hint(it, scope) for it in named}
        self._required = [it.name for it in named if it.default is it.empty]
        self._takes_more = any(it.kind is it.VAR_KEYWORD for it in given)

    def arguments(self, params: dict[str, Any], context: ActionContext | None) -> dict[str, Any]:
        """The params as the types that the function names. Raises ActionFailed if they are not."""
        arguments, hints = params.copy(), self._hints
        for name, value in params.items():
            if hints.get(name) is not type(value):
                arguments[name] = self._converted(name, value)
        for name in self._required:
            if name not in arguments:
                raise _mismatch(f"The function needs the parameter {name!r}.")
        for name in self.contexts:
            arguments[name] = context
        return arguments

    def schema(self) -> dict[str, Any]:
        """JSON Schema, as a policy's `params` takes it."""
        each, shared = msgspec.json.schema_components(self._hints.values(), schema_hook=_schema_of)
        return {
            "type": "object",
            "required": self._required,
            "properties": dict(zip(self._hints, each, strict=True)),
            "additionalProperties": self._takes_more,
            **({"$defs": shared} if shared else {}),
        }

    def _converted(self, name: str, value: Any) -> Any:
        if name not in self._hints and not self._takes_more:
            raise _mismatch(f"The function has no parameter {name!r}.")
        hint = self._hints.get(name, Any)
        if hint is Any:
            return value
        if type(value) is float and value.is_integer():
            value = int(value)  # JSON Schema takes 3.0 for an integer, and so has the Loop
        try:
            return msgspec.convert(value, hint, str_keys=True, dec_hook=_build)
        except Exception as error:  # the hinted class may raise anything
            raise _mismatch(f"Parameter {name!r}: {error}.") from None


def _hint(parameter: inspect.Parameter, scope: dict[str, Any]) -> Any:
    """Any, for a hint that names what only a type checker sees, or that JSON cannot tell apart."""
    if parameter.annotation is parameter.empty:
        return Any
    alone = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        hint = get_type_hints(alone, scope, include_extras=True)["it"]
        msgspec.inspect.type_info(hint)
    except (NameError, TypeError):
        return Any
    return hint


def _build(kind: Any, value: Any) -> Any:
    """Pydantic models, and classes such as Path that are made from one value."""
    return value if isinstance(value, kind) else getattr(kind, "model_validate", kind)(value)


def plain(value: Any) -> Any:
    """The way back, for what a function returns: pydantic models, paths and NumPy's values."""
    for method in ("model_dump", "__fspath__", "tolist"):
        if hasattr(value, method):
            return getattr(value, method)()
    raise TypeError(f"{type(value).__name__} is not JSON")


def _schema_of(kind: Any) -> dict[str, Any]:
    return {"title": kind.__name__, **({"type": "object"} if hasattr(kind, "model_fields") else {})}


def _mismatch(message: str) -> ActionFailed:
    return ActionFailed(message, code="ERR_PARAMS_MISMATCH", retryable=False)
