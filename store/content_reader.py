"""Gets an event's content back from its cipher or from the archive. Any thread may call."""

from brainloop.domain.envelope import Withheld, envelope_of, is_clear, tail_of, with_tail
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.retention import ERASURE
from brainloop.store.archive import Archive
from brainloop.store.keyring import Keyring, SubjectKey
from brainloop.store.recorder import Recorder

_KEYS_CACHED = 100_000


class ContentReader:
    def __init__(self, recorder: Recorder, keyring: Keyring, archive: Archive) -> None:
        self._recorder, self._keyring, self._archive = recorder, keyring, archive
        self._keys: dict[str, SubjectKey] = {}

    def opened(self, data: bytes) -> bytes:
        """In clear, or with the reason why it is `withheld`. Damaged bytes stay as they are."""
        if is_clear(data):
            return data
        try:
            envelope = envelope_of(data)
        except BrainLoopError:
            return data
        key = self.key(envelope.project, envelope.key_id) if envelope.key_id else None
        if envelope.withheld or not envelope.content_hash:
            return data
        if isinstance(key, str):
            return with_tail(data, envelope, tail_of("withheld", key))
        if envelope.archive:
            fetched = self._archive.fetch(envelope)
            if fetched is None or (not is_clear(fetched) and envelope_of(fetched).archive):
                return with_tail(data, envelope, tail_of("withheld", "archived"))
            # Only the tail is taken, so that a change to the stored head does not go unseen.
            end = with_tail(b"", envelope, b"")
            return self.opened(with_tail(data, envelope, fetched.partition(end)[2]))
        clear = key and envelope.cipher and key.decrypt(envelope.cipher)
        return with_tail(data, envelope, clear) if clear else data

    def key(self, project: str, key_id: str) -> SubjectKey | Withheld:
        """The log has the last word, so a key that returns from a backup revives nothing."""
        keys = self._keys  # if `forget` comes meanwhile, what is found here is forgotten too
        if key := keys.get(key_id):
            return key
        if is_erased(self._recorder, project, key_id):
            return "erased"
        if key := self._keyring.by_id(key_id):
            if len(keys) >= _KEYS_CACHED:
                keys.clear()
            keys[key_id] = key
        return key or "locked"

    def forget(self) -> None:
        self._keys = {}


def is_erased(recorder: Recorder, project: str, key_id: str) -> bool:
    return bool(recorder.states(f"{project}/{ERASURE}{key_id}", limit=1))
