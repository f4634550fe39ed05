"""The reports of one backend's Harnesses: a ring that monitors poll, and that outlasts outages."""

import logging
import os
import time
from collections.abc import Awaitable, Callable
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct

from brainloop.domain.commands import ResourceUsage, StatusReport
from brainloop.domain.contracts import Contract
from brainloop.domain.errors import BrainLoopError, Kind
from brainloop.domain.values import SECOND
from brainloop.harness.ring import Entry, Ring

SLOTS = 4096
BACKLOG = 3072  # the other slots are kept for actions that are under way
_UNCOUNTED = 16  # attempts in a row that rely on one count of the backlog
_SLOT_BYTES = 2048
_NAME_CHARACTERS = 70  # five such names fit a slot, whatever the script
_ABANDONED_NS = 10 * SECOND
_PASSING = (Kind.UNAVAILABLE, Kind.TOO_MANY, Kind.BROKEN, Kind.UNAUTHENTICATED)

Send = Callable[[StatusReport, str], Awaitable[object]]


class Line(Struct, kw_only=True):
    """What stays of a report once it is shipped: no output and no text, so nothing to erase."""

    number: int = 0
    shipped: bool = False
    intent_id: str
    action_id: str
    action_type: str
    attempt: int
    status: str
    error_code: str | None
    start_ns: int
    end_ns: int
    version: str | None = None
    canary: bool = False
    matches_stable: bool | None = None
    verified: bool | None = None
    output_hash: str | None = None
    resource_usage: ResourceUsage | None = None


_encode = msgspec.json.Encoder().encode
_decode_line = msgspec.json.Decoder(Line).decode
_decode_parcel = msgspec.json.Decoder(tuple[StatusReport, str]).decode


def path_for(url: str, key: str) -> Path:
    """Where the reports for a server wait. Only the key that made a report may ship it."""
    home = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    return home / "brainloop" / f"{sha256(f'{url} {key}'.encode()).hexdigest()[:16]}.ring"


class ReportLog:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        try:
            self._ring = Ring(path, SLOTS, _SLOT_BYTES)
        except OSError as error:
            message = f"The Harness cannot keep its reports in {path}: {error.strerror}."
            raise BrainLoopError("ERR_INVALID", message) from None
        self._in_hand: dict[str, int] = {}  # reports that this process is about to send
        self._room = 0  # attempts that may start before the backlog is counted again

    def make_room(self) -> bool:
        """Whether one more attempt may start."""
        if self._room <= 0:
            self._room = min(BACKLOG - self._ring.backlog(), _UNCOUNTED)
        self._room -= 1
        return self._room >= 0

    def append(self, contract: Contract, report: StatusReport) -> None:
        line, parcel = _encode(_line(contract, report)), _encode((report, contract.intent_id))
        try:
            number = self._ring.append(line, parcel)
        except OSError as error:  # the effect has happened, and its report can still be sent
            logging.getLogger("brainloop").warning("Report %s is not logged: %s", report.id, error)
            return
        if number:
            self._in_hand[report.id] = number

    def shipped(self, report_id: str) -> None:
        if number := self._in_hand.pop(report_id, None):
            self._ring.mark_shipped(number)

    def postpone(self, report_id: str) -> None:
        """Sending it failed, so it is left to `ship`."""
        if self._in_hand.pop(report_id, None):
            self._ring.flush()

    async def ship(self, send: Send, intent_id: str | None = None) -> int:
        """Sends what is left over, and says how many. Sending a report twice is harmless.

        Given an intent, it leaves other intents' fresh reports to the runners that made them.
        """
        in_hand, sent = set(self._in_hand.values()), 0
        for number in self._ring.unshipped_numbers():
            entry = None if number in in_hand else self._ring.waiting(number)
            if entry and await self._ship(entry, send, intent_id):
                self._ring.mark_shipped(number)
                sent += 1
        return sent

    def poll(self, after: int = 0) -> list[Line]:
        """The lines above that number, oldest first."""
        entries, waiting = self._ring.poll(after), set(self._ring.unshipped_numbers())
        lines = [_decode_line(entry.record) for entry in entries]
        for entry, line in zip(entries, lines, strict=True):
            line.number, line.shipped = entry.number, entry.number not in waiting
        return lines

    def close(self) -> None:
        self._ring.close()

    async def _ship(self, entry: Entry, send: Send, wanted: str | None) -> bool:
        try:
            report, intent_id = _decode_parcel(entry.attachment)
            own = wanted in (None, intent_id)
            if not own and time.time_ns() - (report.end_ns or 0) < _ABANDONED_NS:
                return False
            await send(report, intent_id)
        except (BrainLoopError, msgspec.DecodeError) as error:
            if isinstance(error, BrainLoopError) and error.kind in _PASSING:
                if own or error.kind is Kind.UNAVAILABLE:
                    raise
                return False
            text = "Report %d in %s cannot be delivered: %s"
            logging.getLogger("brainloop").warning(text, entry.number, self._ring.path, error)
        return True


def _line(contract: Contract, report: StatusReport) -> Line:
    return Line(
        intent_id=contract.intent_id[:_NAME_CHARACTERS],
        action_id=contract.action_id[:_NAME_CHARACTERS],
        action_type=contract.action_type[:_NAME_CHARACTERS],
        attempt=contract.attempt,
        status=report.status,
        error_code=report.error_code and report.error_code[:_NAME_CHARACTERS],
        start_ns=report.start_ns or 0,
        end_ns=report.end_ns or 0,
        version=report.version and report.version[:_NAME_CHARACTERS],
        canary=report.canary,
        matches_stable=report.matches_stable,
        verified=report.verified,
        output_hash=report.output_hash,
        resource_usage=report.resource_usage,
    )
