"""KPIs and lists of intents."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import msgspec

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
from brainloop.domain.requests import Nothing
from brainloop.domain.values import Object
from brainloop.sdk.area import Area, AsyncArea, blocking
from brainloop.sdk.operations import PEOPLE, Operation

if TYPE_CHECKING:
    import pandas

INTENTS = Operation("intents", "GET", "/v1/intents", ListQuery, list[IntentRow], PEOPLE)
COUNT_INTENTS = Operation("count_intents", "GET", "/v1/kpis/count", ListQuery, int, PEOPLE)
AGENTS = Operation("agents", "GET", "/v1/agents", Filter, list[str], PEOPLE)
PERIOD = Operation("period", "GET", "/v1/kpis/period", Filter, Period, PEOPLE)
ACTION_VERSIONS = Operation(
    "action_versions", "GET", "/v1/kpis/action-versions", Filter, list[ActionVersion], PEOPLE
)
POLICY_CHANGES = Operation(
    "policy_changes", "GET", "/v1/kpis/policy-changes", Nothing, list[PolicyChangeView], PEOPLE
)
KPIS: Operation[Any] = Operation("kpis", "GET", "/v1/kpis", KpiQuery, Any, PEOPLE)
KPI_DEFINITIONS = Operation(
    "kpi_definitions", "GET", "/v1/kpis/definitions", Nothing, list[KpiDefinition], PEOPLE
)


class AsyncFigures(AsyncArea):
    async def intents(self, /, **filters: Any) -> list[IntentRow]:
        return await self.connection.call(INTENTS, filter_query(filters))

    async def count_intents(self, /, **filters: Any) -> int:
        return await self.connection.call(COUNT_INTENTS, filter_query(filters))

    async def agents(self, /, **filters: Any) -> list[str]:
        return await self.connection.call(AGENTS, filter_query(filters))

    async def period(self, /, **filters: Any) -> Period:
        return await self.connection.call(PERIOD, filter_query(filters))

    async def action_versions(self, /, **filters: Any) -> list[ActionVersion]:
        return await self.connection.call(ACTION_VERSIONS, filter_query(filters))

    async def policy_changes(self) -> list[PolicyChangeView]:
        return await self.connection.call(POLICY_CHANGES)

    async def kpis(self, /, **filters: Any) -> Any:
        """A dict, or with `by` a list of them. `only` lists the KPIs wanted, which is quicker."""
        only = ",".join(_names(filters.get("only")))
        return await self.connection.call(KPIS, filter_query(filters | {"only": only or None}))

    async def kpi_frame(self, /, **filters: Any) -> "pandas.DataFrame":
        """A row for each group of `by`, or one row."""
        import pandas

        if by := filters.get("by"):
            names = _names(filters.get("only")) or [it.name for it in await self.kpi_definitions()]
            columns = ["group", *names, "as_of", "lag_events"]
            frame = pandas.DataFrame(await self.kpis(**filters), columns=columns)
            return frame.set_index("group").rename_axis(by)
        return pandas.DataFrame([await self.kpis(**filters)])

    async def intent_frame(self, /, **filters: Any) -> "pandas.DataFrame":
        import pandas

        rows = map(msgspec.structs.astuple, await self.intents(**filters))
        return pandas.DataFrame(rows, columns=IntentRow.__struct_fields__)

    async def kpi_definitions(self) -> list[KpiDefinition]:
        return await self.connection.call(KPI_DEFINITIONS)


class Figures(Area):
    intents = blocking(AsyncFigures.intents)
    count_intents = blocking(AsyncFigures.count_intents)
    agents = blocking(AsyncFigures.agents)
    period = blocking(AsyncFigures.period)
    action_versions = blocking(AsyncFigures.action_versions)
    policy_changes = blocking(AsyncFigures.policy_changes)
    kpis = blocking(AsyncFigures.kpis)
    kpi_frame = blocking(AsyncFigures.kpi_frame)
    intent_frame = blocking(AsyncFigures.intent_frame)
    kpi_definitions = blocking(AsyncFigures.kpi_definitions)


def _names(only: Iterable[str] | None) -> list[str]:
    return only.replace(",", " ").split() if isinstance(only, str) else list(only or ())


def filter_query(filters: Object) -> Object:
    tags = [f"{key}={value}" for key, value in (filters.pop("tags", None) or {}).items()]
    given = {name: value for name, value in filters.items() if value is not None}
    return given | {"tag": tags} if tags else given
