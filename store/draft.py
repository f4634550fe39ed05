"""Events that are decided but not yet durable. Nothing reaches the cache until they are."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from brainloop.domain import retention
from brainloop.domain.commands import Verdict
from brainloop.domain.envelope import FORMAT, Head, Recorded, seal
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.events import IntentEnded
from brainloop.domain.limits import EVENT_BYTES
from brainloop.domain.loop import Loop, Stamp
from brainloop.domain.streams import INTENT
from brainloop.domain.values import Event
from brainloop.store.application import EventStore
from brainloop.store.keyring import SubjectKey
from brainloop.store.leases import LeaseRows
from brainloop.store.streams import Stream, next_state


class Draft:
    def __init__(self, store: EventStore) -> None:
        self.store = store
        self.events: list[Recorded] = []
        self.timers: dict[str, int | None] = {}
        self.leases = LeaseRows(store.recorder)
        self._streams: dict[str, Stream] = {}
        self._before: list[Stream] = []  # for each event, its stream without it
        self._new_keys: dict[tuple[str, str], SubjectKey] = {}  # by project and subject
        self._new_by_id: dict[str, SubjectKey] = {}
        self._keyring_id: str | None = None  # read once for a commit

    def stream(self, project: str, name: str) -> Stream:
        stream_id = f"{project}/{name}"
        return self._streams.get(stream_id) or self.store.stream(stream_id)

    def history(self, stream: Stream, after: int, limit: int) -> list[Recorded]:
        stored = self.store.history(stream.id, after, limit)
        if stream.id not in self._streams:
            return stored
        own = (it for it in self.events if it.originator_id == stream.id)
        return [*stored, *(it for it in own if it.head.version > after)][:limit]

    def append(
        self,
        stream: Stream,
        event: Event,
        stamp: Stamp,
        command: str | None = None,
        loop: Loop | None = None,
    ) -> Stream:
        """`loop` is the state after the event, where `decide` has worked it out already."""
        project, _, name = stream.id.partition("/")
        key_id, encrypt = stream.key_id, None
        if loop and loop.intent.subject and not (stream.state and stream.state.intent.subject):
            key_id = self._link(project, loop.intent.subject, loop.intent.id, stamp)
        if key_id:
            event, encrypt = self._protected(project, name, key_id, event)
        head = Head(
            format=FORMAT,
            project=project,
            stream=name,
            version=stream.version + 1,
            type=event.type,
            at_ns=stamp.at_ns,
            opened_ns=stream.opened_ns or stamp.at_ns,
            actor=stamp.actor,
            command=command,
            state=loop.state if loop else None,
            prev=stream.hash,
            key_id=key_id,
        )
        recorded = seal(head, event, next(self.store.salts), encrypt)
        if len(recorded.data) > EVENT_BYTES:
            message = f"Its {event.type} event would pass the limit of {EVENT_BYTES:,} bytes."
            raise BrainLoopError("ERR_TOO_LARGE", message)
        state: Any = loop or next_state(name, stream.state, recorded)
        self.events.append(recorded)
        self._before.append(stream)
        after = self._streams[stream.id] = stream.after(recorded, state)
        return after

    def with_own_key(self, stream: Stream, stamp: Stamp) -> Stream:
        """For a new intent whose subject may be named later. Their erasure takes this key too."""
        project, _, name = stream.id.partition("/")
        return replace(stream, key_id=self._link(project, None, name.removeprefix(INTENT), stamp))

    def truncate(self, length: int) -> None:
        """Takes back the events of a command that failed half way."""
        while len(self.events) > length:
            self.events.pop()
            stream = self._before.pop()
            self._streams[stream.id] = stream

    def write(self) -> list[Stream]:
        streams = [self._with_timer(stream) for stream in self._streams.values()]
        if self._new_keys:  # first, so that no event is on disk without its key
            self.store.keyring.add(self._new_keys)
        if self.events:
            self.store.events.put(self.events)
        if self.timers:
            self.store.recorder.set_timers(self.timers)
        self.leases.write()
        return streams

    def is_erased(self, project: str, key_id: str) -> bool:
        return bool(self.stream(project, retention.ERASURE + key_id).version)

    def check_keyring(self, project: str) -> None:
        """With another keyring a subject would get a second key, which an erasure could miss."""
        bound = self.stream(project, retention.KEYRING).state
        if bound and bound.keyring != self._keyring_id:
            self._keyring_id = self.store.keyring.id()
            if bound.keyring != self._keyring_id:
                raise retention.keyring_missing("The keys of this project's subjects")

    def _link(self, project: str, subject: str | None, intent_id: str, stamp: Stamp) -> str:
        """Notes that the intent is the subject's. One who returns after erasure gets a new key."""
        keyring, key = self.store.keyring, None
        self.check_keyring(project)
        if not (binding := self.stream(project, retention.KEYRING)).state:
            self.append(binding, retention.KeyringBound(keyring=keyring.make()), stamp)
        if subject is not None:
            subject = retention.canonical(subject)
            key = self._new_keys.get((project, subject)) or keyring.of_subject(project, subject)
        if key is None or self.is_erased(project, key.id):
            key = SubjectKey.new()
            whose = f"\0{key.id}" if subject is None else subject  # no name holds U+0000
            self._new_keys[project, whose] = self._new_by_id[key.id] = key
        link = retention.SubjectLinked(intent_id=intent_id)
        self.append(self.stream(project, retention.SUBJECT + key.id), link, stamp)
        return key.id

    def _protected(
        self, project: str, name: str, key_id: str, event: Event
    ) -> tuple[Event, Callable[[bytes], bytes] | None]:
        if self.is_erased(project, key_id):
            if isinstance(event, Verdict):  # KPIs need it, and it may come weeks later
                return replace(event, reason=""), None
            if isinstance(event, IntentEnded):
                return event, None
            raise retention.erased(name.partition("/")[2])
        key = self._new_by_id.get(key_id) or self.store.contents.key(project, key_id)
        if not isinstance(key, SubjectKey):
            raise retention.unavailable(key, name.partition("/")[2])
        return event, key.encrypt

    def _with_timer(self, stream: Stream) -> Stream:
        """A timer that is too early does no harm, so most steps need not move it."""
        loop = stream.state
        if not isinstance(loop, Loop) or loop.intent.observed:
            return stream
        due_ns = loop.due_ns
        if loop.ending:
            self.timers[stream.id] = None
        elif due_ns and not (stream.timer_ns and stream.at_ns < stream.timer_ns <= due_ns):
            self.timers[stream.id] = due_ns
            return replace(stream, timer_ns=due_ns)
        return stream
