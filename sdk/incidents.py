"""Replay, diagnosis, what-ifs and backtests."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from brainloop.domain import incidents
from brainloop.domain.commands import StepDecision
from brainloop.domain.requests import Nothing, PolicyText, ReplayRequest
from brainloop.domain.views import ReplayReport
from brainloop.sdk.area import Area, AsyncArea, blocking
from brainloop.sdk.briefing import Brain, Briefing
from brainloop.sdk.figures import filter_query
from brainloop.sdk.files import read_policy
from brainloop.sdk.operations import PEOPLE, Operation

Draft = str | Path | PolicyText

# fmt: off
STEPS = Operation("steps", "GET", "/v1/intents/{intent_id}/steps", Nothing, list[incidents.Step],
                  PEOPLE)
DIFF = Operation("diff", "GET", "/v1/intents/{intent_id}/diff", incidents.Pair, incidents.Diff,
                 PEOPLE)
EXPLAIN = Operation("explain", "GET", "/v1/intents/{intent_id}/explanation", Nothing,
                    incidents.Explanation, PEOPLE)
CAUSES = Operation("causes", "GET", "/v1/causes", incidents.CausesQuery, incidents.Causes, PEOPLE,
                   heavy=True)
WHAT_IF = Operation("what_if", "POST", "/v1/intents/{intent_id}/what-ifs", incidents.WhatIfRequest,
                    incidents.WhatIf, PEOPLE, heavy=True)
REPLAY = Operation("replay", "POST", "/v1/replays", ReplayRequest, ReplayReport, PEOPLE, heavy=True)
BACKTEST = Operation("backtest", "POST", "/v1/backtests", incidents.BacktestRequest,
                     incidents.Backtest, PEOPLE, heavy=True)
PROGRESS = Operation("progress", "GET", "/v1/progress", incidents.Watching, incidents.Progress,
                     PEOPLE)
# fmt: on


class AsyncIncidents(AsyncArea):
    async def steps(self, intent_id: str) -> list[incidents.Step]:
        """The Brain was shown `intent(intent_id, at=step.version - 1)` and `step.environment`."""
        return await self.connection.call(STEPS, intent_id=intent_id)

    async def diff(self, intent_id: str, other: str | None = None) -> incidents.Diff:
        """With a right run of the same task, unless `other` is named."""
        return await self.connection.call(DIFF, incidents.Pair(other=other), intent_id=intent_id)

    async def explain(self, intent_id: str) -> incidents.Explanation:
        return await self.connection.call(EXPLAIN, intent_id=intent_id)

    async def causes(self, /, **filters: Any) -> incidents.Causes:
        """Takes the filters of `kpis`, and `limit`: how many of the newest incidents to read."""
        return await self.connection.call(CAUSES, filter_query(filters))

    async def what_if(
        self,
        intent_id: str,
        *,
        policy: Draft | None = None,
        brain: Brain | None = None,
        max_steps: int = 100,
    ) -> incidents.WhatIf:
        """`brain` is called here, up to `max_steps` times. Its actions get the recorded reports."""
        text = read_policy(policy) if policy else None
        request = incidents.WhatIfRequest(policy=text, proposals=() if brain else None)
        while True:
            found = await self.connection.call(WHAT_IF, request, intent_id=intent_id)
            made = request.proposals or ()
            if not (brain and found.stopped == "brain" and len(made) < max_steps):
                return found
            decision = await self.connection.pace.call(brain, _briefing(found))
            if not isinstance(decision, StepDecision):
                raise TypeError(f"A Brain returns a StepDecision, not {decision!r}")
            made = (*made, replace(decision, id=""))
            request = replace(request, proposals=made, used_by_others=found.used_by_others)

    async def replay(
        self,
        intent_id: str | None = None,
        *,
        policy: Draft | None = None,
        progress_id: str | None = None,
    ) -> ReplayReport:
        """One intent or all. With a `policy`, under that in place of the recorded versions."""
        text = read_policy(policy) if policy else None
        request = ReplayRequest(intent_id=intent_id, policy=text, progress_id=progress_id)
        return await self.connection.call(REPLAY, request)

    async def backtest(
        self, draft: Draft, /, *, progress_id: str | None = None, **filters: Any
    ) -> incidents.Backtest:
        """Takes the filters of `kpis`."""
        request = {
            "policy": read_policy(draft),
            "filter": filter_query(filters),
            "progress_id": progress_id,
        }
        return await self.connection.call(BACKTEST, request)

    async def progress(self, progress_id: str) -> incidents.Progress:
        """Of the replay or backtest that was given this id: 16 to 64 random hex digits."""
        return await self.connection.call(PROGRESS, {"progress_id": progress_id})


def _briefing(found: incidents.WhatIf) -> Briefing:
    view = found.intent
    outputs = {name: iter(results) for name, results in view.results.items()}
    done = [replace(it, output=next(outputs[it.action_type])) for it in view.done]
    return Briefing(view, defaultdict(list, view.results), found.environment, done)


class Incidents(Area):
    steps = blocking(AsyncIncidents.steps)
    diff = blocking(AsyncIncidents.diff)
    explain = blocking(AsyncIncidents.explain)
    causes = blocking(AsyncIncidents.causes)
    what_if = blocking(AsyncIncidents.what_if)
    replay = blocking(AsyncIncidents.replay)
    backtest = blocking(AsyncIncidents.backtest)
    progress = blocking(AsyncIncidents.progress)
