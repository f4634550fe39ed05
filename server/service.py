"""Every operation of the API, whichever transport asks. The docstrings appear in OpenAPI."""

import logging
import os
import resource
import threading
import time
from contextlib import closing, suppress
from typing import Any

import msgspec
from msgspec import Raw

from brainloop.domain import project as projects
from brainloop.domain import requests, views
from brainloop.domain.describe import policy_view, view_of
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import Ruling
from brainloop.domain.limits import BODY_BYTES, HEAVY_BYTES
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.project import Project
from brainloop.domain.requests import Nothing
from brainloop.domain.values import from_ns
from brainloop.domain.views import Caller
from brainloop.ingest.admit import admit, decode
from brainloop.ingest.dispatch import Clock, Dispatcher
from brainloop.ingest.timers import fire_due
from brainloop.projections.clickhouse import ClickHouse
from brainloop.projections.embedded import Embedded
from brainloop.sdk.operations import Operation
from brainloop.server import keys
from brainloop.server.batches import job_for, replies_from
from brainloop.server.evidence import Evidence
from brainloop.server.figures import Figures
from brainloop.server.incidents import Incidents
from brainloop.server.observing import Observing
from brainloop.server.pipeline import Pipeline
from brainloop.server.reflexes import Reflexes
from brainloop.server.running import Running
from brainloop.server.slas import Slas
from brainloop.server.watchers import Watchers
from brainloop.store.committer import Committer
from brainloop.store.opening import open_store
from brainloop.store.outbox import publish_pending
from brainloop.store.settings import Settings

_TIMER_PAUSE_S = 0.1
_log = logging.getLogger(__name__)


class Service(Slas, Pipeline, Running, Incidents, Evidence, Figures, Observing, Reflexes):
    def __init__(
        self, settings: Settings, clock: Clock = time.time_ns, *, serving: bool = False
    ) -> None:
        """Unless it is `serving`, it stands in for a relay or projector that does not run."""
        self.settings, self.clock, self._serving = settings, clock, serving
        self.committer = Committer(open_store(settings))
        self.clickhouse = self._open_clickhouse()
        self.watchers = Watchers(self.committer.store.recorder)
        self._closing = threading.Event()
        fire_due(self.committer, clock)
        self._timers = threading.Thread(
            target=self._keep_time, name="brainloop-timers", daemon=True
        )
        self._timers.start()

    def close(self) -> None:
        self.watchers.close()
        self._closing.set()
        self._timers.join()
        self.clickhouse.close()
        self.sign_own_events()
        self.committer.close()
        if self.committer.store.written and not self._serving:
            try:
                publish_pending(self.settings)
            except BrainLoopError as error:
                _log.warning("The events are stored, and wait to be published: %s", error)

    def request_from(self, operation: Operation[Any], data: bytes) -> Any:
        if len(data) > BODY_BYTES:
            raise BrainLoopError("ERR_TOO_LARGE", f"A request has {BODY_BYTES:,} bytes at most.")
        holds_free_text = operation.name in ("halt", "outage", "legal_hold")
        return (admit if holds_free_text else decode)(data, operation.request)

    def perform(
        self, operation: Operation[Any], caller: Caller, request: Any, **path: str
    ) -> bytes:
        return msgspec.json.encode(getattr(self, operation.name)(caller, request, **path))

    def commands(self, caller: Caller, batch: requests.Batch) -> list[views.Reply]:
        """Many commands in one trip and one commit, in order, each with its own reply."""
        jobs = [job_for(caller, item, self.clock) for item in batch.commands]
        return replies_from(self.committer.write_all(jobs))

    def intent(
        self, caller: Caller, query: requests.PastViewQuery, intent_id: str
    ) -> views.IntentView:
        """An intent's state, what it waits for, and how far it is from done."""

        def view(dispatcher: Dispatcher) -> views.IntentView:
            stream, store = dispatcher.intent(intent_id), self.committer.store
            if query.at is None:
                return dispatcher.view(stream.state, query)
            if query.at > stream.version:
                message = f"Intent {intent_id!r} has versions 1 to {stream.version}."
                raise BrainLoopError("ERR_NOT_FOUND", message)
            events = (it.event for it in store.history(stream.id, 0, query.at)[::-1])
            named = next((it.policy for it in events if isinstance(it, Ruling)), None)
            policy = dispatcher.world.project.versions.get(named or "")
            return view_of(store.load(stream.id, query.at).state, policy, query)

        return self._read(caller, view)

    def events(self, caller: Caller, query: requests.EventsQuery, intent_id: str) -> list[Raw]:
        """An intent's events, byte for byte as they are stored."""
        stream = self._read(caller, lambda dispatcher: dispatcher.intent(intent_id))
        return [Raw(it) for it in self.committer.store.stored(stream.id, query.after, query.limit)]

    def turns(self, caller: Caller, _: Nothing, conversation: str) -> list[str]:
        """The ids of a conversation's intents, oldest first."""
        return self._read(caller, lambda dispatcher: dispatcher.turns(conversation))

    def rebuild(self, caller: Caller, _: Nothing) -> views.Rebuilt:
        """Drops the ClickHouse tables, and fills them again from the events."""
        sql = "SELECT count() AS n FROM events WHERE project = {project:String}"
        results = self.clickhouse.query(
            [sql], {"project": caller.project}, fresh=True, rebuild=True
        )
        return views.Rebuilt(results.tables[0][0]["n"])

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

    def _open_clickhouse(self) -> ClickHouse:
        if not self.settings.clickhouse:
            return Embedded(self.settings)
        from brainloop.projections.remote import Remote

        return Remote(self.settings, self.committer.store.recorder, helps=not self._serving)

    def _keep_time(self) -> None:
        problem = None
        while not self._closing.wait(_TIMER_PAUSE_S):
            try:
                fire_due(self.committer, self.clock)
                problem = None
            except BrainLoopError as error:
                if problem != (problem := error.message):
                    _log.warning("Timers are held up: %s", error)


def perform_apart(
    settings: Settings, name: str, caller: Caller, request: Any, path: dict[str, str]
) -> bytes:
    """A heavy operation, in a process that has nothing else to do."""
    os.nice(max(0, 5 - os.nice(0)))  # rulings come first
    with suppress(ValueError):  # the host may allow less
        resource.setrlimit(resource.RLIMIT_DATA, (HEAVY_BYTES, resource.RLIM_INFINITY))
    try:
        with closing(Service(settings, serving=True)) as service:
            return msgspec.json.encode(getattr(service, name)(caller, request, **path))
    except MemoryError:
        message = f"It needs more than the limit of {HEAVY_BYTES:,} bytes of memory."
        raise BrainLoopError("ERR_TOO_LARGE", message) from None


def _key_views(project: Project) -> list[views.KeyView]:
    return [
        views.KeyView(name=key.name, role=key.role, created_at=from_ns(at_ns))
        for key, at_ns in project.keys.values()
    ]
