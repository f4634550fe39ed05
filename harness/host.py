"""What isolation this host offers."""

import os
import sys
from typing import NamedTuple

from brainloop.harness import container, jail, meters
from brainloop.harness.context import ActionFailed


class Offer(NamedTuple):
    name: str
    available: bool
    detail: str


def offers() -> list[Offer]:
    """Each is found by trying it. Plain functions need none of them."""
    if sys.platform != "linux":
        return [Offer(name, False, "Needs Linux.") for name in ("jail", "cgroups", "container")]
    return [_jail(), _cgroups(), _container()]


def _jail() -> Offer:
    try:
        return Offer("jail", True, f"bubblewrap at {jail.check_host()}")
    except ActionFailed as refusal:
        return Offer("jail", False, str(refusal))


def _cgroups() -> Offer:
    if homes := meters.cgroup_homes():
        return Offer("cgroups", True, f"version {2 if len(homes) == 1 else 1}, for jails' limits")
    instead = "Jails are limited by rlimits instead. " if os.geteuid() else ""
    remedy = "To get one, start the agent under `systemd-run --user --scope -p Delegate=yes`."
    return Offer("cgroups", False, f"None is delegated to this process. {instead}{remedy}")


def _container() -> Offer:
    try:
        found = container.engine()
    except ActionFailed as refusal:
        return Offer("container", False, str(refusal))
    return Offer("container", True, f"{found.name} {found.version}")
