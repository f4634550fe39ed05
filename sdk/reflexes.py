"""Reflexes: their firings, verdicts and tuning."""

from typing import Any

from brainloop.domain import reflexes as it
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.views import PolicyView
from brainloop.sdk.area import Area, AsyncArea, blocking
from brainloop.sdk.connection import new_id
from brainloop.sdk.figures import filter_query
from brainloop.sdk.operations import ADMINS, AGENTS, APPROVERS, EVERYONE, PEOPLE, Operation

# fmt: off
REFLEXES = Operation("reflexes", "GET", "/v1/reflexes", it.ReflexQuery,
                     list[it.ReflexFigures], PEOPLE)
RULE = Operation("reflex_rule", "GET", "/v1/reflexes/{name}", it.OfAgent, it.RuleInForce, EVERYONE)
TUNE = Operation("tune_reflex", "GET", "/v1/reflexes/{name}/tuning", it.OfAgent, it.Tuning, PEOPLE,
                 heavy=True)
AMEND = Operation("amend_reflex", "POST", "/v1/reflexes/{name}/exceptions", it.Amendment,
                  PolicyView, ADMINS)
DELIVER = Operation("deliver_firings", "POST", "/v1/firings", it.Delivery, it.Receipt, AGENTS)
FIRINGS = Operation("firings", "GET", "/v1/firings", it.FiringQuery, list[it.Firing], PEOPLE)
JUDGE = Operation("judge_firing", "POST", "/v1/firings/{firing_id}/verdicts", it.FiringVerdict,
                  it.FiringVerdict, APPROVERS)
# fmt: on


class AsyncReflexes(AsyncArea):
    async def reflexes(self, /, **filters: Any) -> list[it.ReflexFigures]:
        """The KPIs of each reflex. `filters` are the fields of ReflexQuery."""
        return await self.connection.call(REFLEXES, filter_query(filters))

    async def firings(self, /, **filters: Any) -> list[it.Firing]:
        """Newest first. `filters` are the fields of FiringQuery."""
        return await self.connection.call(FIRINGS, filter_query(filters))

    async def judge_firing(
        self, /, firing_id: str, verdict: it.Finding, **fields: Any
    ) -> it.FiringVerdict:
        given = {"id": new_id(), "verdict": verdict, **fields}
        return await self.connection.call(JUDGE, given, firing_id=firing_id)

    async def tune_reflex(self, name: str, *, agent: str) -> it.Tuning:
        """Proposes an exception that would prevent false alarms. It changes nothing."""
        return await self.connection.call(TUNE, it.OfAgent(agent=agent), name=name)

    async def apply_tuning(self, tuning: it.Tuning) -> PolicyView:
        if tuning.exception is None:
            raise BrainLoopError("ERR_INVALID", f"There is nothing to apply. {tuning.message}")
        change = it.Amendment(agent=tuning.agent, policy=tuning.policy, exception=tuning.exception)
        return await self.connection.call(AMEND, change, name=tuning.name)

    async def reflex_rule(self, name: str, *, agent: str) -> it.RuleInForce:
        return await self.connection.call(RULE, it.OfAgent(agent=agent), name=name)

    async def deliver_firings(self, delivery: it.Delivery) -> it.Receipt:
        return await self.connection.call(DELIVER, delivery)


class Reflexes(Area):
    reflexes = blocking(AsyncReflexes.reflexes)
    firings = blocking(AsyncReflexes.firings)
    judge_firing = blocking(AsyncReflexes.judge_firing)
    tune_reflex = blocking(AsyncReflexes.tune_reflex)
    apply_tuning = blocking(AsyncReflexes.apply_tuning)
    reflex_rule = blocking(AsyncReflexes.reflex_rule)
    deliver_firings = blocking(AsyncReflexes.deliver_firings)
