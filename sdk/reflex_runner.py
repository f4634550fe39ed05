"""A reflex at work: it acts locally, and a thread keeps it in touch with the backend."""

import logging
import os
import threading
import time
from collections import defaultdict
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Self

import msgspec

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.reflexes import Acted, Delivery, Fired, RuleInForce, Watched
from brainloop.domain.values import Object, digest
from brainloop.harness.reflex_action import Actions
from brainloop.harness.reflex_arc import Arc
from brainloop.harness.ring import Ring
from brainloop.sdk.client import Client

_SLOTS, _SLOT_BYTES = 16_384, 512  # two slots a firing
_AT_A_TIME = 100
_SYNC_S, _COUNT_S = 1, 60
_SHAPES = {it.type.encode(): it for it in (Fired, Acted, Watched)}
_log = logging.getLogger(__name__)


class Reflex:
    """Follows the reflex `name` of the agent's policy. `actions` maps names to functions.

    `folder` keeps the rule and undelivered firings, so it starts and works with the backend down.
    """

    def __init__(
        self,
        client: Client,
        name: str,
        *,
        agent: str,
        actions: Actions,
        folder: str | os.PathLike[str],
    ) -> None:
        if not isinstance(client, Client):
            raise TypeError("A Reflex takes a blocking Client")
        self._client, self._name, self._agent = client, name, agent
        self._kept = Path(folder) / f"{digest([agent, name])[:16]}.json"
        in_force = self._remembered(actions) or client.reflex_rule(name, agent=agent)
        self._check(in_force, actions)
        self._ring = Ring(self._kept.with_suffix(".ring"), _SLOTS, _SLOT_BYTES)
        self._arc = Arc(name, agent, actions, self._ring)
        self._follow(in_force)
        self._syncing, self._closing = threading.Lock(), threading.Event()
        self._tried = threading.Event()
        self._thread = threading.Thread(target=self._keep_in_touch, name="reflex", daemon=True)
        self._thread.start()
        self._tried.wait(_SYNC_S)  # for a newer rule, but not for a backend that is down

    def sense(self, sample: Object) -> str | None:
        """Starts the action if the rule says so, and then returns the firing's id."""
        if self._closing.is_set():
            raise ValueError(f"Reflex {self._name} is closed")
        return self._arc.sense(sample)

    def sync(self) -> None:
        """Delivers all that is recorded and takes up the present rule now, or raises."""
        self._arc.note_samples()
        self._exchange()
        if self._arc.note_samples():  # there was no room for them before
            self._exchange()

    def close(self) -> None:
        """What cannot be delivered stays in the folder for the next start."""
        if self._closing.is_set():
            return
        self._closing.set()
        self._arc.close()
        self._thread.join()
        try:
            self.sync()
        except BrainLoopError as error:
            _log.warning("Reflex %s keeps its records for the next start: %s", self._name, error)
            self._ring.flush()
        finally:
            self._ring.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _remembered(self, actions: Actions) -> RuleInForce | None:
        try:
            in_force = msgspec.json.decode(self._kept.read_bytes(), type=RuleInForce)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        return in_force if in_force.rule and in_force.rule.action in actions else None

    def _check(self, in_force: RuleInForce, actions: Actions) -> None:
        if in_force.rule is None:
            message = f"No enforcing policy gives agent {self._agent} a reflex {self._name!r}."
            raise BrainLoopError("ERR_NOT_FOUND", message)
        if in_force.rule.action not in actions:
            message = f"Reflex {self._name} needs `actions` to hold {in_force.rule.action}."
            raise BrainLoopError("ERR_INVALID", message)

    def _follow(self, in_force: RuleInForce) -> None:
        self._arc.follow(in_force)
        draft = self._kept.with_suffix(f".{threading.get_native_id()}")
        with draft.open("wb") as file:
            file.write(msgspec.json.encode(in_force))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._kept)

    def _keep_in_touch(self) -> None:
        counted_at, in_touch = time.monotonic(), True
        while True:
            try:
                if in_touch and time.monotonic() - counted_at >= _COUNT_S:
                    counted_at = time.monotonic()
                    self._arc.note_samples()
                self._exchange()
                in_touch = True
            except (BrainLoopError, OSError) as error:
                if in_touch:
                    _log.warning("Reflex %s goes on with its last rule: %s", self._name, error)
                in_touch = False
                with suppress(OSError):
                    self._ring.flush()  # the records have no other copy
            self._tried.set()
            if self._closing.wait(_SYNC_S):
                return

    def _exchange(self) -> None:
        with self._syncing:
            in_force = self._client.reflex_rule(self._name, agent=self._agent)
            if in_force != self._arc.in_force:
                self._follow(in_force)
            waiting = iter(self._ring.unshipped_numbers())
            while numbers := list(islice(waiting, _AT_A_TIME)):
                self._deliver(numbers)

    def _deliver(self, numbers: list[int]) -> None:
        records: dict[str, Any] = defaultdict(list)
        for entry in filter(None, map(self._ring.waiting, numbers)):
            record = msgspec.json.decode(entry.attachment, type=_SHAPES[entry.record])
            records[record.type.removeprefix("reflex.")].append(record)
        for reason in self._client.deliver_firings(Delivery(**records)).refused:
            _log.error("A record of reflex %s was refused: %s", self._name, reason)
        for number in numbers:
            self._ring.mark_shipped(number)
