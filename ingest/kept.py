"""What waits for an intent that has yet to arrive: verdicts, links, and the need for a key."""

from typing import cast

from brainloop.domain import limits
from brainloop.domain.envelope import Recorded
from brainloop.domain.loop import Loop, Stamp
from brainloop.domain.reviews import (
    EARLY,
    KeepingBegan,
    KeptTaken,
    LinkKept,
    Review,
    SubjectsExpected,
)
from brainloop.domain.values import digest
from brainloop.ingest.labels import id_from
from brainloop.store.draft import Draft
from brainloop.store.streams import Stream

Tag = tuple[str, str]


class Kept:
    def __init__(self, draft: Draft, project: str) -> None:
        self._draft, self._project = draft, project

    def keep(self, review: Review, whose: str | Tag, stamp: Stamp) -> bool:
        """For an intent's id, or for the first intent with the tag. False if it is kept already."""
        began = self._began() or KeepingBegan()
        tags = () if isinstance(whose, str) else whose[:1]
        self._begin(
            KeepingBegan(verdicts=True, tag_names=tuple(sorted({*began.tag_names, *tags}))), stamp
        )
        name = _name(whose)
        same = [it.event for it in self._waiting(name)]
        if review in (same[-1:] if review.how == "standing" else same):
            return False
        self._draft.append(self._draft.stream(self._project, name), review, stamp)
        return True

    def take(self, loop: Loop, stamp: Stamp) -> list[tuple[Review, str]]:
        """The verdicts that waited for this intent, each with who gave it."""
        began = self._began()
        if began is None or not began.verdicts:
            return []
        tags = [(tag, loop.intent.tags[tag]) for tag in began.tag_names if tag in loop.intent.tags]
        found: list[Recorded] = []
        for name in (_name(loop.intent.id), *map(_name, tags)):
            if waiting := self._waiting(name):
                taken = KeptTaken(intent_id=loop.intent.id)
                self._draft.append(self._draft.stream(self._project, name), taken, stamp)
                found += waiting
        found.sort(key=lambda it: it.head.at_ns)
        return [(cast(Review, it.event), it.head.actor) for it in found]

    def link(self, trace_id: str, intent_id: str, stamp: Stamp) -> None:
        self._begin(self._began() or KeepingBegan(), stamp)
        stream = self._draft.stream(self._project, f"{EARLY}/trace/{trace_id}")
        if not stream.version:  # a trace with several gated runs belongs to the first
            self._draft.append(stream, LinkKept(intent_id=intent_id), stamp)

    def linked(self, trace_id: str) -> str | None:
        found = self._history(f"{EARLY}/trace/{trace_id}") if self._began() else []
        return cast(LinkKept, found[0].event).intent_id if found else None

    def expects_subjects(self, stamp: Stamp, *, names_one: bool) -> bool:
        """Whether the traces of this actor name subjects. One that does is remembered."""
        stream = self._draft.stream(self._project, f"{EARLY}/sender/{id_from(stamp.actor)}")
        if names_one and not stream.version:
            self._draft.append(stream, SubjectsExpected(), stamp)
        return names_one or bool(stream.version)

    def _began(self) -> KeepingBegan | None:
        return cast(KeepingBegan | None, self._draft.stream(self._project, EARLY).state)

    def _begin(self, began: KeepingBegan, stamp: Stamp) -> None:
        if began != self._began():
            self._draft.append(self._draft.stream(self._project, EARLY), began, stamp)

    def _history(self, name: str) -> list[Recorded]:
        """Past the cache, which would fill with the streams that do not exist."""
        return self._draft.history(Stream(f"{self._project}/{name}"), 0, limits.EVENTS_PER_INTENT)

    def _waiting(self, name: str) -> list[Recorded]:
        history = self._history(name)
        taken = [n for n, it in enumerate(history, start=1) if isinstance(it.event, KeptTaken)]
        return history[max(taken, default=0) :]


def _name(whose: str | Tag) -> str:
    if isinstance(whose, str):
        return f"{EARLY}/intent/{whose}"
    tag, value = whose
    return f"{EARLY}/tag/{digest((tag, value.lower()))[:32]}"
