"""What holds for a whole project: its policies, keys, halts and declared outages."""

from functools import cached_property
from typing import Literal, assert_never

from msgspec import Struct
from msgspec.structs import replace

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.hearing import halt_key
from brainloop.domain.loop import Stamp
from brainloop.domain.payloads import holds_token
from brainloop.domain.policy import Policy
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.requests import Halt, Outage, Role
from brainloop.domain.values import Event


class PolicyProposed(Event, frozen=True, kw_only=True):
    """A new version of a policy."""

    type = "policy.proposed"
    content = ("text",)

    version: str
    agents: tuple[str, ...]
    in_shadow: bool
    text: str


class PolicyChange(Event, frozen=True, kw_only=True):
    """Puts a version in force or takes it out, unless that `waits` for a second person."""

    type = "policy.changed"

    do: Literal["apply", "roll_back"]
    version: str
    waits: str | None = None  # why


class KeyIssued(Event, frozen=True, kw_only=True):
    """An API key, of which only the hash is kept."""

    type = "key.issued"

    name: str
    role: Role
    digest: str


class KeyRevoked(Event, frozen=True, kw_only=True):
    """Every API key of this name is revoked."""

    type = "key.revoked"

    name: str


ProjectEvent = PolicyProposed | PolicyChange | KeyIssued | KeyRevoked | Halt | Outage


class Version(Struct, frozen=True, dict=True):
    source: PolicyProposed
    stamp: Stamp

    @property
    def version(self) -> str:
        return self.source.version

    @property
    def name(self) -> str:
        return self.version.rpartition("@")[0]

    @cached_property
    def policy(self) -> Policy:
        return parse_policy(self.source.text)


class Project(Struct, frozen=True, kw_only=True, dict=True):
    versions: dict[str, Version] = {}
    applied: tuple[str, ...] = ()  # oldest first, less what was rolled back
    waiting: dict[str, tuple[PolicyChange, str]] = {}  # by policy name, with who asked
    keys: dict[str, tuple[KeyIssued, int]] = {}  # by digest, with the time of issue
    halts: dict[str, Halt] = {}
    requests: dict[str, Halt | Outage] = {}

    @cached_property
    def in_force(self) -> list[Version]:
        """Newest first: of each name the last enforcing version, and a shadow applied since."""
        found: list[Version] = []
        for version in (self.versions[it] for it in reversed(self.applied)):
            newer = [it.source.in_shadow for it in found if it.name == version.name]
            if not newer or (newer == [True] and not version.source.in_shadow):
                found.append(version)
        return found

    def governing(self, agent: str | None) -> tuple[Version | None, Version | None]:
        """The version that rules on an agent's steps, and one that runs in shadow beside it."""
        return self._by_agent.get(agent) or self._by_agent[None]

    @cached_property
    def _by_agent(self) -> dict[str | None, tuple[Version | None, Version | None]]:
        named = [agent for it in self.in_force for agent in it.source.agents]
        return {agent: self._claims_on(agent) for agent in (*named, None)}

    def _claims_on(self, agent: str | None) -> tuple[Version | None, Version | None]:
        claims = [it for it in self.in_force if agent in it.source.agents]
        claims += [it for it in self.in_force if not it.source.agents]
        enforcing = next((it for it in claims if not it.source.in_shadow), None)
        shadow = next((it for it in claims if it.source.in_shadow), None)
        return (enforcing, shadow) if enforcing else (shadow, None)


def evolve_project(project: Project | None, event: ProjectEvent, stamp: Stamp) -> Project:
    project = project or Project()
    match event:
        case PolicyProposed():
            version = Version(event, stamp)
            return replace(project, versions={**project.versions, version.version: version})
        case PolicyChange():
            return _changed(project, event, stamp.actor)
        case KeyIssued():
            return replace(project, keys={**project.keys, event.digest: (event, stamp.at_ns)})
        case KeyRevoked():
            keys = {key: it for key, it in project.keys.items() if it[0].name != event.name}
            return replace(project, keys=keys)
        case Halt():
            halts = {**project.halts, halt_key(event.agent, event.action): event}
            halts = {key: halt for key, halt in halts.items() if not halt.lift}
            return replace(project, halts=halts, requests={**project.requests, event.id: event})
        case Outage():
            return replace(project, requests={**project.requests, event.id: event})
        case _:
            assert_never(event)


def apply_policy(project: Project, text: str, file: str) -> list[ProjectEvent]:
    """Applying the text that is in force, or that already waits, changes nothing."""
    policy = parse_policy(text, file)
    if holds_token(text):
        message = f"{file} holds a credential, and policies are kept for ever. Take it out."
        raise BrainLoopError("ERR_POLICY_INVALID", message)
    if any(it.source.text == text for it in _current(project, policy.name)):
        return []
    number = 1 + sum(it.name == policy.name for it in project.versions.values())
    version = f"{policy.name}@{number}"
    proposed = PolicyProposed(
        version=version, agents=policy.agents, in_shadow=policy.shadow, text=text
    )
    change = PolicyChange(do="apply", version=version)
    return [proposed, _guarded(evolve_project(project, proposed, Stamp(0, "")), change)]


def current_version(project: Project, name: str, text: str) -> Version:
    return next(it for it in _current(project, name) if it.source.text == text)


def _current(project: Project, name: str) -> list[Version]:
    current = [it for it in project.in_force if it.name == name]
    if name in project.waiting:
        current.append(project.versions[project.waiting[name][0].version])
    return current


def roll_back_policy(project: Project, name: str | None, version: str | None) -> PolicyChange:
    applied = [it for it in project.in_force if name in (None, it.name)]
    if not applied:
        raise BrainLoopError("ERR_NOT_FOUND", f"No policy{f' {name!r}' * bool(name)} is in force.")
    if version not in (None, applied[0].version):
        message = f"{applied[0].version} is the version to roll back now, not {version}."
        raise BrainLoopError("ERR_STALE", message)
    return _guarded(project, PolicyChange(do="roll_back", version=applied[0].version))


def confirm_policy(project: Project, version: str, actor: str) -> PolicyChange:
    for change, asked_by in project.waiting.values():
        if change.version == version:
            if actor == asked_by:
                message = f"{actor} asked for this change, so someone else must approve it."
                raise BrainLoopError("ERR_SELF_APPROVAL", message)
            return replace(change, waits=None)
    waiting = ", ".join(change.version for change, _ in project.waiting.values()) or "nothing"
    raise BrainLoopError("ERR_NOT_WAITING", f"No change to {version} waits. Waiting: {waiting}.")


def issue_key(project: Project, name: str, role: Role, digest: str) -> KeyIssued:
    """A name can have several keys, so that one can replace another, but only one role."""
    for key, _ in project.keys.values():
        if key.name == name and key.role != role:
            raise BrainLoopError("ERR_ID_REUSED", f"{name} has a key with the role {key.role}.")
    return KeyIssued(name=name, role=role, digest=digest)


def revoke_keys(project: Project, name: str) -> KeyRevoked:
    if not any(key.name == name for key, _ in project.keys.values()):
        raise BrainLoopError("ERR_NOT_FOUND", f"There is no key named {name!r}.")
    return KeyRevoked(name=name)


def declare(project: Project, request: Halt | Outage) -> list[ProjectEvent]:
    if earlier := project.requests.get(request.id):
        if earlier != request:
            raise BrainLoopError("ERR_ID_REUSED", f"Id {request.id!r} was used for something else.")
        return []
    lifts = isinstance(request, Halt) and request.lift and halt_key(request.agent, request.action)
    if lifts and lifts not in project.halts:
        raise BrainLoopError("ERR_NOT_FOUND", "There is no such halt to lift.")
    if isinstance(request, Halt) and request.action and not request.lift:
        _check_declared(project, request.agent, request.action)
    return [request]


def _check_declared(project: Project, agent: str, action: str) -> None:
    """A misspelt halt would stop nothing. Only in shadow can an undeclared action run."""
    governing, _ = project.governing(agent)
    if governing is None or governing.source.in_shadow:
        return
    versions = (it for it in project.versions.values() if it.name == governing.name)
    if not any(action in it.policy.actions for it in versions):
        declared = ", ".join(governing.policy.actions) or "none"
        message = f"Agent {agent} has no action {action!r}. Its actions are: {declared}."
        raise BrainLoopError("ERR_INVALID", message)


def _changed(project: Project, change: PolicyChange, actor: str) -> Project:
    name = project.versions[change.version].name
    waiting = {key: it for key, it in project.waiting.items() if key != name}
    if change.waits:
        return replace(project, waiting={**waiting, name: (change, actor)})
    applied = tuple(it for it in project.applied if it != change.version)
    applied += (change.version,) if change.do == "apply" else ()
    return replace(project, applied=applied, waiting=waiting)


def _guarded(before: Project, change: PolicyChange) -> PolicyChange:
    """Looks at each agent, so that a policy under another name cannot slip past the guard."""
    after = _changed(before, change, "")
    agents = {agent for it in before.versions.values() for agent in it.source.agents}
    for agent in [*sorted(agents), None]:
        old, new = before.governing(agent)[0], after.governing(agent)[0]
        if old is new:
            continue
        if old and old.policy.second_person:
            return replace(change, waits=f"{old.version} asks for a second person")
        known = old.policy.aliases if old else {}
        for alias, value in (new.policy.aliases if new else {}).items():
            if alias not in known or known[alias] != value:
                return replace(change, waits=f"it adds or changes the alias {alias}")
    return change
