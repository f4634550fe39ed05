"""Reflexes: their firings, verdicts and tuning."""

from functools import partial
from typing import TypeVar

from brainloop.domain import limits, reflex_tuning
from brainloop.domain import project as projects
from brainloop.domain import reflexes as it
from brainloop.domain.describe import policy_view
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.loop import Stamp
from brainloop.domain.payloads import encode
from brainloop.domain.values import Event
from brainloop.domain.views import Caller, PolicyView
from brainloop.ingest.admit import admit
from brainloop.projections import reflexes as queries
from brainloop.server.backend import Backend
from brainloop.store.draft import Draft

E = TypeVar("E", bound=Event)
Record = it.Watched | it.Acted | it.FiringVerdict


class Reflexes(Backend):
    def reflexes(self, caller: Caller, query: it.ReflexQuery) -> list[it.ReflexFigures]:
        """Each reflex's reaction time, share filtered and false alarms."""
        return queries.figures(self.clickhouse, caller.project, query)

    def firings(self, caller: Caller, query: it.FiringQuery) -> list[it.Firing]:
        """Firings with their samples, newest first."""
        return queries.firings(self.clickhouse, caller.project, query)

    def reflex_rule(self, caller: Caller, query: it.OfAgent, name: str) -> it.RuleInForce:
        """The rule that a reflex is to follow now."""
        _check_own(caller, query.agent)
        return reflex_tuning.rule_in_force(self._project(caller), query.agent, name)

    def deliver_firings(self, caller: Caller, delivery: it.Delivery) -> it.Receipt:
        """What a reflex has recorded locally. Delivering a record again changes nothing."""
        records: list[Record] = [*delivery.fired, *delivery.acted, *delivery.watched]
        for record in (*delivery.fired, *delivery.watched):
            _check_own(caller, record.agent)
        jobs = [partial(self._record, caller, each.id, _masked(each)) for each in records]
        errors = [error for error in self.committer.write_all(jobs) if error]
        for error in errors:
            if error.code not in ("ERR_ID_REUSED", "ERR_NOT_FOUND"):
                raise error
        return it.Receipt([error.message for error in errors])

    def judge_firing(
        self, caller: Caller, verdict: it.FiringVerdict, firing_id: str
    ) -> it.FiringVerdict:
        """Says whether a firing was right, or a false alarm."""
        self.committer.write(partial(self._record, caller, firing_id, verdict))
        return verdict

    def tune_reflex(self, caller: Caller, query: it.OfAgent, name: str) -> it.Tuning:
        """Looks for the condition behind false alarms, in the newest 10,000 judged firings."""
        version = reflex_tuning.declaring(self._project(caller), query.agent, name)
        judged = it.FiringQuery(name=name, agent=query.agent, verdict="any", limit=limits.LIST_ROWS)
        return reflex_tuning.tune(version, query.agent, name, self.firings(caller, judged)[::-1])

    def amend_reflex(self, caller: Caller, change: it.Amendment, name: str) -> PolicyView:
        """Applies a new version of the policy, in which the reflex has one more exception."""
        project = self._project(caller)
        governing = reflex_tuning.declaring(project, change.agent, name)
        if change.exception in governing.policy.reflexes[name].unless:
            return policy_view(project, governing)
        text = reflex_tuning.with_exception(governing, name, change.exception)

        def amend(now: projects.Project) -> list[projects.ProjectEvent]:
            present = reflex_tuning.declaring(now, change.agent, name).version
            if not present == governing.version == change.policy:
                message = f"{present} governs now, not {change.policy}: tune it again."
                raise BrainLoopError("ERR_STALE", message)
            return projects.apply_policy(now, text, governing.name)

        project = self._change(caller, amend)
        return policy_view(project, projects.current_version(project, governing.name, text))

    def _record(self, caller: Caller, key: str, event: Record, draft: Draft) -> None:
        prefix = it.WATCH if type(event) is it.Watched else it.FIRING
        stream = draft.stream(caller.project, prefix + key)
        known = draft.history(stream, 0, stream.version) if stream.version else []
        first = known[0].event if known else event
        if not isinstance(first, it.Watched):
            raise BrainLoopError("ERR_NOT_FOUND", f"There is no firing {key!r}.")
        _check_own(caller, first.agent)
        for earlier in known:
            if earlier.head.type == event.type and earlier.head.command == event.id:
                if earlier.event == event:
                    return
                message = f"Id {event.id!r} was used for something else."
                raise BrainLoopError("ERR_ID_REUSED", message)
        by_agent = caller.local and not isinstance(event, it.FiringVerdict)
        stamp = Stamp(max(self.clock(), stream.at_ns), first.agent if by_agent else caller.name)
        draft.append(stream, event, stamp, event.id)


def _masked(event: E) -> E:
    return admit(encode(event), type(event))


def _check_own(caller: Caller, agent: str) -> None:
    if caller.role == "agent" and agent != caller.name:
        message = f"This is the key of agent {caller.name}, and that reflex is another's."
        raise BrainLoopError("ERR_FORBIDDEN", message)
