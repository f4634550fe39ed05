"""Takes one command to its Loop, and stages what follows. Runs inside the write lock."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from brainloop.domain.commands import (
    Claim,
    Command,
    Intent,
    ModelCall,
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
from brainloop.domain.retention import erased
from brainloop.domain.reviews import Review, verdict_for
from brainloop.domain.streams import CONVERSATION, INTENT, PROJECT, TALLY, TallySet, TurnAdded
from brainloop.domain.values import Id, to_ns
from brainloop.domain.views import Answer, Caller, IntentView
from brainloop.ingest.kept import Kept, Tag
from brainloop.store.draft import Draft
from brainloop.store.streams import Stream
from brainloop.store.world import StoredWorld

Clock = Callable[[], int]

TIMER = "(timer)"
KEPT = "KEPT"
_OF_AN_AGENT = (
    *(Intent, StepDecision, ModelCall, Claim, StatusReport),
    *(TacticalRequest, TacticalAnswer, Traced),
)
_EVENTS_AT_A_TIME = 16


class Handled(Struct):
    answer: Answer
    duplicate: bool


class Dispatcher:
    """Acts for one caller, on one draft."""

    def __init__(self, draft: Draft, caller: Caller, clock: Clock) -> None:
        self._draft, self._caller, self._clock = draft, caller, clock
        self._stream = partial(draft.stream, caller.project)
        self.world = StoredWorld(self._stream)

    @property
    def _kept(self) -> Kept:
        return Kept(self._draft, self._caller.project)

    def open(self, intent: Intent) -> Handled:
        intent = self._with_agent(intent)
        stream = self._stream(INTENT + intent.id)
        if stream.state:
            return self._repeat(stream, intent, 1)
        handled = self._decide(stream, intent, intent)
        self._take_kept(intent.id)
        return handled

    def send(self, intent_id: str, command: Command) -> Handled:
        if not command.id:
            raise BrainLoopError("ERR_INVALID", "A command needs an `id`, so that a retry is safe.")
        stream = self.intent(intent_id)
        loop: Loop = stream.state
        if version := loop.commands.get(command.id):
            return self._repeat(stream, command, version)
        if isinstance(command, Traced):
            self._kept.link(command.trace_id, intent_id, self._stamp())
        return self._decide(self.fire_timers(stream), loop.intent, command)

    def review(self, intent_id: str, review: Review) -> Handled:
        """Gives a verdict, or keeps it until what it is about has arrived."""
        stream = self._stream(INTENT + intent_id)
        loop: Loop | None = stream.state
        if loop is None or (_awaits_span(loop, review) and not stream.erased):
            return self.keep(intent_id, review)
        if loop.trace.governed_by:
            return self.review(loop.trace.governed_by, review)
        if verdict := verdict_for(loop, review):
            return self.send(intent_id, verdict)
        return Handled(Answer(id=intent_id, state=loop.state, version=loop.version), duplicate=True)

    def keep(self, whose: str | Tag, review: Review) -> Handled:
        try:
            intent_id = msgspec.convert(whose, Id) if isinstance(whose, str) else ""
        except msgspec.ValidationError:
            raise BrainLoopError("ERR_NOT_FOUND", f"No intent can be {whose[:80]!r}.") from None
        is_new = self._kept.keep(review, whose, self._stamp())
        message = "There is no such intent yet. The verdict is kept, and counts once it arrives."
        answer = Answer(id=intent_id, state=None, version=0, code=KEPT, message=message)
        return Handled(answer, duplicate=not is_new)

    def turns(self, conversation: str) -> list[str]:
        visible = [turn for turn in self._turns(conversation) if self._may_see(turn.agent)]
        if not visible:
            raise BrainLoopError("ERR_NOT_FOUND", f"There is no conversation {conversation!r}.")
        return [turn.intent_id for turn in sorted(visible, key=lambda turn: turn.started_ns)]

    def judge_conversation(self, conversation: str, verdict: Verdict) -> Handled:
        ids = self.turns(conversation)
        given = (it for it in ids if verdict.id in self.intent(it).state.commands)
        return self.review(next(given, ids[-1]), Review(verdict=verdict))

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
        stream, stamp = self._stream(PROJECT), self._stamp()
        for event in decide(self.world.project):
            stream = self._draft.append(stream, event, stamp)
        return stream.state or self.world.project

    def _stamp(self) -> Stamp:
        return Stamp(self._clock(), self._caller.name)

    def _take_kept(self, intent_id: str) -> None:
        """Each verdict is recorded in the name of whoever gave it."""
        loop: Loop = self._stream(INTENT + intent_id).state
        for review, actor in self._kept.take(loop, self._stamp()):
            giver = Caller(actor, "approver", self._caller.project)
            dispatcher, verdict = Dispatcher(self._draft, giver, self._clock), review.verdict
            if verdict and verdict.action_id and verdict.action_id not in loop.action_ids:
                dispatcher.keep(intent_id, review)
            elif verdict:
                with suppress(BrainLoopError):  # its id is taken, which is not the intent's fault
                    dispatcher.review(intent_id, review)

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
        joins = command is intent and not intent.observed
        previous = self._join_conversation(intent, stamp) if joins else None
        entries = decide(stream.state, command, Context(stamp, self.world, policy, trial, previous))
        for entry in entries:
            stream = self._draft.append(stream, entry.event, stamp, command.id, entry.loop)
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

    def _turns(self, conversation: str) -> list[TurnAdded]:
        """The last word on each. One without an agent turned out to be of another conversation."""
        added: tuple[TurnAdded, ...] = self._stream(CONVERSATION + conversation).state or ()
        return [turn for turn in {it.intent_id: it for it in added}.values() if turn.agent]

    def _add_turn(self, conversation: str, turn: TurnAdded, stamp: Stamp) -> None:
        self._draft.append(self._stream(CONVERSATION + conversation), turn, stamp)

    def _join_conversation(self, intent: Intent, stamp: Stamp) -> TurnLinked | None:
        if intent.conversation is None:
            return None
        agent, turns = intent.agent or "", self._turns(intent.conversation)
        started_ns = to_ns(intent.requested_at) if intent.requested_at else stamp.at_ns
        turn = TurnAdded(intent_id=intent.id, agent=agent, started_ns=started_ns)
        self._add_turn(intent.conversation, turn, stamp)
        earlier = [it for it in turns if it.agent == agent and it.started_ns <= started_ns]
        if not earlier:
            return None
        last = max(reversed(earlier), key=lambda it: it.started_ns).intent_id
        return TurnLinked(intent_id=last, version=self._stream(INTENT + last).version)

    def _repeat(self, stream: Stream, command: Command, version: int) -> Handled:
        intent_id = stream.state.intent.id
        caused = self._caused(stream, version)
        if stream.erased and not isinstance(command, Verdict):
            raise erased(intent_id)
        if not stream.erased and caused[0].event != command:
            message = f"Id {command.id!r} was used in intent {intent_id!r} for something else."
            raise BrainLoopError("ERR_ID_REUSED", message)
        return Handled(answer_to(intent_id, caused), duplicate=True)

    def _caused(self, stream: Stream, version: int) -> list[Recorded]:
        """The command at that version, and the Loop's events that answered it."""
        caused: list[Recorded] = []
        for after in range(version - 1, stream.version, _EVENTS_AT_A_TIME):
            for recorded in self._draft.history(stream, after, _EVENTS_AT_A_TIME):
                if caused and not isinstance(recorded.event, LoopEvent):
                    return caused
                caused.append(recorded)
        return caused


def _awaits_span(loop: Loop, review: Review) -> bool:
    """Only the span tells whether an evaluation is of an action, or of the whole intent."""
    under_way = loop.intent.observed and loop.trace.ending is None
    return bool(review.span and under_way and review.span not in loop.trace.spans)
