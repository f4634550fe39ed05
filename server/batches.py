"""Commands of a batch as jobs for the group commit."""

from collections.abc import Sequence
from functools import partial

from brainloop.domain.commands import Command, Intent, Run, Verdict
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.requests import Item
from brainloop.domain.views import Caller, Reply
from brainloop.ingest.admit import admit
from brainloop.ingest.dispatch import Clock, Dispatcher, Handled
from brainloop.sdk.operations import COMMAND_TYPES
from brainloop.server import leases
from brainloop.server.keys import authorize
from brainloop.server.problems import problem_of
from brainloop.store.committer import Job
from brainloop.store.draft import Draft

_TYPES = {command.name: command for command in COMMAND_TYPES}


def job_for(caller: Caller, item: Item, clock: Clock) -> Job[Reply]:
    """Checks and masks now, so that none of that is done inside the write lock."""
    try:
        if item.type not in _TYPES:
            message = f"There is no command {item.type!r}. Use one of: {', '.join(_TYPES)}."
            raise BrainLoopError("ERR_INVALID", message)
        authorize(caller, _TYPES[item.type].roles)
        command: Command | Run = admit(bytes(item.body), _TYPES[item.type].shape)
    except BrainLoopError as error:
        refusal = Reply(problem=problem_of(error))
        return lambda _: refusal
    return partial(_perform, caller, item, command, clock)


def replies_from(results: Sequence[Reply | BrainLoopError]) -> list[Reply]:
    """A commit that failed fails the whole request, so that the client sends it again."""
    for result in results:
        if isinstance(result, BrainLoopError) and result.code == "ERR_UNAVAILABLE":
            raise result
    return [it if isinstance(it, Reply) else Reply(problem=problem_of(it)) for it in results]


def _perform(
    caller: Caller, item: Item, command: Command | Run, clock: Clock, draft: Draft
) -> Reply:
    dispatcher = Dispatcher(draft, caller, clock)
    handled = _dispatch(dispatcher, item, command)
    reply = Reply(handled.answer, duplicate=handled.duplicate)
    if item.view and not (item.type == "decision" and handled.answer.contracts):
        reply.intent = dispatcher.view(dispatcher.intent(handled.answer.id).state, item.view)
    if item.lease:
        reply.lease = leases.follow(draft, dispatcher.intent(handled.answer.id), item)
    return reply


def _dispatch(dispatcher: Dispatcher, item: Item, command: Command | Run) -> Handled:
    if isinstance(command, Intent):
        return dispatcher.open(command)
    if isinstance(command, Run):
        return dispatcher.observe(command)
    if item.intent_id is not None:
        return dispatcher.send(item.intent_id, command)
    if item.conversation is not None and isinstance(command, Verdict):
        return dispatcher.judge_conversation(item.conversation, command)
    raise BrainLoopError("ERR_INVALID", f"A {item.type} needs an `intent_id`.")
