"""KPIs and lists of intents."""

from brainloop.domain.alerts import HEARTBEAT
from brainloop.domain.figures import (
    ActionVersion,
    Filter,
    IntentRow,
    KpiDefinition,
    KpiQuery,
    ListQuery,
    Period,
    PolicyChangeView,
)
from brainloop.domain.project import PolicyChange
from brainloop.domain.requests import Nothing
from brainloop.domain.streams import INTENT, PROJECT
from brainloop.domain.values import Object, from_ns
from brainloop.domain.views import Caller
from brainloop.projections import kpis, lists, queries
from brainloop.projections.downtime import Scope
from brainloop.server.backend import Backend
from brainloop.server.heartbeat import latest_beats
from brainloop.store.draft import Draft


def scope_of(backend: Backend, project: str, now_ns: int) -> Scope:
    def job(draft: Draft) -> Scope:
        opened_ns = tuple(draft.stream(project, it).opened_ns for it in (PROJECT, HEARTBEAT))
        beats = latest_beats(draft)
        return Scope(project, now_ns, opened_ns, (beats.first_ns, beats.last_ns) if beats else None)

    return backend.committer.read(job)


def goal_of(backend: Backend, caller: Caller, intent_id: str) -> str:
    """Content that is encrypted or archived never reaches ClickHouse."""
    return backend.committer.store.goal(f"{caller.project}/{INTENT}{intent_id}")


class Figures(Backend):
    def intents(self, caller: Caller, query: ListQuery) -> list[IntentRow]:
        """Intents, newest first unless told."""
        rows = lists.intents(self.clickhouse, caller.project, query)
        for row in rows:
            row.goal = row.goal or goal_of(self, caller, row.id)
        return rows

    def count_intents(self, caller: Caller, query: ListQuery) -> int:
        """How many intents a list holds, on all of its pages."""
        return lists.count(self.clickhouse, caller.project, query)

    def agents(self, caller: Caller, query: Filter) -> list[str]:
        """The agents that have intents."""
        return lists.agents(self.clickhouse, caller.project, query)

    def period(self, caller: Caller, query: Filter) -> Period:
        """When the first and the last intent started."""
        return lists.period(self.clickhouse, caller.project, query)

    def action_versions(self, caller: Caller, query: Filter) -> list[ActionVersion]:
        """Each version of each action, with a canary apart from the stable version."""
        return lists.action_versions(self.clickhouse, caller.project, query)

    def kpis(self, caller: Caller, query: KpiQuery) -> Object | list[Object]:
        """The KPIs of the intents that the filter picks; with `by`, a list of groups."""
        return queries.kpis(self.clickhouse, scope_of(self, caller.project, self.clock()), query)

    def policy_changes(self, caller: Caller, _: Nothing) -> list[PolicyChangeView]:
        """Each time that a policy version came into force or was rolled back, oldest first."""
        history = self.committer.store.history(f"{caller.project}/{PROJECT}")
        versions = self._project(caller).versions
        return [
            PolicyChangeView(
                do=it.event.do,
                version=it.event.version,
                agents=versions[it.event.version].source.agents,
                actor=it.head.actor,
                at=from_ns(it.head.at_ns),
            )
            for it in history
            if isinstance(it.event, PolicyChange) and not it.event.waits
        ]

    def kpi_definitions(self, caller: Caller, _: Nothing) -> list[KpiDefinition]:
        """What each KPI means."""
        return kpis.definitions()
