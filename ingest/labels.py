"""Other programs' text as an id or a name that can be stored."""

import re
from urllib.parse import quote

from brainloop.domain.values import Json

GOAL_CHARS = 2000
NAME_CHARS = 256
HAND_OFF_TOOLS = ("transfer_to_human_agents",)

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_NOT_IN_IDS = re.compile(r"[/\x00-\x1f\x7f]")


def id_from(text: str) -> str:
    return _NOT_IN_IDS.sub(lambda match: quote(match[0], safe=""), text)


def name_from(value: Json) -> str | None:
    if value is None:
        return None
    text = str(value)[:NAME_CHARS]
    return (text if text.isprintable() else _CONTROL.sub(" ", text)).strip() or None
