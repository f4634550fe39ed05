"""A Loop in memory that is answered only from the record. It has no way to execute or write."""

from collections.abc import Iterator, Sequence
from typing import Any, cast

from msgspec.structs import replace

from brainloop.domain.commands import Approval, Command, Input, StatusReport, StepDecision, Tick
from brainloop.domain.decide import decide
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import Ruling, Settlement, TurnLinked
from brainloop.domain.hearing import Context, World
from brainloop.domain.loop import Results, Stamp
from brainloop.domain.policy import Policy, Versioned
from brainloop.domain.values import Event, Object
from brainloop.replay.steps import Case
from brainloop.replay.what_if_commands import RecordedCommand, commands_of, situation_of, topic_of


class WhatIfLoop:
    """It is also the Loop's `World`. `used` is what others had of quotas new to the record."""

    def __init__(
        self, case: Case, policy: Versioned, world: World, used: dict[str, float], new_brain: bool
    ) -> None:
        self._policy, self._world, self._commands = policy, world, commands_of(case)
        self._outside = used.copy()  # the tallies, less this intent's own part
        self._own: dict[str, float] = {}
        for then in reversed(self._commands):
            self._outside |= then.outside
        self._halts: dict[str, float] = {}
        self._opened = opened = case.history[0].stamp
        self._at_ns = min([opened.at_ns, *(at_ns for _, at_ns in case.span_starts.values())])
        context = Context(Stamp(self._at_ns, opened.actor), self, policy, None, case.previous_turn)
        intent = replace(case.intent, observed=False, gated=case.intent.gated or bool(case.story))
        if new_brain:  # it proposes whole steps, as under a runner
            intent = replace(intent, gated=False, in_shadow=False)
        entries = decide(None, intent, context)
        self.events: list[tuple[Event, int]] = [(it.event, self._at_ns) for it in entries]
        self.loop = entries[-1].loop
        self.environment: Object = {}  # what the recorded Brain was shown at the same turn

    def policy(self, version: str) -> Policy:
        return self._policy.policy

    def tally(self, key: str) -> float:
        if key.startswith("halt"):
            return self._halts.get(key, 0.0)
        return max(0.0, round(self._outside.get(key, 0.0) + self._own.get(key, 0.0), 9))

    def results_until(self, turn: TurnLinked) -> list[Results]:
        return self._world.results_until(turn)

    def with_recorded_brain(self) -> None:
        """Stops where that Brain would meet a situation that it never met."""
        for then in self._commands:
            if not isinstance(then.command, StepDecision):
                self._answer(then, in_time=True)
                continue
            self.environment = then.command.environment
            if self.loop.ending or then.situation != situation_of(self.loop):
                return
            self._send(replace(then.command, based_on=None), then)

    def with_proposals(self, proposals: Sequence[StepDecision]) -> None:
        """Each recorded answer is given once, wherever it fits."""
        recorded = [it for it in self._commands if isinstance(it.command, StepDecision)]
        answers = [it for it in self._commands if not isinstance(it.command, StepDecision)]
        recorded = recorded or [RecordedCommand(StepDecision(kind="reason"), self._opened, 0)]
        for turn, given in enumerate([*proposals, None]):
            while used := next((it for it in answers if self._answer(it, it.turn <= turn)), None):
                answers.remove(used)
            then = recorded[min(turn, len(recorded) - 1)]
            self.environment = cast(StepDecision, then.command).environment
            if given is None or self.loop.state != "running":
                return
            shown = given.environment or self.environment
            self._send(
                replace(given, id=f"step-{turn + 1}", based_on=None, environment=shown), then
            )

    def _answer(self, then: RecordedCommand, in_time: bool) -> bool:
        for command in self._fitting(then, in_time):
            try:
                self._send(command, then)
            except BrainLoopError:  # it does not fit after all
                continue
            return True
        return False

    def _fitting(self, then: RecordedCommand, in_time: bool) -> Iterator[Command]:
        command, loop = cast(Any, then.command), self.loop
        if isinstance(command, Input):
            if loop.questions or (in_time and command.step is None):
                yield replace(
                    command, step=command.step if command.step in loop.questions else None
                )
        elif then.topic is None:
            due = not isinstance(command, Tick) or 0 < (loop.due_ns or 0) <= then.stamp.at_ns
            if in_time and due:
                yield command
        else:
            field = "step" if isinstance(command, Approval) else "action_id"
            keys = [key for key, it in loop.holds.items() if topic_of(it) == then.topic]
            keys += [key for key, it in loop.actions.items() if it.fingerprint == then.topic]
            if getattr(command, field) in keys:
                yield command
                return
            anew = {"attempt": None} if isinstance(command, StatusReport) else {}
            yield from (replace(command, **{field: key}, **anew) for key in keys)

    def _send(self, command: Command, then: RecordedCommand) -> None:
        stamp = Stamp(max(then.stamp.at_ns, self._at_ns), then.stamp.actor)
        self._outside |= then.outside
        self._halts = then.outside
        entries = decide(self.loop, command, Context(stamp, self, self._policy))
        self.loop, self._at_ns = entries[-1].loop, stamp.at_ns
        for entry in entries:
            self.events.append((entry.event, stamp.at_ns))
            if isinstance(entry.event, Ruling | Settlement):
                for key, value in entry.event.tallies.items():
                    self._own[key] = value - self._outside.get(key, 0.0)
