"""From a sample to an action, in the caller's own thread, with no network to wait for."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import count
from secrets import token_hex
from typing import Any

import msgspec

from brainloop.domain import limits, payloads
from brainloop.domain.conditions import Unevaluable, condition
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.policy import Reflex
from brainloop.domain.reflexes import SAMPLE_BYTES, Acted, Fired, Orders, Watched, fires
from brainloop.domain.values import SECOND, Object
from brainloop.harness.ring import Ring

Actions = Mapping[str, Callable[..., object]]

_log = logging.getLogger(__name__)
# The hook takes NumPy's numbers and arrays.
_encode = msgspec.json.Encoder(enc_hook=lambda it: it.tolist(), decimal_format="number").encode


class Arc:
    """Safe to share between threads."""

    def __init__(self, name: str, agent: str, actions: Actions, ring: Ring) -> None:
        self._name, self._agent, self._actions, self._ring = name, agent, actions, ring
        self.orders = Orders(policy=None, rule=None)
        self._lock, self._counts = threading.Lock(), Counter[str]()
        self._fired_ns = -math.inf
        self._run, self._serial = token_hex(6), count(1)

    def follow(self, orders: Orders) -> None:
        for source in (orders.rule.when, *orders.rule.unless) if orders.rule else ():
            condition(source)  # compiled now, so that no sample waits for it
        with self._lock:
            self._close_stretch()
            self.orders = orders

    def note_samples(self) -> bool:
        """Records the count of samples since the last record, if any, and if there is room."""
        with self._lock:
            return self._close_stretch()

    def sense(self, sample: Object) -> str | None:
        sensed_ns = time.perf_counter_ns()
        sample = _plain(sample)
        with self._lock:
            rule = self.orders.rule
            if rule is None or self.orders.halted or not self._set_off(rule, sample, sensed_ns):
                return None
            firing_id = self._note(Fired, action_type=rule.action, sample=sample)
            if firing_id is None:
                self._counts["unrecorded"] += 1
            self._fired_ns = sensed_ns
        self._act(rule, firing_id, sensed_ns)
        return firing_id or "unrecorded"

    def _set_off(self, rule: Reflex, sample: Object, now_ns: int) -> bool:
        self._counts["samples"] += 1
        # Another thread may have fired on a later sample while this one waited for the lock.
        if rule.cooldown_s and now_ns < self._fired_ns + rule.cooldown_s * SECOND:
            return False
        try:
            return fires(rule, sample)
        except Unevaluable as error:
            if not self._counts["unreadable"]:
                _log.warning("Reflex %s cannot read a sample: %s", self._name, error)
            self._counts["unreadable"] += 1
            return False

    def _act(self, rule: Reflex, firing_id: str | None, sensed_ns: int) -> None:
        outcome: Object = {"status": "SUCCESS"}
        start_ns = time.perf_counter_ns()
        try:
            if rule.action not in self._actions:  # a later version of the policy names it
                raise LookupError(f"This reflex's `actions` do not hold {rule.action}")
            self._actions[rule.action](**rule.params)
        except Exception as error:  # the next sample must still be sensed
            _log.exception("The action %s of reflex %s failed", rule.action, self._name)
            # Masked before it is cut, since half a credential would not be recognised.
            message = payloads.masked_text(
                f"{type(error).__name__}: {error}".encode(errors="replace").decode()
            )
            outcome = {"status": "FAILED", "message": message[:200]}
        if firing_id:
            took_ns, reaction_ns = time.perf_counter_ns() - start_ns, start_ns - sensed_ns
            self._write(
                Acted(id=firing_id, reaction_ns=reaction_ns, duration_ns=took_ns, **outcome)
            )

    def _close_stretch(self) -> bool:
        return bool(self._counts and self._note(Watched))

    def _note(self, shape: type[Watched], **fields: Any) -> str | None:
        """The record's id, or None if the buffer is full. Then the counts go into a later one."""
        record = shape(
            id=f"{self._run}-{next(self._serial)}",
            agent=self._agent,
            name=self._name,
            policy=self.orders.policy or "(none)",
            start_ns=time.time_ns(),
            **self._counts,
            **fields,
        )
        if not self._write(record):
            return None
        self._counts.clear()
        return record.id

    def _write(self, record: Watched | Acted) -> bool:
        data = payloads.masked(payloads.encode(record))
        try:
            return self._ring.append(record.type.encode(), data) is not None
        except OSError:  # a large sample goes to a file, and a full disk must not stop the action
            return False


def _plain(sample: Object) -> Object:
    """As it will be stored, so that tuning sees what the rule saw."""
    try:
        data = _encode(sample)
        if len(data) > SAMPLE_BYTES:
            message = f"The sample has {len(data):,} bytes, and the limit is {SAMPLE_BYTES:,}."
            raise BrainLoopError("ERR_TOO_LARGE", message)
        if not payloads.is_shallow(data):
            message = f"A sample may nest {limits.NESTING} levels deep at most."
            raise BrainLoopError("ERR_TOO_LARGE", message)
        return msgspec.json.decode(data, type=dict)
    except (AttributeError, TypeError, ValueError, RecursionError) as error:
        message = f"A sample is a dict of JSON values: {error}."
        raise BrainLoopError("ERR_INVALID", message) from None
