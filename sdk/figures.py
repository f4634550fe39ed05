"""KPIs and lists of intents."""

from typing import TYPE_CHECKING, Any

import msgspec

from brainloop.domain import requests
from brainloop.domain.values import Object
from brainloop.domain.views import IntentRow, KpiDefinition
from brainloop.sdk.area import Area, AsyncArea, blocking
from brainloop.sdk.operations import PEOPLE, Operation

if TYPE_CHECKING:
    import pandas

INTENTS = Operation("intents", "GET", "/v1/intents", requests.ListQuery, list[IntentRow], PEOPLE)
KPIS: Operation[Any] = Operation("kpis", "GET", "/v1/kpis", requests.KpiQuery, Any, PEOPLE)
KPI_DEFINITIONS = Operation(
    "kpi_definitions", "GET", "/v1/kpis/definitions", requests.Nothing, list[KpiDefinition], PEOPLE
)


class AsyncFigures(AsyncArea):
    async def intents(self, /, **filters: Any) -> list[IntentRow]:
        return await self.connection.call(INTENTS, filter_query(filters))

    async def kpis(self, /, **filters: Any) -> Any:
        """A dict, or with `by` a list of them."""
        return await self.connection.call(KPIS, filter_query(filters))

    async def kpi_frame(self, /, **filters: Any) -> "pandas.DataFrame":
        """A row for each group of `by`, or one row."""
        import pandas

        if by := filters.get("by"):
            names = [it.name for it in await self.kpi_definitions()]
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
    kpis = blocking(AsyncFigures.kpis)
    kpi_frame = blocking(AsyncFigures.kpi_frame)
    intent_frame = blocking(AsyncFigures.intent_frame)
    kpi_definitions = blocking(AsyncFigures.kpi_definitions)


def filter_query(filters: Object) -> Object:
    tags = [f"{key}={value}" for key, value in (filters.pop("tags", None) or {}).items()]
    given = {name: value for name, value in filters.items() if value is not None}
    return given | {"tag": tags} if tags else given
