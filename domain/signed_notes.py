"""Signed notes and checkpoints, as c2sp.org/signed-note and c2sp.org/tlog-checkpoint have them.

The origin line holds the public key, so a checkpoint that was kept also pins its signer.
"""

import re
from base64 import b64decode, b64encode
from contextlib import suppress
from hashlib import sha256

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.proofs import Checkpoint

_ED25519 = b"\1"
_ORIGIN = "brainloop/ed25519/"
_CHECKPOINT = re.compile(
    rf"({_ORIGIN}([0-9a-f]{{64}}))\n(0|[1-9][0-9]{{0,18}})\n([A-Za-z0-9+/]{{43}}=)\n"
    r"\n(— \S+ \S+\n)+"
)


def sign(text: str, secret: bytes) -> str:
    key = Ed25519PrivateKey.from_private_bytes(secret)
    name = origin_of(secret)
    signature = _key_id(name, key.public_key().public_bytes_raw()) + key.sign(text.encode())
    return f"{text}\n— {name} {b64encode(signature).decode()}\n"


def signed_text(note: str, verifier: str) -> str | None:
    """The note's text, if that key signed it. Other signatures, such as witnesses', are ignored."""
    name, key_id, key = verifier.split("+", 2)
    public = Ed25519PublicKey.from_public_bytes(b64decode(key).removeprefix(_ED25519))
    text, _, signatures = note.rpartition("\n\n")
    for line in signatures.splitlines():
        with suppress(ValueError, InvalidSignature):
            signature = b64decode(line.removeprefix(f"— {name} "), validate=True)
            if signature[:4].hex() == key_id:
                public.verify(signature[4:], f"{text}\n".encode())
                return f"{text}\n"
    return None


def origin_of(secret: bytes) -> str:
    public = Ed25519PrivateKey.from_private_bytes(secret).public_key()
    return _ORIGIN + public.public_bytes_raw().hex()


def sign_checkpoint(size: int, root: bytes, secret: bytes) -> Checkpoint:
    text = f"{origin_of(secret)}\n{size}\n{b64encode(root).decode()}\n"
    return parse_checkpoint(sign(text, secret))


def parse_checkpoint(note: str) -> Checkpoint:
    """It does not check the signature: `is_signed` does."""
    lines = note.removeprefix("\ufeff").strip().splitlines()  # as mail or Windows may have saved it
    if not (match := _CHECKPOINT.fullmatch("\n".join([*lines, ""]))):
        message = "That is not a checkpoint. Give one as `brainloop checkpoint` printed it."
        raise BrainLoopError("ERR_INVALID", message)
    origin, public = match[1], bytes.fromhex(match[2])
    verifier = f"{origin}+{_key_id(origin, public).hex()}+{b64encode(_ED25519 + public).decode()}"
    return Checkpoint(
        text=match[0], origin=origin, size=int(match[3]), root=match[4], verifier=verifier
    )


def is_signed(checkpoint: Checkpoint) -> bool:
    return signed_text(checkpoint.text, checkpoint.verifier) is not None


def _key_id(name: str, public: bytes) -> bytes:
    return sha256(name.encode() + b"\n" + _ED25519 + public).digest()[:4]
