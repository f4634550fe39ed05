"""Reads a policy's text. Every mistake is named by file and line."""

import re
from functools import lru_cache
from typing import Any

import msgspec

from brainloop.domain import limits
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.policy import Action, Policy, Reflex, Stage
from brainloop.domain.policy_lint import mistakes, suggestion
from brainloop.domain.yaml_file import Path, known_keys, line_of, load, split


@lru_cache(maxsize=64)
def parse_policy(text: str, file: str = "policy") -> Policy:
    if len(text.encode(errors="replace")) > limits.POLICY_BYTES:
        raise BrainLoopError("ERR_TOO_LARGE", f"{file} is over {limits.POLICY_BYTES:,} bytes.")
    root, data = load(text, file, "ERR_POLICY_INVALID", "a policy")
    try:
        policy = msgspec.convert(data, Policy)
        found = list(mistakes(policy, data))
    except msgspec.ValidationError as error:
        found = [_locate(data, error)]
    if found:
        lines = (f"{file}:{line_of(root, path)}: {message}" for path, message in found[:20])
        raise BrainLoopError("ERR_POLICY_INVALID", "\n".join(lines))
    return policy


_ENTRIES: dict[str | int, Any] = {"actions": Action, "stages": Stage | None, "reflexes": Reflex}


def _locate(data: Any, error: msgspec.ValidationError) -> tuple[Path, str]:
    message, path = split(error)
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
        hint = suggestion(unknown[1], known_keys(Policy))
        return (*path, unknown[1]), f"unknown key {unknown[1]!r} in {where or 'the policy'}.{hint}"
    return path, f"{where or 'the policy'}: {message}"
