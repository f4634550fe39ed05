"""Reads users' YAML within bounds, and finds the line of a mistake."""

import re
from typing import Any

import msgspec
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from brainloop.domain import limits
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.payloads import encode

Path = tuple[str | int, ...]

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


def load(text: str, file: str, code: str, what: str) -> tuple[Node, Any]:
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(text)
        if not isinstance(root, MappingNode):
            raise YAMLError(f"{what} is a mapping that starts with `name:`")
        _refuse_expansion(root)
        return root, msgspec.json.decode(encode(yaml.constructor.construct_document(root)))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise BrainLoopError(code, f"{file}:{line}: {error.problem}") from None
    except _UNREADABLE as error:
        raise BrainLoopError(code, f"{file}:1: {error}") from None


def split(error: msgspec.ValidationError) -> tuple[str, Path]:
    message, _, where = str(error).partition(" - at ")
    parts = re.findall(r"\.(\w+)|\[(\d+|\.\.\.)\]", where)
    return message, tuple(key or (int(at) if at.isdigit() else at) for key, at in parts)


def known_keys(shape: type) -> set[str]:
    sections = msgspec.json.schema(shape)["$defs"].values()
    return {key for section in sections for key in section["properties"]}


def line_of(node: Node, path: Path) -> int:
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
