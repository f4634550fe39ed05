"""The Merkle tree over the log, and the key that signs it.

Both are kept in the keyring's folder. Whoever can change only the event store cannot change the
tree to match, and since the tree only ever grows, no two of its checkpoints contradict each other.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from brainloop.domain import merkle, signed_notes
from brainloop.domain.envelope import hash_of
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.limits import MIB
from brainloop.domain.merkle import HASH_BYTES, Frontier
from brainloop.domain.proofs import Checkpoint, leaf_of
from brainloop.store.keyring_files import open_database
from brainloop.store.recorder import Recorder
from brainloop.store.settings import Settings

# A tile holds up to 256 hashes of one level: leaves, or roots of full tiles of the level below.
_HEIGHT = 8
_WIDTH = 1 << _HEIGHT
_BATCH_EVENTS = 50_000
_BATCH_BYTES = 16 * MIB
_SCHEMA = """
CREATE TABLE IF NOT EXISTS state (name TEXT PRIMARY KEY, value BLOB);
CREATE TABLE IF NOT EXISTS tiles (level INT, number INT, hashes BLOB, UNIQUE (level, number));"""


class Tree:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self.subtree = cache(self._subtree)

    def get(self, name: str) -> bytes | None:
        row = self._database.execute("SELECT value FROM state WHERE name = ?", [name]).fetchall()
        return row[0][0] if row else None

    def put(self, name: str, value: bytes) -> None:
        self._database.execute("INSERT OR REPLACE INTO state VALUES (?, ?)", [name, value])

    def latest(self) -> Checkpoint | None:
        note = self.get("checkpoint")
        return signed_notes.parse_checkpoint(note.decode()) if note else None

    def hashes(self, level: int, start: int, end: int) -> list[bytes]:
        query = (
            "SELECT hashes FROM tiles WHERE level = ? AND number BETWEEN ? AND ? ORDER BY number"
        )
        tiles = self._database.execute(query, [level, start // _WIDTH, (end - 1) // _WIDTH])
        joined, first = b"".join(row[0] for row in tiles), start % _WIDTH * HASH_BYTES
        offsets = range(first, first + (end - start) * HASH_BYTES, HASH_BYTES)
        return [joined[offset : offset + HASH_BYTES] for offset in offsets]

    def append(self, level: int, size: int, new: list[bytes]) -> None:
        number = size // _WIDTH
        hashes = self.hashes(level, number * _WIDTH, size) + new
        tiles = [hashes[start : start + _WIDTH] for start in range(0, len(hashes), _WIDTH)]
        rows = [(level, n, b"".join(tile)) for n, tile in enumerate(tiles, number)]
        self._database.executemany("INSERT OR REPLACE INTO tiles VALUES (?, ?, ?)", rows)
        if roots := [Frontier(tile).root() for tile in tiles if len(tile) == _WIDTH]:
            self.append(level + 1, number, roots)

    def _subtree(self, start: int, end: int) -> bytes:
        count = end - start
        if count & (count - 1):
            middle = merkle.split(start, end)
            return merkle.node_hash(self.subtree(start, middle), self.subtree(middle, end))
        level = max(0, count.bit_length() - 1) // _HEIGHT
        shift = level * _HEIGHT
        return Frontier(self.hashes(level, start >> shift, end >> shift)).root()


class Signer:
    def __init__(self, settings: Settings, recorder: Recorder) -> None:
        # One data folder can serve its own log one day, and a PostgreSQL's the next.
        name = "signer-postgres.sqlite" if settings.store else "signer.sqlite"
        self.file, self._recorder = settings.keyring_folder / name, recorder

    @contextmanager
    def tree(self, *, exclusive: bool = False) -> Iterator[Tree]:
        with open_database(self.file, _SCHEMA) as database:
            if exclusive:
                database.execute("BEGIN IMMEDIATE")
            yield Tree(database)

    def checkpoint(self) -> Checkpoint:
        """Of all that is committed by now. Raises if the log has lost what was signed."""
        goal = self._recorder.position()
        while (signed := self._grow()).size < goal:
            pass
        return signed

    def sign(self, text: str) -> str:
        with self.tree(exclusive=True) as tree:
            return signed_notes.sign(text, _secret(tree))

    def consistency(self, old_size: int, size: int) -> tuple[bytes, ...]:
        if old_size > size:
            message = f"The log has {size:,} events, fewer than that checkpoint's {old_size:,}."
            raise BrainLoopError("ERR_LOG_FORKED", message)
        with self.tree() as tree:
            return tuple(merkle.consistency_proof(old_size, size, tree.subtree) if old_size else ())

    def retire(self) -> None:
        """The next checkpoint has a new key and tree. The old ones are kept, as evidence."""
        if self.file.exists():
            self.file.rename(self.file.with_suffix(f".retired-{os.urandom(4).hex()}"))

    def follow_restore(self) -> str | None:
        """Signs a log that was just restored. Returns a sentence if that took a new key."""
        try:
            self.checkpoint()
        except BrainLoopError as error:
            if error.code != "ERR_LOG_FORKED":
                raise
            self.retire()
            self.checkpoint()
            return (
                "Events that had been signed are not in the restored log, so it has a new signing "
                "key. Checkpoints that cover those events no longer verify."
            )
        return None

    def _grow(self) -> Checkpoint:
        with self.tree(exclusive=True) as tree:
            latest = tree.latest()
            size = latest.size if latest else 0
            if size and self._leaves(size - 1, 1) != tree.hashes(0, size - 1, size):
                raise _forked(size)
            leaves = self._leaves(size, _BATCH_EVENTS)
            if latest and not leaves:
                return latest
            tree.append(0, size, leaves)
            size += len(leaves)
            signed = signed_notes.sign_checkpoint(size, tree.subtree(0, size), _secret(tree))
            tree.put("checkpoint", signed.text.encode())
            return signed

    def _leaves(self, after: int, most: int) -> list[bytes]:
        recorder, column = self._recorder, self._recorder.POSITION
        known = recorder.position()
        _, events = recorder.log(after, most, _BATCH_BYTES)
        end = max(after + len(events), min(after + 1, known))
        query = f"SELECT count(*) FROM stored_events WHERE {column} > ? AND {column} <= ?"
        if end > after and recorder.rows(query, after, end)[0][0] != end - after:
            raise _forked(end)
        return [leaf_of(hash_of(data)) for data in events]


def _secret(tree: Tree) -> bytes:
    if not (secret := tree.get("secret")):
        tree.put("secret", secret := os.urandom(32))
    return secret


def _forked(position: int) -> BrainLoopError:
    message = (
        f"The log has lost or changed events up to position {position:,}, so nothing more is "
        "signed. Run `brainloop verify`. To accept the loss: `brainloop keyring new-signer`."
    )
    return BrainLoopError("ERR_LOG_FORKED", message)
