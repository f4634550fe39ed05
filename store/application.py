"""The `eventsourcing` application, and the cache of its aggregates."""

import os
from collections.abc import Callable, Iterator
from typing import Any, cast

from cachetools import LRUCache
from eventsourcing.application import Application
from eventsourcing.persistence import Mapper, StoredEvent
from eventsourcing.utils import Environment
from msgspec.structs import replace

from brainloop.domain.commands import Intent
from brainloop.domain.envelope import Recorded, unseal
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import MIB
from brainloop.domain.loop import Loop
from brainloop.domain.retention import ERASURE, SubjectErased, unavailable
from brainloop.domain.spans import TraceRevised
from brainloop.domain.streams import INTENT
from brainloop.store.archive import Archive
from brainloop.store.content_reader import ContentReader
from brainloop.store.keyring import Keyring
from brainloop.store.recorder import Recorder
from brainloop.store.settings import Settings
from brainloop.store.streams import FOLDED, Stream, fold

_OPEN_CACHE_BYTES = 128 * MIB
_ENDED_CACHE_BYTES = 4 * MIB
_GOAL_CHARACTERS = 500


class _SealedMapper(Mapper[str]):
    def __init__(self, opened: Callable[[bytes], bytes]) -> None:
        self._opened = opened

    def to_stored_event(self, domain_event: Any) -> StoredEvent:
        head = domain_event.head
        return StoredEvent(domain_event.originator_id, head.version, head.type, domain_event.data)

    def to_domain_event(self, stored_event: StoredEvent) -> Any:
        return unseal(self._opened(stored_event.state))


def _salts() -> Iterator[str]:
    while True:  # drawn in bulk, because each draw gives up the GIL
        yield from os.urandom(16 * 1024).hex(" ", 16).split()


def _is_under(prefix: str | tuple[str, ...], stream_id: str) -> bool:
    """Whether its name, which follows its project's, begins so."""
    return stream_id.partition("/")[2].startswith(prefix)


def _cache(budget: int) -> LRUCache[str, Stream]:
    return LRUCache(budget, getsizeof=lambda stream: min(stream.size, budget // 2))


class EventStore(Application[str]):
    """Not thread-safe: `Committer` lets one thread in at a time."""

    recorder: Recorder

    def __init__(self, recorder: Recorder, settings: Settings) -> None:
        self._recorder = recorder
        self.keyring = Keyring(settings.keyring_folder)
        self.archive = Archive(settings.archive_folder)
        self.contents = ContentReader(recorder, self.keyring, self.archive)
        self.opened = self.contents.opened
        self._open, self._ended = _cache(_OPEN_CACHE_BYTES), _cache(_ENDED_CACHE_BYTES)
        self._behind = _cache(_OPEN_CACHE_BYTES // 2)  # intents that others have added to since
        self._position, self._epoch = recorder.position(), recorder.epoch
        self.salts = _salts()
        self.written = 0  # events, by this process
        super().__init__()

    def construct_env(self, name: str, env: Any = None) -> Environment:
        return Environment(name, {})  # the host program's own eventsourcing settings do not apply

    def construct_mapper(self) -> Mapper[str]:
        return _SealedMapper(self.opened)

    def construct_recorder(self) -> Recorder:
        return self._recorder

    def catch_up(self) -> None:
        """Forgets what other processes have changed."""
        position = self.recorder.position()
        if self._epoch != self.recorder.epoch:
            self.forget()
            self._epoch = self.recorder.epoch
        if position == self._position:
            return
        written = self.recorder.streams_written(self._position, position)
        if written is None or any(_is_under(ERASURE, it) for it in written):
            self.forget()
        for stream_id in written or ():
            old = self._open.pop(stream_id, None) or self._ended.pop(stream_id, None)
            if old and isinstance(old.state, Loop):
                self._behind[stream_id] = replace(old, timer_ns=None)
        self._position = position

    def forget(self) -> None:
        self._open.clear()
        self._ended.clear()
        self._behind.clear()
        self.contents.forget()

    def stream(self, stream_id: str) -> Stream:
        stream = self._open.get(stream_id) or self._ended.get(stream_id)
        if stream is None:
            old = self._behind.pop(stream_id, None)
            stream = (
                fold(old, self.history(stream_id, old.version)) if old else self.load(stream_id)
            )
            if stream.withheld and not stream.erased and isinstance(stream.state, Loop):
                raise unavailable(stream.withheld, stream.state.intent.id)
            if stream.version or not _is_under(INTENT, stream_id):
                self._remember(stream)
        return stream

    def load(self, stream_id: str, version: int | None = None) -> Stream:
        def project(_: object, events: Any) -> Any:
            return fold(Stream(stream_id), events)

        try:
            if not _is_under(FOLDED, stream_id):
                return cast(Stream, project(None, self.events.get(stream_id, desc=True, limit=1)))
            return cast(
                Stream, self.repository.get(stream_id, version=version, projector_func=project)
            )
        except (KeyError, ValueError, IndexError) as error:
            message = f"The events of {stream_id} do not fit together: run `brainloop replay`."
            raise BrainLoopError("ERR_RECORD_UNREADABLE", message) from error

    def committed(self, streams: list[Stream], event_count: int) -> None:
        for stream in streams:
            self._remember(stream)
        if SubjectErased in [type(stream.state) for stream in streams]:
            self.forget()
        self.written += event_count
        self._position += event_count  # last: if interrupted, `catch_up` repairs the cache

    def history(self, stream_id: str, after: int = 0, limit: int | None = None) -> list[Recorded]:
        return [unseal(it) for it in self.stored(stream_id, after, limit)]

    def stored(self, stream_id: str, after: int = 0, limit: int | None = None) -> list[bytes]:
        """As bytes, with their content in clear wherever it can be had."""
        return [self.opened(it) for it in self.recorder.states(stream_id, after, limit)]

    def placed(
        self, stream_id: str, after: int = 0, limit: int | None = None
    ) -> list[tuple[int, bytes]]:
        """The bytes as they lie in the store, each with its position in the log."""
        events = self.recorder.states(stream_id, after, limit)
        query = f"""SELECT {self.recorder.POSITION} FROM stored_events
                    WHERE originator_id = ? AND originator_version > ?
                    ORDER BY originator_version LIMIT ?"""
        rows = self.recorder.rows(query, stream_id, after, len(events))
        return [(row[0], data) for row, data in zip(rows, events, strict=True)]

    def goal(self, stream_id: str) -> str:
        """For lists. ClickHouse has no goal of an intent that is encrypted or archived."""
        query = """SELECT state FROM stored_events WHERE originator_id = ? AND topic IN (?, ?)
                   ORDER BY originator_version DESC"""
        for (state,) in self.recorder.rows(query, stream_id, Intent.type, TraceRevised.type):
            recorded = unseal(self.opened(self.recorder.unpacked(state)))
            if recorded.withheld:
                return f"[{recorded.withheld}]"
            if goal := cast(Intent | TraceRevised, recorded.event).goal:
                return goal[:_GOAL_CHARACTERS]
        return ""

    def projects(self) -> Iterator[str]:
        after = ""
        while first := self.recorder.streams_between(after, "~", 1):
            project = first[0].partition("/")[0]
            yield project
            after = project + "0"  # "0" follows "/"

    def intent_ids(self, project: str) -> Iterator[str]:
        return self.names(f"{project}/{INTENT}")

    def names(self, prefix: str) -> Iterator[str]:
        """What follows the prefix, which ends with "/", in the id of each stream that has it."""
        page, past_last = [prefix], prefix[:-1] + "0"  # "0" follows "/"
        while page := self.recorder.streams_between(page[-1], past_last, 1000):
            yield from (stream_id.removeprefix(prefix) for stream_id in page)

    def close(self) -> None:
        super().close()
        self.recorder.close()

    def _remember(self, stream: Stream) -> None:
        ended = isinstance(stream.state, Loop) and stream.state.ending
        home, other = (self._ended, self._open) if ended else (self._open, self._ended)
        home[stream.id] = stream
        if stream.id in other:
            del other[stream.id]
