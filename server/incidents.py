"""Replay, diagnosis, what-ifs and backtests. None of them executes or records anything."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import msgspec

from brainloop.domain import incidents, requests, views
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.figures import Filter
from brainloop.domain.policy import Policy
from brainloop.domain.requests import Nothing
from brainloop.domain.views import Caller
from brainloop.projections.incidents import newest_incidents, picked_ids, right_runs
from brainloop.replay.backtest import backtest
from brainloop.replay.batches import Watcher
from brainloop.replay.diff import diff
from brainloop.replay.explain import closest, explain, grouped
from brainloop.replay.reading import Reader
from brainloop.replay.replay import replay
from brainloop.replay.what_if import what_if
from brainloop.server.backend import Backend
from brainloop.store.opening import open_store


class Incidents(Backend):
    def steps(self, caller: Caller, _: Nothing, intent_id: str) -> list[incidents.Step]:
        """Each step of an intent: what was proposed, what decided, and what came back."""
        return self._reader(caller).case(intent_id).steps

    def diff(self, caller: Caller, pair: incidents.Pair, intent_id: str) -> incidents.Diff:
        """The first step at which an intent parts from another."""
        reader = self._reader(caller)
        one = reader.case(intent_id)
        if pair.other:
            other = reader.case(pair.other)
        elif right_run := closest(one, reader.cases(self._right_runs(caller, intent_id))):
            other = right_run
        else:
            message = f"No right run has the task or goal of {intent_id!r}: name another intent."
            raise BrainLoopError("ERR_NOT_FOUND", message)
        return diff(intent_id, one.steps, other.intent.id, other.steps)

    def explain(self, caller: Caller, _: Nothing, intent_id: str) -> incidents.Explanation:
        """The first step that went wrong, who is to blame, and what would prevent it."""
        reader = self._reader(caller)
        return explain(
            reader.history(intent_id),
            partial(self._policy, caller),
            lambda: reader.cases(self._right_runs(caller, intent_id)),
        )

    def causes(self, caller: Caller, query: incidents.CausesQuery) -> incidents.Causes:
        """The newest incidents, grouped by what went wrong."""
        total, newest = newest_incidents(self.clickhouse, caller.project, query)
        reader, policy_of = self._reader(caller), partial(self._policy, caller)
        explained = [
            explain(reader.history(intent_id), policy_of, partial(reader.cases, right))
            for intent_id, right in newest.items()
        ]
        return incidents.Causes(
            incidents=total,
            examined=len(explained),
            causes=grouped(explained),
            of={it.intent_id: it.cause for it in explained},
        )

    def what_if(
        self, caller: Caller, request: incidents.WhatIfRequest, intent_id: str
    ) -> incidents.WhatIf:
        """An intent under another policy, or with other proposals, as far as the record answers."""
        with self._own_reader(caller) as reader:
            return what_if(reader, intent_id, request)

    def replay(self, caller: Caller, request: requests.ReplayRequest) -> views.ReplayReport:
        """Recomputes rulings from the events and checks the hash chain."""
        with (
            self._own_reader(caller) as reader,
            self._watcher(caller, request.progress_id) as watcher,
        ):
            return replay(reader, request, watcher)

    def backtest(self, caller: Caller, request: incidents.BacktestRequest) -> incidents.Backtest:
        """What a draft policy would have done to each step in history."""
        picked = None
        if request.filter != Filter():
            picked = picked_ids(self.clickhouse, caller.project, request.filter)
        with (
            self._own_reader(caller) as reader,
            self._watcher(caller, request.progress_id) as watcher,
        ):
            named = request.filter.agent is not None
            return backtest(reader, request.policy, picked, watcher, any_agent=named)

    def progress(self, caller: Caller, query: incidents.Watching) -> incidents.Progress:
        """How far the replay or backtest with this `progress_id` is. Zeros unless it runs here."""
        with suppress(FileNotFoundError):
            data = self._progress_file(caller, query.progress_id).read_bytes()
            return msgspec.json.decode(data, type=incidents.Progress)
        return incidents.Progress()

    def _reader(self, caller: Caller) -> Reader:
        return Reader(self.settings, self.committer.store, caller.project)

    @contextmanager
    def _own_reader(self, caller: Caller) -> Iterator[Reader]:
        with open_store(self.settings) as store:
            yield Reader(self.settings, store, caller.project)

    def _policy(self, caller: Caller, version: str) -> Policy:
        return self._project(caller).versions[version].policy

    def _right_runs(self, caller: Caller, intent_id: str) -> list[str]:
        return right_runs(self.clickhouse, caller.project, intent_id)

    @contextmanager
    def _watcher(self, caller: Caller, progress_id: str | None) -> Iterator[Watcher | None]:
        """Through a file, since the work is done in another process than the one that is asked."""
        if progress_id is None:
            yield None
            return
        file = self._progress_file(caller, progress_id)

        def write(done: int, total: int) -> None:
            draft = file.with_name(f"{file.name}.new")
            draft.write_bytes(msgspec.json.encode(incidents.Progress(done, total)))
            draft.replace(file)

        try:
            yield write
        finally:
            file.unlink(missing_ok=True)

    def _progress_file(self, caller: Caller, progress_id: str) -> Path:
        return self.settings.folder / f"progress-{caller.project}-{progress_id}"
