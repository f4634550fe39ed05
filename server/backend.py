"""What every area of the `Service` stands on."""

from collections.abc import Callable
from typing import Any, TypeVar

from brainloop.domain.project import Project, ProjectEvent
from brainloop.domain.views import Caller
from brainloop.ingest.dispatch import Clock, Dispatcher
from brainloop.projections.clickhouse import ClickHouse
from brainloop.store.committer import Committer
from brainloop.store.settings import Settings

T = TypeVar("T")
Chore = TypeVar("Chore", bound=Callable[[Any], None])

CHORES: dict[str, float] = {}  # the names of `Service` methods, with the seconds between runs


def every(seconds: float) -> Callable[[Chore], Chore]:
    """Marks a method that the worker calls. Of all servers on one store, one worker is active."""

    def mark(method: Chore) -> Chore:
        CHORES[method.__name__] = seconds
        return method

    return mark


class Backend:
    settings: Settings
    clock: Clock
    committer: Committer
    clickhouse: ClickHouse

    def _read(self, caller: Caller, job: Callable[[Dispatcher], T]) -> T:
        return self.committer.read(lambda draft: job(Dispatcher(draft, caller, self.clock)))

    def _project(self, caller: Caller) -> Project:
        return self._read(caller, lambda dispatcher: dispatcher.world.project)

    def _change(self, caller: Caller, decide: Callable[[Project], list[ProjectEvent]]) -> Project:
        return self.committer.write(
            lambda draft: Dispatcher(draft, caller, self.clock).change_project(decide)
        )
