import json
from base64 import b64decode

import pytest

from brainloop import BrainLoopError
from brainloop.domain import merkle, signed_notes
from brainloop.domain.merkle import Frontier, leaf_hash
from brainloop.store.settings import Settings
from brainloop.store.signer import Signer
from tests.support import real_data

SECRET = bytes(range(32))


def vectors(name):
    lines = real_data(f"merkle/{name}.jsonl").read_text().splitlines()
    assert len(lines) == 98
    for vector in map(json.loads, lines):
        vector["proof"] = [b64decode(it) for it in vector["proof"] or ()]
        hashes = ("root", "root1", "root2", "leafHash")
        yield vector | {name: b64decode(vector[name] or "") for name in hashes if name in vector}


def test_every_published_inclusion_vector_gives_its_result():
    for it in vectors("inclusion"):
        holds = merkle.includes(
            it["root"], it["treeSize"], it["leafHash"], it["leafIdx"], it["proof"]
        )
        assert holds != it["wantErr"], it


def test_every_published_consistency_vector_gives_its_result():
    for it in vectors("consistency"):
        holds = merkle.extends(it["root2"], it["size2"], it["root1"], it["size1"], it["proof"])
        assert holds != it["wantErr"], it


def test_the_roots_are_those_of_the_reference_tree():
    data = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657"]
    leaves = [leaf_hash(bytes.fromhex(it)) for it in (*data, "606162636465666768696a6b6c6d6e6f")]
    assert [Frontier(leaves[:size]).root().hex()[:16] for size in (0, 3, 7, 8)] == [
        "e3b0c44298fc1c14",
        "aeb6bcfe274b70a1",
        "ddb89be403809e32",
        "5dc9da79a70659a9",
    ]


def test_the_stored_tree_proves_across_the_edges_of_its_tiles(tmp_path):
    sizes = [1, 2, 3, 255, 256, 257, 511, 1000, 65_535, 65_536, 65_537, 66_000]
    leaves = [leaf_hash(b"%d" % n) for n in range(sizes[-1])]
    frontier, roots = Frontier(), {}
    with Signer(Settings(tmp_path), None).tree() as tree:
        for size in sizes:
            tree.append(0, frontier.size, leaves[frontier.size : size])
            for leaf in leaves[frontier.size : size]:
                frontier.add(leaf)
            roots[size] = frontier.root()
            assert tree.subtree(0, size) == roots[size]
            for old, old_root in roots.items():
                proof = merkle.consistency_proof(old, size, tree.subtree)
                assert merkle.extends(roots[size], size, old_root, old, proof)
                proof = merkle.inclusion_proof(old - 1, size, tree.subtree)
                assert merkle.includes(roots[size], size, leaves[old - 1], old - 1, proof)


def test_the_example_of_the_signed_note_specification_verifies():
    verifier = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k"
    note = (
        "This is an example message.\n\n— example.com/foo Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2"
        "ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM=\n"
    )
    assert signed_notes.signed_text(note, verifier) == "This is an example message.\n"
    assert signed_notes.signed_text(note.replace("an example", "another"), verifier) is None


def test_a_checkpoint_keeps_its_signature_beside_a_witness_and_loses_it_when_edited():
    text = signed_notes.sign_checkpoint(7, bytes(32), SECRET).text
    assert signed_notes.is_signed(
        signed_notes.parse_checkpoint(text + "— witness.example AAAAAAAA\n")
    )
    assert not signed_notes.is_signed(signed_notes.parse_checkpoint(text.replace("\n7\n", "\n6\n")))
    with pytest.raises(BrainLoopError, match="not a checkpoint"):
        signed_notes.parse_checkpoint(text.partition("\n\n")[0])
