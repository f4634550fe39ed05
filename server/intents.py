"""Commands to intents, and what one intent holds."""

from msgspec import Raw

from brainloop.domain import requests, views
from brainloop.domain.describe import view_of
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import Ruling
from brainloop.domain.requests import Nothing
from brainloop.domain.views import Caller
from brainloop.ingest.dispatch import Dispatcher
from brainloop.server.backend import Backend
from brainloop.server.batches import job_for, replies_from


class Intents(Backend):
    def commands(self, caller: Caller, batch: requests.Batch) -> list[views.Reply]:
        """Many commands in one trip and one commit, in order, each with its own reply."""
        jobs = [job_for(caller, item, self.clock) for item in batch.commands]
        return replies_from(self.committer.write_all(jobs))

    def intent(
        self, caller: Caller, query: requests.PastViewQuery, intent_id: str
    ) -> views.IntentView:
        """An intent's state, what it waits for, and how far it is from done."""

        def view(dispatcher: Dispatcher) -> views.IntentView:
            stream, store = dispatcher.intent(intent_id), self.committer.store
            if query.at is None:
                return dispatcher.view(stream.state, query)
            if query.at > stream.version:
                message = f"Intent {intent_id!r} has versions 1 to {stream.version}."
                raise BrainLoopError("ERR_NOT_FOUND", message)
            events = (it.event for it in store.history(stream.id, 0, query.at)[::-1])
            named = next((it.policy for it in events if isinstance(it, Ruling)), None)
            policy = dispatcher.world.project.versions.get(named or "")
            return view_of(store.load(stream.id, query.at).state, policy, query)

        return self._read(caller, view)

    def events(self, caller: Caller, query: requests.EventsQuery, intent_id: str) -> list[Raw]:
        """An intent's events, byte for byte as they are stored."""
        stream = self._read(caller, lambda dispatcher: dispatcher.intent(intent_id))
        return [Raw(it) for it in self.committer.store.stored(stream.id, query.after, query.limit)]

    def turns(self, caller: Caller, _: Nothing, conversation: str) -> list[str]:
        """The ids of a conversation's intents, oldest first."""
        return self._read(caller, lambda dispatcher: dispatcher.turns(conversation))
