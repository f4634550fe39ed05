"""The store is the outbox. This is how far the relay has got."""

from contextlib import closing

import msgspec
from msgspec import Struct

from brainloop.store.recorder import Recorder
from brainloop.store.settings import Settings


class Cursor(Struct, frozen=True):
    topic: str = ""  # its id, which a topic made again under the same name does not share
    position: int = 0  # Kafka has confirmed every event up to this one
    offsets: dict[int, int] = {}  # and in each partition they lie before this offset

    def save(self, recorder: Recorder) -> None:
        recorder.set_mark("relay", msgspec.json.encode(self).decode())


def cursor_of(recorder: Recorder) -> Cursor:
    return msgspec.json.decode(recorder.mark("relay") or "{}", type=Cursor)


def published(recorder: Recorder) -> int:
    return cursor_of(recorder).position


def publish_pending(settings: Settings) -> None:
    """Does the relay's work once, unless a relay is active or there is no Kafka."""
    if settings.kafka:
        from brainloop.store.relay import Relay

        with closing(Relay(settings)) as relay:
            while relay.advance():
                pass
