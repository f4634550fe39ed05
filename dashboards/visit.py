"""Who is looking, and the filters that all pages share: project, agent, period and time zone."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import TypeVar
from zoneinfo import ZoneInfo, available_timezones

import streamlit as st
from msgspec import Struct

from brainloop.dashboards import address
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.pipeline import Component
from brainloop.domain.values import Object, zone_named
from brainloop.domain.views import Caller
from brainloop.sdk.client import Client

T = TypeVar("T")
_PERIODS = {
    "1h": ("Last hour", timedelta(hours=1)),
    "24h": ("Last 24 hours", timedelta(days=1)),
    "7d": ("Last 7 days", timedelta(days=7)),
    "30d": ("Last 30 days", timedelta(days=30)),
    "90d": ("Last 90 days", timedelta(days=90)),
    "all": ("All time", None),
    "dates": ("Chosen dates", None),
}
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Visit(Struct, kw_only=True):
    client: Client
    caller: Caller
    pipeline: list[Component]
    zone: ZoneInfo
    agent: str | None
    period: str = "all"
    since: datetime | None = None
    until: datetime | None = None

    @property
    def may_decide(self) -> bool:
        return self.caller.role in ("approver", "admin")

    @property
    def fresh(self) -> bool:
        """Whether to wait for the newest events. Past a broken component they would never come."""
        return all(it.ok for it in self.pipeline)

    @property
    def at_any_time(self) -> Object:
        return {"agent": self.agent, "fresh": self.fresh}

    @property
    def filters(self) -> Object:
        return self.at_any_time | {"since": self.since, "until": self.until}

    @property
    def previous(self) -> Object | None:
        """The filters of the period before, which is as long."""
        if self.since is None:
            return None
        length = (self.until or datetime.now(UTC)) - self.since
        return self.filters | {"since": max(self.since - length, _EPOCH), "until": self.since}

    def concerns(self, agents: tuple[str, ...]) -> bool:
        """Whether a policy for these agents, or with none for any, passes the filter."""
        return not (self.agent and agents) or self.agent in agents

    def agents(self) -> list[str]:
        return self._if_at_hand(lambda: self.client.agents(fresh=self.fresh)) or []

    def count(self, **filters: object) -> int | None:
        return self._if_at_hand(lambda: self.client.count_intents(**self.at_any_time, **filters))

    def when(self, moment: datetime, form: str = "%Y-%m-%d %H:%M:%S") -> str:
        return moment.astimezone(self.zone).strftime(form)

    def _if_at_hand(self, read: Callable[[], T]) -> T | None:
        """For the frame. The stop button must come up at once while ClickHouse is away."""
        if all(it.position is not None for it in self.pipeline if it.name == "projector"):
            with suppress(BrainLoopError):
                return read()
        return None


def begin(client: Client, caller: Caller) -> Visit:
    address.imply(project=caller.project)
    return Visit(
        client=client,
        caller=caller,
        pipeline=client.pipeline(),
        zone=zone_named(address.get("tz") or _browsers_zone()),
        agent=address.get("agent"),
    )


def _browsers_zone() -> str:
    return it if (it := st.context.timezone) and it in _zones() else "UTC"


def agent_filter(visit: Visit) -> None:
    agents = list(dict.fromkeys(filter(None, [*visit.agents(), visit.agent])))
    st.selectbox(
        "Agent",
        ["", *agents],
        format_func=lambda it: it or "All agents",
        width=180,
        **address.bound("agent", visit.agent or ""),
    )


def zone_filter(visit: Visit) -> None:
    zones = sorted({*_zones(), visit.zone.key})
    st.selectbox("Time zone", zones, width=180, **address.bound("tz", visit.zone.key))


def period_filter(visit: Visit) -> None:
    """Also sets the visit's period."""
    visit.since, visit.until = _moment("since", visit.zone), _moment("until", visit.zone)
    visit.period = "dates" if visit.since or visit.until else _named_period(visit)
    if length := _PERIODS[visit.period][1]:
        visit.since = datetime.now(UTC) - length
    today = datetime.now(visit.zone).date()

    def choose_dates(days: tuple[date, ...]) -> None:
        if len(days) == 2:
            first, last = (datetime.combine(it, time(), visit.zone) for it in days)
            address.change(**between(first, last + timedelta(days=1)))

    def choose(period: str) -> None:
        if period == "dates":
            choose_dates((today - timedelta(days=6), today))
        else:
            address.change(period=period, since=None, until=None)

    st.selectbox(
        "Period",
        list(_PERIODS),
        format_func=lambda it: _PERIODS[it][0],
        width=150,
        **address.bound("period", visit.period, choose),
    )
    if visit.period == "dates":
        first = (visit.since or _EPOCH).astimezone(visit.zone).date()
        last = (visit.until - timedelta.resolution).astimezone(visit.zone) if visit.until else None
        key = f"dates-{visit.since}-{visit.until}"  # not bound: half a range must outlast a run
        st.date_input(
            "Dates",
            (first, last.date() if last else max(first, today)),
            format="YYYY-MM-DD",
            width=220,
            key=key,
            on_change=lambda: choose_dates(st.session_state[key]),
        )


def between(since: datetime, until: datetime) -> Object:
    """A period as it stands in an address. It is the same moments for every reader."""
    return {"period": None, "since": since.isoformat(), "until": until.isoformat()}


def _named_period(visit: Visit) -> str:
    """Unless the address says, the last 30 days, or all time if those are empty."""
    period = address.get("period")
    if period is None:
        period = "30d" if visit.count(since=datetime.now(UTC) - timedelta(days=30)) else "all"
        address.imply(period=period)
    elif period not in _PERIODS:
        raise BrainLoopError("ERR_INVALID", f"The link's period {period!r} is not one like 7d.")
    return period


def _moment(name: str, zone: ZoneInfo) -> datetime | None:
    if (text := address.get(name)) is None:
        return None
    try:
        moment = datetime.fromisoformat(text)
        if not 1969 < moment.year < 2200:
            raise ValueError
    except ValueError:
        message = f"The link's `{name}` is {text!r}, not a date like 2026-11-01."
        raise BrainLoopError("ERR_INVALID", message) from None
    return (moment if moment.tzinfo else moment.replace(tzinfo=zone)).astimezone(UTC)


_zones = cache(available_timezones)
