"""Stored SLAs, and their reports."""

from datetime import date
from functools import partial
from typing import cast

from brainloop.domain import limits
from brainloop.domain.alerts import REPORTS, SLAS, ReportRequested, SlaSet
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.loop import Stamp
from brainloop.domain.payloads import holds_token
from brainloop.domain.proofs import CheckpointQuery
from brainloop.domain.requests import Nothing
from brainloop.domain.sla import Sla, months_on
from brainloop.domain.sla_views import (
    Basis,
    Incident,
    ReportRequest,
    SlaName,
    SlaReport,
    SlaText,
    StoredSla,
)
from brainloop.domain.streams import INTENT
from brainloop.domain.times import typed_month
from brainloop.domain.values import SECOND, from_ns
from brainloop.domain.views import Caller
from brainloop.projections.sla.file import parse_sla
from brainloop.projections.sla.report import report, time_at
from brainloop.replay.explain import explain
from brainloop.server.evidence import Evidence
from brainloop.server.figures import goal_of, scope_of
from brainloop.server.heartbeat import record_for_report
from brainloop.store.draft import Draft


class Reports(Evidence):
    def slas(self, caller: Caller, _: Nothing) -> list[StoredSla]:
        """The stored SLAs, which alerts watch."""
        return list(self.committer.read(partial(stored_slas, project=caller.project)).values())

    def apply_sla(self, caller: Caller, request: SlaText) -> StoredSla:
        """Stores an SLA, in place of any of the same name."""
        name = parse_sla(request.text, request.file).name
        if holds_token(request.text):
            message = f"{request.file} holds a credential, and SLAs are kept for ever. Take it out."
            raise BrainLoopError("ERR_INVALID", message)
        return self._set_sla(caller, SlaSet(name=name, text=request.text))[name]

    def remove_sla(self, caller: Caller, request: SlaName) -> list[StoredSla]:
        """Stops watching an SLA."""
        return list(self._set_sla(caller, SlaSet(name=request.name)).values())

    def sla_budgets(self, caller: Caller, request: ReportRequest) -> SlaReport:
        """The report as of now, for this month unless told. It signs and records nothing."""
        if request.checkpoint is not None:
            raise BrainLoopError("ERR_INVALID", "Only a report stands on a `checkpoint`.")
        sla, now_ns = self._sla(caller, request), self.clock()
        month = _month(request.month) or sla.day_of(now_ns).replace(day=1)
        self.clickhouse.query([], {}, fresh=True)
        return self._month_of_sla(caller, sla, month, now_ns, None)

    def sla_report(self, caller: Caller, request: ReportRequest) -> SlaReport:
        """A month's report, from the events up to a signed checkpoint."""
        sla, month = self._sla(caller, request), _month(request.month)
        if request.checkpoint is None:
            month = month or months_on(sla.day_of(self.clock()), -1)
            self.committer.write(partial(self._note_the_time, caller, sla, month))
            signed = self.checkpoint(caller, CheckpointQuery())
        else:
            signed = self.checkpoint_kept(request.checkpoint)
        now_ns = self._time_of(caller, signed.size)
        month = month or months_on(sla.day_of(now_ns), -1)
        return self._month_of_sla(caller, sla, month, now_ns, Basis(signed.text, signed.size))

    def _month_of_sla(
        self, caller: Caller, sla: Sla, month: date, now_ns: int, basis: Basis | None
    ) -> SlaReport:
        scope, versions = scope_of(self, caller.project, now_ns), self._project(caller).versions
        known_then = [it for it in versions.values() if it.stamp.at_ns <= now_ns]
        made = report(self.clickhouse, scope, sla, month, basis, known_then)
        for it in made.incidents:
            it.goal = it.goal or goal_of(self, caller, it.intent_id)
            it.diagnosis = self._diagnosis(caller, it)
        return made

    def _diagnosis(self, caller: Caller, incident: Incident) -> str | None:
        stream_id = f"{caller.project}/{INTENT}{incident.intent_id}"
        if not (history := self.committer.store.history(stream_id, 0, incident.version)):
            return None
        versions = self._project(caller).versions
        found = explain(history, lambda version: versions[version].policy)
        return found.cause if found.step else None

    def _time_of(self, caller: Caller, size: int) -> int:
        """A checkpoint holds no time. Its report is as of the latest that it covers, counted from
        the last request for a report, so that a clock that was once wrong does no lasting harm."""
        requests = self.committer.store.placed(f"{caller.project}/{REPORTS}")
        first = max((position for position, _ in requests if position <= size), default=0)
        return time_at(self.clickhouse, caller.project, first, size)

    def _note_the_time(self, caller: Caller, sla: Sla, month: date, draft: Draft) -> None:
        """Until the month and its longest limit are past, the time itself changes figures."""
        longest_s = max(it.within_s or 0 for it in sla.objectives)
        stream, end_ns = draft.stream(caller.project, REPORTS), sla.moment_ns(months_on(month, 1))
        record_for_report(draft, caller.project, self.clock(), end_ns)
        settled_ns = end_ns + round(longest_s * SECOND)
        if not settled_ns < stream.at_ns <= self.clock():
            event = ReportRequested(name=sla.name, month=f"{month:%Y-%m}")
            draft.append(stream, event, Stamp(self.clock(), caller.name))

    def _sla(self, caller: Caller, request: ReportRequest) -> Sla:
        if request.sla:
            return parse_sla(request.sla.text, request.sla.file)
        stored = self.committer.read(partial(stored_slas, project=caller.project))
        if request.name not in stored:
            raise _unknown(request.name, stored)
        return parse_sla(stored[request.name].text)

    def _set_sla(self, caller: Caller, event: SlaSet) -> dict[str, StoredSla]:
        def job(draft: Draft) -> dict[str, StoredSla]:
            stored = stored_slas(draft, caller.project)
            if old := stored.get(event.name):
                if old.text == event.text:
                    return stored
            elif event.text is None:
                raise _unknown(event.name, stored)
            elif len(stored) >= limits.SLAS:
                raise BrainLoopError("ERR_TOO_LARGE", f"A project has {limits.SLAS} SLAs at most.")
            draft.append(
                draft.stream(caller.project, SLAS), event, Stamp(self.clock(), caller.name)
            )
            return stored_slas(draft, caller.project)

        return self.committer.write(job)


def stored_slas(draft: Draft, project: str) -> dict[str, StoredSla]:
    stream = draft.stream(project, SLAS)
    history = draft.history(stream, 0, stream.version) if stream.version else []
    stored = {}
    for name, last in sorted({cast(SlaSet, it.event).name: it for it in history}.items()):
        if text := cast(SlaSet, last.event).text:
            sla = parse_sla(text)
            stored[name] = StoredSla(
                name=name,
                customer=sla.customer,
                agent=sla.agent,
                timezone=sla.timezone,
                text=text,
                actor=last.head.actor,
                at=from_ns(last.head.at_ns),
            )
    return stored


def _unknown(name: str | None, stored: dict[str, StoredSla]) -> BrainLoopError:
    names = ", ".join(map(repr, stored)) or "none"
    return BrainLoopError("ERR_NOT_FOUND", f"No SLA named {name!r} is stored. Stored: {names}.")


def _month(text: str | None) -> date | None:
    if text is None:
        return None
    if not ((month := typed_month(text)) and 2000 <= month.year < 2200):
        raise BrainLoopError("ERR_INVALID", f"{text[:80]!r} is not a month. Write it as 2026-11.")
    return month
