"""A project's policies, halts, outages and keys."""

from brainloop.domain import project as projects
from brainloop.domain import requests, views
from brainloop.domain.describe import policy_view
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.project import Project
from brainloop.domain.requests import Nothing
from brainloop.domain.values import from_ns
from brainloop.domain.views import Caller
from brainloop.server import keys
from brainloop.server.backend import Backend


class Projects(Backend):
    def policies(self, caller: Caller, _: Nothing) -> list[views.PolicyView]:
        """Every policy version, oldest first."""
        project = self._project(caller)
        return [policy_view(project, version) for version in project.versions.values()]

    def apply_policy(self, caller: Caller, request: requests.PolicyText) -> views.PolicyView:
        """Puts a policy in force as a new version, unless that needs a second person."""
        text, file = request.text, request.file
        name = parse_policy(text, file).name
        project = self._change(caller, lambda it: projects.apply_policy(it, text, file))
        return policy_view(project, projects.current_version(project, name, text))

    def approve_policy(self, caller: Caller, _: Nothing, version: str) -> views.PolicyView:
        """The second person's yes to a change that waits."""
        project = self._change(
            caller, lambda it: [projects.confirm_policy(it, version, caller.name)]
        )
        return policy_view(project, project.versions[version])

    def roll_back_policy(
        self, caller: Caller, request: requests.PolicyRollback
    ) -> views.PolicyView:
        """Takes the newest version out, so that the one before it governs again."""
        version, name = request.version, request.version.rpartition("@")[0]
        project = self._change(caller, lambda it: [projects.roll_back_policy(it, name, version)])
        return policy_view(project, project.versions[version])

    def halts(self, caller: Caller, _: Nothing) -> list[requests.Halt]:
        """The halts in force."""
        return list(self._project(caller).halts.values())

    def halt(self, caller: Caller, halt: requests.Halt) -> list[requests.Halt]:
        """The stop button: halts an agent or one of its actions, or lifts that halt."""
        return list(self._change(caller, lambda it: projects.declare(it, halt)).halts.values())

    def outage(self, caller: Caller, outage: requests.Outage) -> requests.Outage:
        """Declares downtime."""
        self._change(caller, lambda it: projects.declare(it, outage))
        return outage

    def keys(self, caller: Caller, _: Nothing) -> list[views.KeyView]:
        """The keys that are not revoked."""
        return _key_views(self._project(caller))

    def create_key(self, caller: Caller, request: requests.KeyRequest) -> views.NewKey:
        """A key to the caller's project. An agent key's name is its agent."""
        key, name, role = keys.new_key(caller.project), request.name, request.role
        self._change(caller, lambda it: [projects.issue_key(it, name, role, keys.digest_of(key))])
        return views.NewKey(name=name, role=role, project=caller.project, key=key)

    def revoke_keys(self, caller: Caller, request: requests.KeyRevocation) -> list[views.KeyView]:
        """Revokes every key of a name, at once."""
        return _key_views(self._change(caller, lambda it: [projects.revoke_keys(it, request.name)]))

    def caller(self, caller: Caller, _: Nothing) -> Caller:
        """Whose key this is."""
        return caller


def _key_views(project: Project) -> list[views.KeyView]:
    return [
        views.KeyView(name=key.name, role=key.role, created_at=from_ns(at_ns))
        for key, at_ns in project.keys.values()
    ]
