"""Each subject's key. It is never in the event store, so no copy of the log can hold it."""

import hmac
import os
import sqlite3
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct

from brainloop.domain.errors import BrainLoopError
from brainloop.store.keyring_files import open_database

_NONCE_BYTES = 12
# An erased subject keeps a row with no key and no id, which ties them to no event.
_SCHEMA = """
CREATE TABLE IF NOT EXISTS keyring (one PRIMARY KEY CHECK (one = 1), salt BLOB);
CREATE TABLE IF NOT EXISTS subjects (fingerprint BLOB PRIMARY KEY, id TEXT UNIQUE, secret BLOB);"""
_FINGERPRINT = "(SELECT keyed_hash(salt, ?, ?) FROM keyring)"


class SubjectKey(Struct, frozen=True):
    """AES-256-GCM, with a random nonce."""

    id: str
    secret: bytes

    @staticmethod
    def new() -> "SubjectKey":
        return SubjectKey(os.urandom(8).hex(), AESGCM.generate_key(256))

    def encrypt(self, clear: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return b64encode(nonce + AESGCM(self.secret).encrypt(nonce, clear, None))

    def decrypt(self, cipher: str) -> bytes | None:
        with suppress(InvalidTag, ValueError):
            raw = b64decode(cipher)
            return AESGCM(self.secret).decrypt(raw[:_NONCE_BYTES], raw[_NONCE_BYTES:], None)
        return None

    def __repr__(self) -> str:
        return f"SubjectKey({self.id})"


class Keyring:
    """Reading a keyring that does not exist finds nothing, and makes nothing."""

    def __init__(self, folder: Path) -> None:
        self.file = folder / "subjects.sqlite"

    def id(self) -> str | None:
        salt = _salt_in(self.file)
        return sha256(salt).hexdigest()[:16] if salt else None

    def make(self) -> str:
        with open_database(self.file, _SCHEMA) as database:
            database.execute("INSERT OR IGNORE INTO keyring VALUES (1, ?)", [os.urandom(32)])
        return self.id() or ""

    def add(self, keys: dict[tuple[str, str], SubjectKey]) -> None:
        rows = [(*whose, key.id, key.secret) for whose, key in keys.items()]
        try:
            with self._opened() as database:
                database.executemany(f"REPLACE INTO subjects VALUES ({_FINGERPRINT}, ?, ?)", rows)
        except BrainLoopError as error:  # it fails a whole commit, so all in it must send again
            raise BrainLoopError("ERR_UNAVAILABLE", error.message) from None

    def by_id(self, key_id: str) -> SubjectKey | None:
        rows = self._rows("id = ?", key_id)
        return SubjectKey(*rows[0]) if rows else None

    def of_subject(self, project: str, subject: str) -> SubjectKey | None:
        rows = self._rows(f"fingerprint = {_FINGERPRINT} AND id IS NOT NULL", project, subject)
        return SubjectKey(*rows[0]) if rows else None

    def has_seen(self, project: str, subject: str) -> bool:
        return bool(self._rows(f"fingerprint = {_FINGERPRINT}", project, subject))

    def ids(self) -> set[str]:
        return {key_id for key_id, _ in self._rows("id IS NOT NULL")}

    def destroy(self, key_ids: Iterable[str]) -> None:
        with open_database(self.file) as database:
            statement = "UPDATE subjects SET id = NULL, secret = NULL WHERE id = ?"
            database.executemany(statement, [(it,) for it in key_ids])
            database.commit()
            database.execute("VACUUM")  # a page that was split can hold an old copy of a row

    def back_up(self, file: Path) -> int:
        """Returns the number of keys. If no subject was ever named, it writes no file."""
        if self.id() is None:
            return 0
        # Only an earlier backup of this keyring is replaced: another's may be its last copy.
        foreign = file.exists() and _salt_in(file) != _salt_in(self.file)
        if foreign or file.resolve() == self.file.resolve():
            raise BrainLoopError("ERR_INVALID", f"{file} is in the way: choose another file.")
        with open_database(self.file) as database, open_database(file, _SCHEMA) as copy:
            database.backup(copy)
            return int(copy.execute("SELECT count(id) FROM subjects").fetchone()[0])

    def restore(self, file: Path) -> None:
        """Adds the keys of a backup. A subject whom this keyring knows is left as they are."""
        if not (file.is_file() and (salt := _salt_in(file))):
            raise BrainLoopError("ERR_INVALID", f"{file} is not a backup of a keyring.")
        if _salt_in(self.file) not in (b"", salt):
            message = f"{file} is the backup of another keyring than {self.file}. Move that away."
            raise BrainLoopError("ERR_INVALID", message)
        with open_database(file) as backup, open_database(self.file, _SCHEMA) as database:
            database.execute("INSERT OR IGNORE INTO keyring VALUES (1, ?)", [salt])
            rows = backup.execute("SELECT * FROM subjects")
            database.executemany("INSERT OR IGNORE INTO subjects VALUES (?, ?, ?)", rows)

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        with open_database(self.file) as database:
            database.create_function("keyed_hash", 3, _keyed_hash, deterministic=True)
            yield database

    def _rows(self, condition: str, *values: object) -> list[tuple[str, bytes]]:
        if not self.file.exists():
            return []
        with self._opened() as database:
            query = f"SELECT id, secret FROM subjects WHERE {condition}"
            return database.execute(query, values).fetchall()


def _keyed_hash(salt: bytes, project: str, subject: str) -> bytes:
    return hmac.digest(salt, f"{project}/{subject}".encode(), "sha256")[:16]


def _salt_in(file: Path) -> bytes:
    with suppress(BrainLoopError), open_database(file) as database:
        for (salt,) in database.execute("SELECT salt FROM keyring").fetchall():
            return bytes(salt)
    return b""
