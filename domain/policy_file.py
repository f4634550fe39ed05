"""Reads a policy's text. Every mistake is named by file and line."""

import re
from functools import lru_cache
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from brainloop.domain import limits
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.payloads import encode
from brainloop.domain.policy import Action, Policy, Reflex, Stage
from brainloop.domain.policy_lint import Path, mistakes, suggestion

# The YAML library lets the last three out for a bad tag, key or version.
_UNREADABLE = (
    YAMLError,
    RecursionError,
    ValueError,
    BrainLoopError,
    KeyError,
    TypeError,
    AssertionError,
)
_EXPANDED_CHARACTERS = 16 * limits.POLICY_BYTES


@lru_cache(maxsize=64)
def parse_policy(text: str, file: str = "policy") -> Policy:
    if len(text.encode(errors="replace")) > limits.POLICY_BYTES:
        raise BrainLoopError("ERR_TOO_LARGE", f"{file} is over {limits.POLICY_BYTES:,} bytes.")
    root, data = _load(text, file)
    try:
        policy = msgspec.convert(data, Policy)
        found = list(mistakes(policy, data))
    except msgspec.ValidationError as error:
        found = [_locate(data, error)]
    if found:
        lines = (f"{file}:{_line(root, path)}: {message}" for path, message in found[:20])
        raise BrainLoopError("ERR_POLICY_INVALID", "\n".join(lines))
    return policy


def _load(text: str, file: str) -> tuple[Node, Any]:
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(text)
        if not isinstance(root, MappingNode):
            raise YAMLError("a policy is a mapping that starts with `name:`")
        _refuse_expansion(root)
        return root, msgspec.json.decode(encode(yaml.constructor.construct_document(root)))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise BrainLoopError("ERR_POLICY_INVALID", f"{file}:{line}: {error.problem}") from None
    except _UNREADABLE as error:
        raise BrainLoopError("ERR_POLICY_INVALID", f"{file}:1: {error}") from None


def _refuse_expansion(root: Node) -> None:
    waiting, characters = [root], 0
    for _ in range(limits.POLICY_NODES):
        if not waiting:
            return
        node = waiting.pop()
        if isinstance(node, MappingNode):
            _refuse_repeated_keys(node)
            waiting += [part for pair in node.value for part in pair]
        elif isinstance(node, SequenceNode):
            waiting += node.value
        elif (characters := characters + len(node.value)) > _EXPANDED_CHARACTERS:
            raise YAMLError(f"it expands to more than {_EXPANDED_CHARACTERS:,} characters")
        if len(waiting) > limits.POLICY_NODES:
            break
    raise YAMLError(f"it expands to more than {limits.POLICY_NODES:,} values")


def _refuse_repeated_keys(mapping: MappingNode) -> None:
    """The library stops looking for them in a mapping that merges another with `<<`."""
    seen = set()
    for key in (key for key, _ in mapping.value if isinstance(key.value, str)):
        if key.value in seen:
            problem = f"duplicate key {key.value!r}"
            raise MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        seen.add(key.value)


_ENTRIES: dict[str | int, Any] = {"actions": Action, "stages": Stage | None, "reflexes": Reflex}


def _locate(data: Any, error: msgspec.ValidationError) -> tuple[Path, str]:
    message, path = _split(error)
    # msgspec writes `[...]` for any key of a mapping, so find the entry that fails.
    if len(path) > 1 and path[1] == "..." and (shape := _ENTRIES.get(path[0])):
        for name, entry in data[path[0]].items():
            try:
                msgspec.convert(entry, shape)
            except msgspec.ValidationError:
                path = (path[0], name, *path[2:])
                break
    where = ".".join(str(part) for part in path if isinstance(part, str))
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", message, re.S):
        hint = suggestion(unknown[1], _known_keys())
        return (*path, unknown[1]), f"unknown key {unknown[1]!r} in {where or 'the policy'}.{hint}"
    return path, f"{where or 'the policy'}: {message}"


def _split(error: msgspec.ValidationError) -> tuple[str, Path]:
    message, _, where = str(error).partition(" - at ")
    parts = re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", where)
    return message, tuple(key or (int(at) if at.isdigit() else at) for key, at in parts)


def _known_keys() -> set[str]:
    sections = msgspec.json.schema(Policy)["$defs"].values()
    return {key for section in sections for key in section["properties"]}


def _line(node: Node, path: Path) -> int:
    line: int = node.start_mark.line
    for part in path:
        if isinstance(node, SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line
        elif isinstance(node, MappingNode):
            for key, value in node.value:
                if key.value == part:
                    node, line = value, key.start_mark.line
                    break
    return line + 1
