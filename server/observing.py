"""Verdicts from tables, and policies drafted from history."""

import re
from functools import partial

from msgspec.structs import asdict, replace

from brainloop.domain import payloads
from brainloop.domain.commands import Verdict
from brainloop.domain.drafts import DraftRequest, PolicyDraft
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.figures import ListQuery
from brainloop.domain.policy_lint import suggestion
from brainloop.domain.reviews import Review, RowOutcome, VerdictRow, VerdictRows
from brainloop.domain.streams import INTENT
from brainloop.domain.values import Object
from brainloop.domain.views import Caller
from brainloop.ingest.admit import admit
from brainloop.ingest.dispatch import KEPT, Dispatcher
from brainloop.ingest.drafting import Drafter
from brainloop.ingest.labels import id_from
from brainloop.projections import lists
from brainloop.projections.matching import tag_names, tagged
from brainloop.replay.reading import Reader
from brainloop.server.backend import Backend
from brainloop.store.draft import Draft

_ROWS_A_COMMIT = 20  # each loads an intent, and rulings wait meanwhile
_CONVERSATION = "conversation"


class Observing(Backend):
    def verdicts(self, caller: Caller, table: VerdictRows) -> list[RowOutcome]:
        """Many verdicts, by intent or by a tag. One whose intent has not arrived is kept for it.

        A row that says what the last table said of its intent changes nothing.
        """
        table, found = admit(payloads.encode(table), VerdictRows), {}
        if table.match and table.match != _CONVERSATION:
            keys = (row.key for row in table.rows)
            found = tagged(self.clickhouse, caller.project, table.match, keys)
            if not found:
                _check_spelling(table.match, tag_names(self.clickhouse, caller.project))
        jobs = [
            partial(self._give, caller, table.match, it, found.get(it.key)) for it in table.rows
        ]
        outcomes = []
        for start in range(0, len(jobs), _ROWS_A_COMMIT):
            for result in self.committer.write_all(jobs[start : start + _ROWS_A_COMMIT]):
                if isinstance(result, BrainLoopError):
                    result = RowOutcome(outcome="refused", problem=result.message)
                outcomes.append(result)
        return outcomes

    def draft_policy(self, caller: Caller, request: DraftRequest) -> PolicyDraft:
        """A policy that declares the actions of the newest intents, with schemas and timeouts."""
        query = ListQuery(**asdict(request.filter), limit=request.limit)
        ids = [row.id for row in lists.intents(self.clickhouse, caller.project, query)]
        drafter = Drafter()
        for case in Reader(self.settings, self.committer.store, caller.project).cases(ids[::-1]):
            drafter.add(case)
        if not drafter.actions:
            message = "No intent that these filters pick has called a tool."
            raise BrainLoopError("ERR_NOT_FOUND", message)
        return PolicyDraft(drafter.text(request.name), drafter.intents, sorted(drafter.actions))

    def _give(
        self,
        caller: Caller,
        match: str | None,
        row: VerdictRow,
        matches: list[Object] | None,
        draft: Draft,
    ) -> RowOutcome:
        dispatcher, fields = Dispatcher(draft, caller, self.clock), asdict(row)
        key = fields.pop("key")
        verdict = Verdict(id="table", **fields)
        review = Review(how="standing", verdict=verdict)
        if match == _CONVERSATION:
            handled = dispatcher.review(dispatcher.turns(id_from(key))[-1], review)
        elif matches:
            handled = dispatcher.review(_one_of(matches, f"{match} {key}"), review)
        elif match:
            # With no intent to find it by, an erasure would miss the reason.
            bare = replace(review, verdict=replace(verdict, reason=""))
            handled = dispatcher.keep((match, key), bare)
        else:
            known = draft.stream(caller.project, INTENT + id_from(key)).version
            is_trace = not known and re.fullmatch("[0-9A-Fa-f]{32}", key)
            handled = dispatcher.review(key.lower() if is_trace else id_from(key), review)
        if handled.answer.code == KEPT:
            return RowOutcome(outcome="kept")
        intent_id = handled.answer.id
        return RowOutcome(
            outcome="duplicate" if handled.duplicate else "recorded", intent_id=intent_id
        )


def _check_spelling(tag: str, known: list[str]) -> None:
    """Verdicts may come before the first intent with their tag. With a typo they wait for ever."""
    if tag not in known and (hint := suggestion(tag, [*known, _CONVERSATION])):
        raise BrainLoopError("ERR_INVALID", f"No intent has the tag {tag!r}.{hint}")


def _one_of(matches: list[Object], what: str) -> str:
    """A verdict on several turns of one conversation falls on the last."""
    if len({it["conversation"] or (it["id"],) for it in matches}) > 1:
        ids = ", ".join(it["id"] for it in matches[:5])
        message = f"{len(matches):,} intents have {what}, such as {ids}: name one by its intent_id."
        raise BrainLoopError("ERR_INVALID", message)
    return str(matches[-1]["id"])
