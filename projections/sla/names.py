"""The names in an SLA that select nothing.

They get a warning and no error, since an SLA can be written before its agent has done anything.
"""

from collections.abc import Iterator, Sequence

from brainloop.domain.project import Version
from brainloop.domain.sla import Objective, Sla
from brainloop.projections.sla.counting import Counter


def unknown(
    counter: Counter, sla: Sla, idle: Sequence[Objective], versions: Sequence[Version]
) -> Iterator[str]:
    """Only an `idle` objective, which counted nothing, can have a name that is wrong."""
    agent = sla.agent
    # Declared outages count even where no intent is selected.
    if all(it in idle or it.kpi == "downtime" for it in sla.objectives):
        agents = [name for it in versions for name in it.source.agents]
        if agent and (warnings := _check(counter, "agent", agent, agents, None)):
            yield from warnings
            agent = None
        for name, value in sla.tags.items():
            yield from _check(counter, "tag", f"{name}={value}", [], agent)
    its = [it for it in versions if not (agent and it.source.agents) or agent in it.source.agents]
    for action in dict.fromkeys(it.action for it in idle if it.action):
        declared = [name for it in its for name in it.policy.actions]
        yield from _check(counter, "action", action, declared, agent)


def _check(
    counter: Counter, what: str, name: str, declared: list[str], agent: str | None
) -> list[str]:
    if (nearest := counter.nearest(what, name, declared, agent)) == name:
        return []
    whose = f"Agent {agent!r} has" if agent else "There is"
    hint = f" The nearest is {nearest!r}." if nearest else ""
    return [f"{whose} no {what} {name!r} yet, so it selects nothing.{hint}"]
