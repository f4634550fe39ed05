"""Users' JSON as it is stored: plain, bounded, and with credentials masked."""

import json
import math
import re
from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from itertools import product

import msgspec
from ahocorasick_rs import BytesAhoCorasick, MatchKind

from brainloop.domain import limits
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Json

MASK = "[masked credential]"
_OWN_LEVELS = 3  # how deep a command itself holds a user's value

_KEYS = ("api", "secret", "private", "access")
_TOKENS = ("access", "refresh", "auth", "api", "bearer", "session", "id", "bot")
_WORDS = ("password", "passwd", "passphrase", "secret")
_HEADERS = ("authorization", "cookie")
_SECRET_NAME = (
    rf"(?:{'|'.join(_WORDS)}|(?:{'|'.join(_KEYS)})[_-]?key|(?:{'|'.join(_TOKENS)})[_-]?token)"
).replace("|id|", "|(?<![a-z])id|")
_SECRET_KEY = re.compile(
    rf"(?:{_SECRET_NAME}|(?:^|\.)(?:proxy[_-]|set[_-])?(?:{'|'.join(_HEADERS)}))$", re.I
)
_TOKEN = re.compile(
    r"""(?x)
      \b(?: sk-(?=[\w-]{0,60}?[A-Za-z0-9]{16})[A-Za-z0-9_-]{20,}
          | [sr]k_(?:live|test)_[A-Za-z0-9]{16,}
          | gh[pousr]_[A-Za-z0-9]{30,} | github_pat_\w{30,} | glpat-[\w-]{20,}
          | xox[abprs]-[A-Za-z0-9-]{10,} | (?:AKIA|ASIA)[A-Z0-9]{16}\b | AIza[\w-]{35}
          | hf_[A-Za-z0-9]{30,} | bl_[\w.-]{1,100}\.[0-9a-f]{48}
          | (?<!-)eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]* )
    | (?<=[Bb]earer\ ) (?=[A-Za-z]*[\d_.-]) [\w.~+/-]{16,}=*
    | -----BEGIN[A-Z ]{0,30}PRIVATE\ KEY----- (?:[^-]++|-(?!----))*+
      (?:-----END[A-Z ]{0,30}KEY-----)?
    """
)
# Each keeps its first group: a password in a URL, then `name=value` and `"name": "value"` in text.
_IN_URL = re.compile(r"(://[^/\s:@]{0,200}:)[^/\s@]{1,500}(?=@)")
_ASSIGNED = re.compile(
    rf"""({_SECRET_NAME}=["']?)[^\s&"';,]+|({_SECRET_NAME}\\?["']\s*:\s*\\?["'])[^"'\\]+""", re.I
)
# Lower-case pieces, of which every match above holds one. Up to 64 of them are found in 1 µs a
# kilobyte, where the patterns themselves take 400.
_TOKEN_SIGNS = (
    *("bearer ", "sk-", "k_live_", "k_test_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "glpat-"),
    *("xoxa-", "xoxb-", "xoxp-", "xoxr-", "xoxs-", "github_pat_", "akia", "asia", "aiza", "hf_"),
    *("bl_", ".eyj", "-----begin"),
)
_NAMES = (
    *_WORDS,
    *_HEADERS,
    *map("".join, product(_KEYS, ("", "_", "-"), ["key"])),
    *map("".join, product(_TOKENS, ("", "_", "-"), ["token"])),
)
_AFTER_A_NAME = "=\"'\\"
_NAME_SIGNS = tuple(map("".join, product(_NAMES, _AFTER_A_NAME)))
_NAME_ENDS = tuple(map("".join, product((*_WORDS, *_HEADERS, "key", "token"), _AFTER_A_NAME)))
_ESCAPES = (":\\/", "\\u00")  # in JSON, they could hide one of the others
_SURROGATE = re.compile("[\ud800-\udfff]")
_encode = msgspec.json.Encoder(decimal_format="number").encode


def _finder(*signs: str) -> Callable[[bytes], object]:
    pieces = [sign.encode() for sign in signs]
    return BytesAhoCorasick(pieces, MatchKind.LeftmostFirst).find_matches_as_indexes


_any_signs = _finder(*_TOKEN_SIGNS, *_NAME_ENDS, "://", *_ESCAPES)
_token_signs, _name_signs = _finder(*_TOKEN_SIGNS), _finder(*_NAME_SIGNS)


def parse(data: bytes | str) -> Json:
    """JSON as programs really write it: NaN becomes null, and half an emoji U+FFFD."""
    try:
        try:
            return msgspec.json.decode(data)
        except (msgspec.DecodeError, UnicodeError):
            return _repaired(json.loads(data))
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise BrainLoopError("ERR_INVALID", f"Not valid JSON: {error}.") from None


def parse_or_keep(value: Json) -> Json:
    """Text that is JSON becomes that JSON, so that rules can look inside."""
    try:
        return parse(value) if isinstance(value, str) else value
    except BrainLoopError:
        return value


def encode(value: object) -> bytes:
    try:
        try:
            return _encode(value)
        except UnicodeEncodeError:
            return _encode(_repaired(msgspec.to_builtins(value)))
    except RecursionError:
        raise _too_deep() from None
    except (TypeError, ValueError, msgspec.EncodeError) as error:
        raise BrainLoopError(
            "ERR_INVALID", f"A value cannot be written as JSON: {error}."
        ) from None


def masked(data: bytes) -> bytes:
    """Well-formed JSON with its credentials masked. Refuses what nests too deep."""
    _check_depth(data, limits.NESTING + _OWN_LEVELS)
    return _encode(_mask(parse(data))) if _any_signs(data.lower()) else data


def masked_value(value: Json, encoded: bytes) -> Json:
    """The same for a value that is at hand, and whose depth is known to be within the limit."""
    return _mask(value) if _any_signs(encoded.lower()) else value


def is_shallow(data: bytes, margin: int = 0) -> bool:
    try:
        _check_depth(data, limits.NESTING - margin)
    except BrainLoopError:
        return False
    return True


def holds_mask(value: Json) -> bool:
    return MASK.encode() in _encode(value)


def holds_token(text: str) -> bool:
    return bool(_TOKEN.search(text) or _IN_URL.search(text))


def cut_if_large(value: Json, most: int = limits.OUTPUT_BYTES) -> Json:
    data = encode(value)
    if len(data) <= most:
        _check_depth(data, limits.NESTING)
        return value
    start = data[: most // 8].decode(errors="ignore")
    return {"cut": True, "bytes": len(data), "sha256": sha256(data).hexdigest(), "start": start}


@lru_cache(4096)
def _is_secret(key: str) -> bool:
    return _SECRET_KEY.search(key) is not None


def _mask(value: Json, *, secret: bool = False) -> Json:
    if isinstance(value, str):
        return MASK if secret and value else masked_text(value)
    if isinstance(value, dict):
        return {
            masked_text(key): _mask(item, secret=_is_secret(key[-40:]))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_mask(item, secret=secret) for item in value]
    return MASK if secret and type(value) in (int, float) else value


def masked_text(text: str) -> str:
    if len(text) < 8 or not _any_signs(lower := text.encode().lower()):
        return text
    if _token_signs(lower):
        text = _TOKEN.sub(MASK, text)
    text = _IN_URL.sub(rf"\1{MASK}", text)
    return _ASSIGNED.sub(_mask_assigned, text) if _name_signs(lower) else text


def _mask_assigned(match: re.Match[str]) -> str:
    name = match[1] or match[2]
    return match[0] if match.string.startswith(MASK, match.start() + len(name)) else name + MASK


def _repaired(value: Json) -> Json:
    match value:
        case str():
            return _SURROGATE.sub("\ufffd", value)
        case float() if not math.isfinite(value):
            return None
        case dict():
            return {_repaired(key): _repaired(item) for key, item in value.items()}
        case list() | tuple():
            return [_repaired(item) for item in value]
    return value


def _check_depth(data: bytes, most: int) -> None:
    if data.count(b"[") + data.count(b"{") <= most:
        return
    level = [parse(data)]
    for _ in range(most + 1):
        nests = [
            it.values() if type(it) is dict else it for it in level if type(it) in (dict, list)
        ]
        if not nests:
            return
        level = [item for nest in nests for item in nest]
    raise _too_deep()


def _too_deep() -> BrainLoopError:
    return BrainLoopError("ERR_TOO_LARGE", f"JSON may nest {limits.NESTING} levels deep at most.")
