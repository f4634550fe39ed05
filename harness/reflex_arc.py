"""From a sample to an action, with no network to wait for."""

import logging
import math
import threading
import time
from collections import Counter
from functools import partial
from itertools import count
from secrets import token_hex
from typing import Any

import msgspec

from brainloop.domain import limits, payloads
from brainloop.domain.conditions import Unevaluable, condition
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.policy import Reflex
from brainloop.domain.reflexes import SAMPLE_BYTES, Acted, Fired, RuleInForce, Watched, fires
from brainloop.domain.values import SECOND, Object
from brainloop.harness.reflex_action import Actions, Actor, Turn
from brainloop.harness.ring import Ring

_log = logging.getLogger(__name__)
# The hook takes NumPy's numbers and arrays.
_encode = msgspec.json.Encoder(enc_hook=lambda it: it.tolist(), decimal_format="number").encode


class Arc:
    """Safe to share between threads."""

    def __init__(self, name: str, agent: str, actions: Actions, ring: Ring) -> None:
        self._name, self._agent, self._ring = name, agent, ring
        self.in_force = RuleInForce(policy=None, rule=None)
        self._lock, self._counts = threading.Lock(), Counter[str]()
        self._fired_ns = -math.inf
        self._run, self._serial = token_hex(6), count(1)
        self._actor = Actor(actions, lambda: self.in_force.armed_rule is not None)

    def follow(self, in_force: RuleInForce) -> None:
        for source in (in_force.rule.when, *in_force.rule.unless) if in_force.rule else ():
            condition(source)  # compiled now, so that no sample waits for it
        with self._lock:
            self._note_counts()
            self.in_force = in_force

    def note_samples(self) -> bool:
        """Records the count of samples since the last record, if any, and if there is room."""
        with self._lock:
            return self._note_counts()

    def sense(self, sample: Object) -> str | None:
        sensed_ns = time.perf_counter_ns()
        sample = _plain(sample)
        with self._lock:
            rule, timeout_s = self.in_force.armed_rule, self.in_force.timeout_s
            if rule is None or not self._set_off(rule, sample, sensed_ns):
                return None
            firing_id = self._note(Fired, action_type=rule.action, sample=sample)
            if firing_id is None:
                self._counts["unrecorded"] += 1
            self._fired_ns = sensed_ns
        self._actor.act(Turn(rule, timeout_s, sensed_ns, partial(self._note_outcome, firing_id)))
        return firing_id or "unrecorded"

    def close(self) -> None:
        """Waits for the actions that are due, each for no longer than its timeout."""
        self._actor.close()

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

    def _note_outcome(self, firing_id: str | None, outcome: Object) -> None:
        if firing_id:
            self._write(Acted(id=firing_id, **outcome))

    def _note_counts(self) -> bool:
        return bool(self._counts and self._note(Watched))

    def _note(self, shape: type[Watched], **fields: Any) -> str | None:
        """The record's id, or None if the buffer is full. Then the counts go into a later one."""
        record = shape(
            id=f"{self._run}-{next(self._serial)}",
            agent=self._agent,
            name=self._name,
            policy=self.in_force.policy or "(none)",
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
