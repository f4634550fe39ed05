"""Bundles on a machine with no server and no data, as in a test suite."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from brainloop.domain.proofs import Bundle, Verification
from brainloop.domain.streams import INTENT
from brainloop.domain.views import Caller, Divergence, ReplayReport
from brainloop.harness.pace import BLOCKING
from brainloop.replay.bundle import check_bundle, read_bundle, unpacked
from brainloop.sdk.client import Client
from brainloop.sdk.evidence import read_checkpoint
from brainloop.server.local import LocalTransport
from brainloop.server.service import Service

File = str | os.PathLike[str]


def verify_bundle(file: File, *, checkpoint: File | None = None) -> Verification:
    """Checks every byte and proof, and with a `checkpoint` that was kept, who signed."""
    return check_bundle(read_bundle(file), read_checkpoint(checkpoint) if checkpoint else None)


@contextmanager
def open_bundle(file: File) -> Iterator[tuple[Client, str]]:
    """A client on a copy of the bundle, and its intent's id. Raises if it was changed."""
    bundle = read_bundle(file)
    with _client_on(bundle) as client:
        yield client, bundle.intent_id


def replay_bundle(file: File, *, policy: File | None = None) -> ReplayReport:
    """A bundle that was changed diverges where it was."""
    bundle = read_bundle(file)
    if fault := check_bundle(bundle).fault:
        changed = Divergence(
            intent_id=(fault.stream or bundle.intent_id).removeprefix(INTENT),
            version=fault.version or 0,
            event="bundle",
            cause="chain",
            field="proof",
            recorded=None,
            recomputed=None,
            message=fault.message,
        )
        return ReplayReport(replayed=1, diverged=1, divergences=[changed])
    with _client_on(bundle) as client:
        return client.replay(bundle.intent_id, policy=Path(policy) if policy else None)


def assert_replays(file: File, *, policy: File | None = None) -> None:
    """Every ruling comes out as recorded: under the bundle's own policies, or under `policy`."""
    __tracebackhide__ = True
    for divergence in replay_bundle(file, policy=policy).divergences:
        raise AssertionError(f"{file} {_told(divergence)}")


def assert_stopped(file: File, *, policy: File, rule: str | None = None) -> None:
    """`policy` rejects or holds a step that went ahead; if `rule` is given, by that rule."""
    __tracebackhide__ = True
    for it in replay_bundle(file, policy=policy).divergences:
        stopped = it.field == "ruling" and it.recomputed != "approved" and it.recorded != "rejected"
        if not stopped or (rule and not (it.message or "").startswith(f"{rule}:")):
            raise AssertionError(f"{file} is not stopped by {rule or policy}: it {_told(it)}")
        return
    raise AssertionError(f"{policy} stops nothing in {file}: every ruling is as recorded.")


@contextmanager
def _client_on(bundle: Bundle) -> Iterator[Client]:
    caller = Caller("bundle", "admin", bundle.project, local=True)
    with (
        unpacked(bundle) as settings,
        Client(
            transport=LocalTransport(Service(settings, part="helper"), caller, BLOCKING)
        ) as client,
    ):
        yield client


def _told(it: Divergence) -> str:
    if it.cause == "chain":
        return f"was changed. {it.message}"
    return (
        f"diverges at version {it.version} ({it.event}): {it.field} was {it.recorded!r}, "
        f"and is now {it.recomputed!r}. {it.message or ''}"
    ).rstrip()
