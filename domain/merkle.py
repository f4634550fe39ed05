"""The Merkle tree of RFC 6962, with its proofs. Leaves are counted from 0."""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256
from itertools import pairwise

HASH_BYTES = 32
EMPTY_ROOT = sha256().digest()

Subtree = Callable[[int, int], bytes]  # the root of the leaves from a start up to an end


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\0" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def split(start: int, end: int) -> int:
    """Where the right child begins: after the largest power of two that leaves it a leaf."""
    return start + (1 << (end - start - 1).bit_length() - 1)


class Frontier:
    """The root of the hashes so far, in logarithmic memory."""

    def __init__(self, hashes: Sequence[bytes] = ()) -> None:
        self.size = 0
        self._peaks: list[bytes] = []
        for it in hashes:
            self.add(it)

    def add(self, node: bytes) -> None:
        carries = self.size
        while carries & 1:
            node, carries = node_hash(self._peaks.pop(), node), carries >> 1
        self._peaks.append(node)
        self.size += 1

    def root(self) -> bytes:
        *higher, root = self._peaks or [EMPTY_ROOT]
        for peak in reversed(higher):
            root = node_hash(peak, root)
        return root


def inclusion_proof(index: int, size: int, subtree: Subtree) -> list[bytes]:
    return [subtree(*sibling) for sibling in _siblings(index, index + 1, size)]


def consistency_proof(old_size: int, size: int, subtree: Subtree) -> list[bytes]:
    start = _last_peak(old_size, size)
    parts = [(start, old_size)] if start else []  # the verifier has the old root already
    return [subtree(*part) for part in (*parts, *_siblings(start, old_size, size))]


def includes(root: bytes, size: int, leaf: bytes, index: int, proof: Sequence[bytes]) -> bool:
    if not 0 <= index < size or any(len(it) != HASH_BYTES for it in (leaf, *proof)):
        return False
    siblings = _siblings(index, index + 1, size)
    for (start, _), other in zip(siblings, proof, strict=False):
        leaf = node_hash(other, leaf) if start < index else node_hash(leaf, other)
    return len(proof) == len(siblings) and leaf == root


def extends(root: bytes, size: int, old_root: bytes, old_size: int, proof: Sequence[bytes]) -> bool:
    """Whether the old tree is a prefix. No proof is about an empty one."""
    if not 0 < old_size <= size or any(len(it) != HASH_BYTES for it in proof):
        return False
    peak = _last_peak(old_size, size)
    hashes, siblings = [*proof] if peak else [old_root, *proof], _siblings(peak, old_size, size)
    if len(hashes) != len(siblings) + 1:
        return False
    old = new = hashes[0]
    for (start, _), other in zip(siblings, hashes[1:], strict=True):
        if start < peak:
            old, new = node_hash(other, old), node_hash(other, new)
        else:
            new = node_hash(new, other)
    return (old, new) == (old_root, root)


def _descent(last: int, size: int) -> Iterator[tuple[int, int]]:
    """The nodes from the root down to a leaf."""
    start, end = 0, size
    yield start, end
    while end - start > 1:
        middle = split(start, end)
        start, end = (start, middle) if last < middle else (middle, end)
        yield start, end


def _last_peak(old_size: int, size: int) -> int:
    """The start of the largest node that ends where the old tree does."""
    return next(start for start, end in _descent(old_size - 1, size) if end == old_size)


def _siblings(start: int, end: int, size: int) -> list[tuple[int, int]]:
    """Of a node and of each of its ancestors, from the bottom up."""
    nodes = [it for it in _descent(end - 1, size) if it[1] - it[0] >= end - start]
    return [
        (child[1], parent[1]) if child[0] == parent[0] else (parent[0], child[0])
        for parent, child in pairwise(nodes)
    ][::-1]
