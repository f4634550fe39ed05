"""Verdicts from tables, and policies drafted from history."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

from brainloop.domain import limits
from brainloop.domain.drafts import DraftRequest, PolicyDraft
from brainloop.domain.reviews import RowOutcome, VerdictRow, VerdictRows
from brainloop.domain.values import Object
from brainloop.sdk.area import Area, AsyncArea, blocking
from brainloop.sdk.figures import filter_query
from brainloop.sdk.operations import APPROVERS, PEOPLE, Operation

# fmt: off
VERDICTS = Operation("verdicts", "POST", "/v1/verdicts", VerdictRows, list[RowOutcome], APPROVERS,
                     heavy=True)
DRAFT_POLICY = Operation("draft_policy", "POST", "/v1/policy-drafts", DraftRequest, PolicyDraft,
                         PEOPLE, heavy=True)
# fmt: on


class AsyncObserving(AsyncArea):
    async def verdicts(
        self, rows: Iterable[VerdictRow | Object], *, match: str | None = None
    ) -> list[RowOutcome]:
        """Each row has a `key` and a `verdict`. The key is an intent's id, or `match`'s value."""
        outcomes, rest = [], iter(rows)
        while batch := list(islice(rest, limits.BATCH_COMMANDS)):
            outcomes += await self.connection.call(VERDICTS, {"rows": batch, "match": match})
        return outcomes

    async def draft_policy(
        self, /, *, name: str | None = None, limit: int = 2000, **filters: Any
    ) -> PolicyDraft:
        """From the newest `limit` intents that the filters pick."""
        request = {"filter": filter_query(filters), "name": name, "limit": limit}
        return await self.connection.call(DRAFT_POLICY, request)


class Observing(Area):
    verdicts = blocking(AsyncObserving.verdicts)
    draft_policy = blocking(AsyncObserving.draft_policy)
