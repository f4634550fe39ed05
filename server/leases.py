"""Leases, so that one runner at a time thinks and acts for an intent.

They are rows beside the events, not events: no ruling depends on one. That an effect happens once
rests on versions and claims alone. Their time is the machine's, whatever clock the Loop was given.
"""

import time

from brainloop.domain.lifecycle import ENDINGS, WAITING_FOR_PEOPLE
from brainloop.domain.loop import Loop
from brainloop.domain.requests import Item, Lease
from brainloop.domain.values import SECOND
from brainloop.domain.views import Holder
from brainloop.store.draft import Draft
from brainloop.store.streams import Stream

_NOBODY = Holder(None)
_IDLE = ENDINGS | WAITING_FOR_PEOPLE


def follow(draft: Draft, stream: Stream, item: Item, *, duplicate: bool) -> Holder | None:
    """Takes or gives back the lease in a command's own commit. None if nothing changed."""
    loop: Loop = stream.state
    if item.lease is None:
        return None
    if loop.state in _IDLE and not any(it.in_flight for it in loop.actions.values()):
        return release(draft, stream, item.lease)
    if item.type != "intent":
        return None
    return (take if duplicate else _grant)(draft, stream, item.lease)


def take(draft: Draft, stream: Stream, lease: Lease) -> Holder:
    holder = _holder(draft, stream)
    if holder.runner not in (None, lease.runner) and holder.seconds > 0:
        return holder
    return _grant(draft, stream, lease, inherited=holder.runner not in (None, lease.runner))


def renew(draft: Draft, stream: Stream, lease: Lease) -> Holder:
    holder = _holder(draft, stream)
    return _grant(draft, stream, lease) if holder.runner == lease.runner else holder


def release(draft: Draft, stream: Stream, lease: Lease) -> Holder:
    draft.leases.released.append((stream.id, lease.runner))
    return _NOBODY


def _holder(draft: Draft, stream: Stream) -> Holder:
    for runner, until_ns in draft.leases.read(stream.id):
        return Holder(runner, max(0, until_ns - time.time_ns()) / SECOND, until_ns)
    return _NOBODY


def _grant(draft: Draft, stream: Stream, lease: Lease, inherited: bool = False) -> Holder:
    until_ns = time.time_ns() + int(lease.seconds * SECOND)
    draft.leases.granted.append((stream.id, lease.runner, until_ns))
    return Holder(lease.runner, lease.seconds, until_ns, inherited)
