"""KPIs and lists of intents."""

from brainloop.domain import requests, views
from brainloop.domain.requests import Nothing
from brainloop.domain.streams import PROJECT
from brainloop.domain.values import Object
from brainloop.domain.views import Caller
from brainloop.projections import kpis, queries
from brainloop.server.backend import Backend


class Figures(Backend):
    def intents(self, caller: Caller, query: requests.ListQuery) -> list[views.IntentRow]:
        """Intents, newest first."""
        return queries.intents(self.clickhouse, caller.project, query)

    def kpis(self, caller: Caller, query: requests.KpiQuery) -> Object | list[Object]:
        """The KPIs of the intents that the filter picks; with `by`, a list of groups."""
        project = self.committer.read(lambda draft: draft.stream(caller.project, PROJECT))
        return queries.kpis(self.clickhouse, caller.project, project.opened_ns, query, self.clock())

    def kpi_definitions(self, caller: Caller, _: Nothing) -> list[views.KpiDefinition]:
        """What each KPI means."""
        return kpis.definitions()
