"""Commands of a batch as jobs for the group commit."""

from collections.abc import Sequence
from functools import partial

from brainloop.domain.commands import Command, Intent, Run, Verdict
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.requests import Item
from brainloop.domain.reviews import Review
from brainloop.domain.spans import Spans
from brainloop.domain.views import Caller, Reply
from brainloop.ingest.admit import admit
from brainloop.ingest.dispatch import Clock, Handled
from brainloop.ingest.observer import Observer
from brainloop.sdk.operations import AGENTS, APPROVERS, COMMAND_TYPES, CommandType
from brainloop.server import leases
from brainloop.server.keys import authorize
from brainloop.server.problems import problem_of
from brainloop.store.committer import Job
from brainloop.store.draft import Draft

# What `import` makes of OTLP files. These have no route of their own.
_FROM_OTLP = (CommandType("spans", Spans, "", AGENTS), CommandType("review", Review, "", APPROVERS))
_TYPES = {command.name: command for command in (*COMMAND_TYPES, *_FROM_OTLP)}
Order = Command | Run | Review


def job_for(caller: Caller, item: Item, clock: Clock) -> Job[Reply]:
    """Checks and masks now, so that none of that is done inside the write lock."""
    try:
        if item.type not in _TYPES:
            message = f"There is no command {item.type!r}. Use one of: {', '.join(_TYPES)}."
            raise BrainLoopError("ERR_INVALID", message)
        authorize(caller, _TYPES[item.type].roles)
        command: Order = admit(bytes(item.body), _TYPES[item.type].shape)
    except BrainLoopError as error:
        refusal = Reply(problem=problem_of(error))
        return lambda _: refusal
    return partial(_perform, caller, item, command, clock)


def replies_from(results: Sequence[Reply | BrainLoopError]) -> list[Reply]:
    return [it if isinstance(it, Reply) else Reply(problem=problem_of(it)) for it in results]


def _perform(caller: Caller, item: Item, command: Order, clock: Clock, draft: Draft) -> Reply:
    dispatcher = Observer(draft, caller, clock)
    handled = _dispatch(dispatcher, item, command)
    reply = Reply(handled.answer, duplicate=handled.duplicate)
    if handled.answer.state is None:  # a verdict was kept
        return reply
    if item.view or item.lease:
        stream = dispatcher.intent(handled.answer.id)
        if item.view and not (item.type == "decision" and handled.answer.contracts):
            reply.intent = dispatcher.view(stream.state, item.view)
        reply.lease = leases.follow(draft, stream, item, duplicate=handled.duplicate)
    return reply


def _dispatch(dispatcher: Observer, item: Item, command: Order) -> Handled:
    if isinstance(command, Intent):
        return dispatcher.open(command)
    if isinstance(command, Run):
        return dispatcher.observe(command)
    if isinstance(command, Spans):
        return dispatcher.trace(command)
    if item.intent_id is not None:
        if isinstance(command, Verdict):
            command = Review(verdict=command)
        if isinstance(command, Review):
            return dispatcher.review(item.intent_id, command)
        return dispatcher.send(item.intent_id, command)
    if item.conversation is not None and isinstance(command, Verdict):
        return dispatcher.judge_conversation(item.conversation, command)
    raise BrainLoopError("ERR_INVALID", f"A {item.type} needs an `intent_id`.")
