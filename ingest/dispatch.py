"""Takes one command to its Loop, and stages what follows. Runs inside the write lock."""

from collections.abc import Callable
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from brainloop.domain.commands import (
    Claim,
    Command,
    Intent,
    Run,
    StatusReport,
    StepDecision,
    TacticalAnswer,
    TacticalRequest,
    Tick,
    Traced,
    Verdict,
)
from brainloop.domain.decide import decide
from brainloop.domain.describe import answer_to, view_of
from brainloop.domain.envelope import Recorded
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import LoopEvent, Ruling, Settlement, TurnLinked
from brainloop.domain.hearing import Context
from brainloop.domain.loop import Loop, Stamp
from brainloop.domain.project import Project, ProjectEvent
from brainloop.domain.requests import ViewQuery
from brainloop.domain.streams import CONVERSATION, INTENT, PROJECT, TALLY, TallySet, TurnAdded
from brainloop.domain.values import to_ns
from brainloop.domain.views import Answer, Caller, IntentView
from brainloop.store.draft import Draft
from brainloop.store.streams import Stream
from brainloop.store.world import StoredWorld

Clock = Callable[[], int]

TIMER = "(timer)"
_OF_AN_AGENT = (Intent, StepDecision, Claim, StatusReport, TacticalRequest, TacticalAnswer, Traced)
_MOST_EVENTS_A_COMMAND = 16


class Handled(Struct):
    answer: Answer
    duplicate: bool


class Dispatcher:
    """Acts for one caller, on one draft."""

    def __init__(self, draft: Draft, caller: Caller, clock: Clock) -> None:
        self._draft, self._caller, self._clock = draft, caller, clock
        self._stream = partial(draft.stream, caller.project)
        self.world = StoredWorld(self._stream)

    def open(self, intent: Intent) -> Handled:
        intent = self._with_agent(intent)
        stream = self._stream(INTENT + intent.id)
        if stream.state:
            return self._repeat(stream, intent, 1)
        return self._decide(stream, intent, intent)

    def send(self, intent_id: str, command: Command) -> Handled:
        if not command.id:
            raise BrainLoopError("ERR_INVALID", "A command needs an `id`, so that a retry is safe.")
        stream = self.intent(intent_id)
        loop: Loop = stream.state
        if version := loop.commands.get(command.id):
            return self._repeat(stream, command, version)
        return self._decide(self.fire_timers(stream), loop.intent, command)

    def observe(self, run: Run) -> Handled:
        """A run that is there already keeps its labels, and gains only what is new in it."""
        intent = self._with_agent(replace(run.intent, observed=True))
        if run.verdict and self._caller.role == "agent":
            raise BrainLoopError("ERR_FORBIDDEN", "An agent's key cannot give a verdict.")
        stream = self._stream(INTENT + intent.id)
        known: Loop | None = stream.state
        if known and not (known.intent.observed and known.intent.goal == intent.goal):
            raise BrainLoopError("ERR_ID_REUSED", f"Id {intent.id!r} belongs to another intent.")
        stream = self.intent(intent.id) if known else self._stage(stream, intent, intent)
        history = self._draft.history(stream, 0, stream.version) if known else []
        recorded = {it.head.command: it.event for it in history[1:]}
        commands: list[Command] = [*run.spans, run.verdict] if run.verdict else [*run.spans]
        for command in commands:
            if command.id in recorded:
                _check_same(intent.id, recorded[command.id], command)
            else:
                recorded[command.id] = command
                stream = self._stage(stream, intent, command)
        answer = Answer(id=intent.id, state=stream.state.state, version=stream.version)
        return Handled(answer, duplicate=stream.version == len(history))

    def turns(self, conversation: str) -> list[str]:
        turns: tuple[TurnAdded, ...] = self._stream(CONVERSATION + conversation).state or ()
        visible = [turn for turn in turns if self._may_see(turn.agent)]
        if not visible:
            raise BrainLoopError("ERR_NOT_FOUND", f"There is no conversation {conversation!r}.")
        return [turn.intent_id for turn in sorted(visible, key=lambda turn: turn.started_ns)]

    def judge_conversation(self, conversation: str, verdict: Verdict) -> Handled:
        ids = self.turns(conversation)
        given = (it for it in ids if verdict.id in self.intent(it).state.commands)
        return self.send(next(given, ids[-1]), verdict)

    def fire_timers(self, stream: Stream) -> Stream:
        loop: Loop = stream.state
        due_ns = loop.due_ns
        if due_ns is None or due_ns > self._clock():
            return stream
        return self._stage(stream, loop.intent, Tick(id=f"timer/{loop.version}"))

    def intent(self, intent_id: str) -> Stream:
        stream = self._stream(INTENT + intent_id)
        if stream.state is None or not self._may_see(stream.state.agent):
            raise BrainLoopError("ERR_NOT_FOUND", f"There is no intent {intent_id!r}.")
        return stream

    def view(self, loop: Loop, query: ViewQuery) -> IntentView:
        governing = None if loop.intent.observed else self.world.project.governing(loop.agent)[0]
        return view_of(loop, governing, query)

    def change_project(self, decide: Callable[[Project], list[ProjectEvent]]) -> Project:
        stream, stamp = self._stream(PROJECT), Stamp(self._clock(), self._caller.name)
        for event in decide(self.world.project):
            stream = self._draft.append(stream, event, stamp)
        return stream.state or self.world.project

    def _may_see(self, agent: str) -> bool:
        return self._caller.role != "agent" or agent == self._caller.name

    def _with_agent(self, intent: Intent) -> Intent:
        caller = self._caller
        if caller.role == "agent" and intent.agent not in (None, caller.name):
            message = f"This is the key of agent {caller.name}, not of {intent.agent}."
            raise BrainLoopError("ERR_FORBIDDEN", message)
        if intent.agent is None and caller.local:
            raise BrainLoopError("ERR_INVALID", "Name the intent's `agent`.")
        return replace(intent, agent=intent.agent or caller.name)

    def _decide(self, stream: Stream, intent: Intent, command: Command) -> Handled:
        first = len(self._draft.events)
        self._stage(stream, intent, command)
        caused = [it for it in self._draft.events[first:] if it.head.state]
        return Handled(answer_to(intent.id, caused), duplicate=False)

    def _stage(self, stream: Stream, intent: Intent, command: Command) -> Stream:
        # An intent's times never run backwards, whatever the clock does.
        stamp = Stamp(max(self._clock(), stream.at_ns), self._actor(intent, command))
        policy, trial = (
            (None, None) if intent.observed else self.world.project.governing(intent.agent)
        )
        previous = self._join_conversation(intent, stamp) if command is intent else None
        entries = decide(stream.state, command, Context(stamp, self.world, policy, trial, previous))
        for entry in entries:
            more = entry is not entries[-1]
            stream = self._draft.append(stream, entry.event, stamp, command.id, entry.loop, more)
            if isinstance(entry.event, Ruling | Settlement):
                for key, value in entry.event.tallies.items():
                    event = TallySet(value=value, intent_id=intent.id)
                    self._draft.append(self._stream(TALLY + key), event, stamp)
        return stream

    def _actor(self, intent: Intent, command: Command) -> str:
        if isinstance(command, Tick):
            return TIMER
        if self._caller.local and isinstance(command, _OF_AN_AGENT) and not intent.observed:
            return intent.agent or ""
        return self._caller.name

    def _join_conversation(self, intent: Intent, stamp: Stamp) -> TurnLinked | None:
        if intent.conversation is None:
            return None
        stream, agent = self._stream(CONVERSATION + intent.conversation), intent.agent or ""
        started_ns = to_ns(intent.requested_at) if intent.requested_at else stamp.at_ns
        turn = TurnAdded(intent_id=intent.id, agent=agent, started_ns=started_ns)
        self._draft.append(stream, turn, stamp)
        earlier = [
            it for it in stream.state or () if it.agent == agent and it.started_ns <= started_ns
        ]
        if not earlier:
            return None
        last = max(reversed(earlier), key=lambda it: it.started_ns).intent_id
        return TurnLinked(intent_id=last, version=self._stream(INTENT + last).version)

    def _repeat(self, stream: Stream, command: Command, version: int) -> Handled:
        intent_id = stream.state.intent.id
        caused = self._draft.history(stream, version - 1, _MOST_EVENTS_A_COMMAND)
        _check_same(intent_id, caused[0].event, command)
        return Handled(answer_to(intent_id, _of_first_command(caused)), duplicate=True)


def _of_first_command(events: list[Recorded]) -> list[Recorded]:
    ends = (n for n, it in enumerate(events) if n and not isinstance(it.event, LoopEvent))
    return events[: next(ends, len(events))]


def _check_same(intent_id: str, recorded: object, command: Command) -> None:
    if recorded != command:
        message = f"Id {command.id!r} was used in intent {intent_id!r} for something else."
        raise BrainLoopError("ERR_ID_REUSED", message)
