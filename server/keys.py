"""Keys. Only the hash of one is stored, and it opens one project."""

import re
import secrets
from hashlib import sha256

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.views import Caller
from brainloop.sdk.operations import Roles
from brainloop.store.committer import Committer

_PROJECT = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_KEY = re.compile(rf"bl_({_PROJECT})\.[0-9a-f]{{48}}")


def check_project_name(project: str) -> None:
    if not re.fullmatch(_PROJECT, project):
        message = f"{project!r} cannot name a project: use letters, digits, '.', '_' and '-'."
        raise BrainLoopError("ERR_INVALID", message)


def new_key(project: str) -> str:
    return f"bl_{project}.{secrets.token_hex(24)}"


def digest_of(key: str) -> str:
    return sha256(key.encode()).hexdigest()


def authenticate(committer: Committer, key: str) -> Caller:
    if match := _KEY.fullmatch(key):
        project = committer.read(lambda draft: draft.stream(match[1], "project").state)
        if project and (found := project.keys.get(digest_of(key))):
            return Caller(found[0].name, found[0].role, match[1])
    problem = "is unknown or revoked" if key else "is missing: send `Authorization: Bearer KEY`"
    message = f"The key {problem}. `brainloop keys create` makes one."
    raise BrainLoopError("ERR_KEY_INVALID", message)


def authorize(caller: Caller, roles: Roles) -> None:
    if caller.role not in roles:
        message = f"This takes the role {' or '.join(sorted(roles))}, not {caller.role}."
        raise BrainLoopError("ERR_FORBIDDEN", message)
