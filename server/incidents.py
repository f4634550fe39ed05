"""Replay, diagnosis, what-ifs and backtests."""

from brainloop.domain import requests, views
from brainloop.domain.views import Caller
from brainloop.replay.from_store import replay
from brainloop.server.backend import Backend
from brainloop.store.opening import open_store


class Incidents(Backend):
    def replay(self, caller: Caller, request: requests.ReplayRequest) -> views.ReplayReport:
        """Recomputes rulings from the events and checks the hash chain. Writes nothing."""
        with open_store(self.settings) as store:
            return replay(store, caller.project, request)
