"""Given, when and then over the pure `decide`, with a world that lives in memory."""

import json
from contextlib import contextmanager
from itertools import count

import pytest

from brainloop.domain import commands
from brainloop.domain.commands import ActionRequest, StepDecision
from brainloop.domain.decide import decide
from brainloop.domain.envelope import FORMAT, Head, seal, unseal
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import Ruling, Settlement
from brainloop.domain.evolve import evolve
from brainloop.domain.hearing import Context, halt_key
from brainloop.domain.loop import Stamp
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.values import SECOND
from brainloop.replay.reproduce import first_divergence

NOON_NS = 1_790_078_400 * SECOND  # 2026-09-22 12:00 UTC
AGENT = "bot"
ONCE = {"retry_times": 0}
ACTIONS = {
    "look": {"effect": "read", "fallback_plan": ONCE},
    "pay": {"effect": "write", "fallback_plan": ONCE},
    "wire": {"effect": "write", "fallback_plan": ONCE},
    "refund": {"effect": "write", "fallback_plan": ONCE},
    "shred": {"effect": "irreversible", "fallback_plan": ONCE},
}
LARGE = {"id": "large", "clause": "4.2", "action": ["pay", "wire"], "ask": "params.amount > 100"}
ONE_PAYMENT = {"id": "once", "action": ["pay", "wire"], "max_count": 1}


def policy(**sections):
    """A keyword that names an action adds to that action's declaration."""
    actions = {name: declared | sections.pop(name, {}) for name, declared in ACTIONS.items()}
    return parse_policy(json.dumps({"name": "p", "actions": actions, **sections}))


def given(**sections):
    """An open intent under that policy."""
    return World(policy(**sections)).open()


def request(action, constraints=None, plan=None, **params):
    return ActionRequest(
        action_type=action, params=params, constraints=constraints or {}, fallback_plan=plan
    )


@contextmanager
def refused(code):
    with pytest.raises(BrainLoopError) as caught:
        yield caught
    assert caught.value.code == code, caught.value


class Version:
    def __init__(self, version, policy):
        self.version, self.policy = version, policy


class World:
    def __init__(self, policy=None):
        self.at_ns, self.ids = NOON_NS, count(1)
        self.tallies, self.versions, self.cases = {}, {}, {}
        self.governing = self.trial = None
        if policy:
            self.apply(policy)

    def policy(self, version):
        return self.versions[version]

    def tally(self, key):
        return self.tallies.get(key, 0.0)

    def results_until(self, turn):
        return [self.cases[turn.intent_id].loop.results_until(turn.version)]

    def apply(self, policy, trial=False):
        version = Version(f"p@{len(self.versions) + 1}", policy)
        self.versions[version.version] = policy
        setattr(self, "trial" if trial else "governing", version)

    def halt(self, action=None, lift=False):
        self.tallies[halt_key(AGENT, action)] = float(not lift)

    def open(self, after=None, **fields):
        intent = commands.Intent(id=f"i{next(self.ids)}", goal="Pay W1", agent=AGENT, **fields)
        case = self.cases[intent.id] = Case(self, intent.id)
        case.send(intent, previous_turn=after)
        return case


class Case:
    """One intent. Each verb returns the Loop's first answer, or else the command."""

    def __init__(self, world, intent_id):
        self.world, self.id, self.loop = world, intent_id, None
        self.history, self.last = [], []

    @property
    def state(self):
        return self.loop.state

    @property
    def running(self):
        return [action.contract for action in self.loop.actions.values() if action.in_flight]

    @property
    def last_ruling(self):
        return [event for event in self.last if isinstance(event, Ruling)][-1]

    def send(self, command, by=AGENT, previous_turn=None):
        world, stamp = self.world, Stamp(self.world.at_ns, by)
        policies = (world.governing, world.trial)
        entries = decide(self.loop, command, Context(stamp, world, *policies, previous_turn))
        for entry in entries:
            self._store(entry, stamp)
        self.loop, self.last = entries[-1].loop, [entry.event for entry in entries]
        return self.last[min(1, len(entries) - 1)]

    def _store(self, entry, stamp):
        head = Head(
            format=FORMAT,
            project="test",
            stream=self.id,
            version=len(self.history) + 1,
            type=entry.event.type,
            at_ns=stamp.at_ns,
            opened_ns=entry.loop.opened_ns,
            actor=stamp.actor,
            state=entry.loop.state,
        )
        self.history.append(unseal(seal(head, entry.event, "salt").data))
        if isinstance(entry.event, Ruling | Settlement):
            self.world.tallies |= entry.event.tallies

    def say(self, shape, by=AGENT, **fields):
        return self.send(shape(id=f"c{next(self.world.ids)}", **fields), by)

    def propose(self, *actions, kind="act", reason="It is next.", **fields):
        return self.say(StepDecision, kind=kind, reason=reason, actions=actions, **fields)

    def act(self, action, **params):
        return self.propose(request(action, **params))

    def start(self, action, **params):
        [contract] = self.act(action, **params).contracts
        return contract

    def do(self, action, output=None, **params):
        contract = self.start(action, **params)
        assert self.report(contract, output=output).outcome == "succeeded"
        return contract

    def report(self, contract, status="SUCCESS", **fields):
        action_id = contract.action_id
        return self.say(commands.StatusReport, action_id=action_id, status=status, **fields)

    def claim(self, contract):
        return self.say(commands.Claim, action_id=contract.action_id)

    def answer(self, step, by="ana", approve=True, **fields):
        self.say(commands.Approval, by, step=step, approve=approve, **fields)
        return next(it for it in self.last if isinstance(it, Ruling | Settlement))

    def reconcile(self, contract, happened, by="ana", **fields):
        action_id = contract.action_id
        return self.say(
            commands.Reconciliation, by, action_id=action_id, happened=happened, **fields
        )

    def control(self, do, **fields):
        return self.say(commands.Control, "ana", do=do, **fields)

    def wait(self, seconds):
        """Lets time pass, and fires the timer if it is due."""
        self.world.at_ns += int(seconds * SECOND)
        if self.loop.due_ns and self.loop.due_ns <= self.world.at_ns:
            return self.say(commands.Tick, "(timer)")
        return None

    def divergence(self, instead=None):
        return first_divergence(self.id, self.history, self.world, instead)

    def folded(self):
        loop = None
        for recorded in self.history:
            loop = evolve(loop, recorded.event, recorded.stamp)
        return loop
