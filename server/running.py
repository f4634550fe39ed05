"""The operations of runners and gates."""

import time
from functools import partial

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.hearing import halt_key
from brainloop.domain.loop import Loop
from brainloop.domain.requests import ChangeQuery, LeaseRequests, Nothing
from brainloop.domain.steps import step_view
from brainloop.domain.streams import INTENT, PROJECT
from brainloop.domain.views import Caller, Change, Holder, StepView
from brainloop.harness.pace import Pace
from brainloop.ingest.dispatch import Dispatcher
from brainloop.server import leases
from brainloop.server.backend import Backend
from brainloop.server.watchers import Watchers
from brainloop.store.draft import Draft

_LEASING = {"take": leases.take, "renew": leases.renew, "release": leases.release}


class Running(Backend):
    watchers: Watchers

    def leases(self, caller: Caller, request: LeaseRequests) -> list[Holder]:
        """Takes, renews or releases runners' leases. Each answer says who has it afterwards."""

        def job(draft: Draft) -> list[Holder]:
            intent = Dispatcher(draft, caller, self.clock).intent
            streams = [intent(it.intent_id) for it in request.leases]  # it fails before any write
            asked = zip(request.leases, streams, strict=True)
            return [_LEASING[it.do](draft, stream, it.lease) for it, stream in asked]

        return self.committer.write(job)

    async def change(
        self, caller: Caller, query: ChangeQuery, pace: Pace, intent_id: str
    ) -> Change:
        """A long poll: answers once the intent is past version `since`, or after `wait_s`."""
        give_up_at = time.monotonic() + query.wait_s
        streams = (f"{caller.project}/{INTENT}{intent_id}", f"{caller.project}/{PROJECT}")
        while True:
            with self.watchers.watching(*streams) as woken:
                left_s = give_up_at - time.monotonic()
                if change := self._read(caller, partial(_change, intent_id, query, left_s <= 0)):
                    return change
                await pace.wait(woken, left_s)

    def step(self, caller: Caller, _: Nothing, intent_id: str, step: str) -> StepView:
        """What has become of a step of one action, through amendments and retries."""

        def view(dispatcher: Dispatcher) -> StepView:
            stream = dispatcher.intent(intent_id)
            version = stream.state.commands.get(step)
            if version is None:
                raise BrainLoopError("ERR_NOT_FOUND", f"The intent has no step {step!r}.")
            history = self.committer.store.history(stream.id, version, stream.version - version)
            return step_view(stream.state, step, (it.event for it in history))

        return self._read(caller, view)


def _change(intent_id: str, query: ChangeQuery, late: bool, at: Dispatcher) -> Change | None:
    loop: Loop = at.intent(intent_id).state
    halted = any(map(at.world.tally, _halts_that_matter(loop)))
    if late or loop.version > query.since or (query.halted and not halted):
        return Change(at.view(loop, query), halted)
    return None


def _halts_that_matter(loop: Loop) -> set[str]:
    """The agent's own, those of contracts that wait, and any that caused the last rejection."""
    issued = [it.contract.action_type for it in loop.actions.values() if it.phase == "issued"]
    seen = loop.rejection.seen if loop.rejection else {}
    causes = {key for key in seen if key.startswith(halt_key(loop.agent))}
    return causes | {halt_key(loop.agent, action) for action in (None, *issued)}
