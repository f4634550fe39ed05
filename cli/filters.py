"""The options that pick a period and intents, and what to say when they pick none."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, time, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import click

from brainloop.cli.base import VERDICT_SOURCES, Terminal, pairs, warn

if TYPE_CHECKING:
    from brainloop.sdk.client import Client

F = TypeVar("F", bound=Callable[..., Any])

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_DAYS_AGO = {"today": 0, "yesterday": 1}
_NAMES_LISTED = 10


def moment(text: str, tz: str) -> datetime:
    """A date, a time, a month's start, `now`, `today`, `yesterday`, or an age such as 7d."""
    from brainloop.domain.times import typed_month, typed_time
    from brainloop.domain.values import zone_named

    zone, now = zone_named(tz), datetime.now(UTC)
    if text == "now":
        return now
    if text in _DAYS_AGO:
        day = now.astimezone(zone).date() - timedelta(_DAYS_AGO[text])
        return datetime.combine(day, time(), zone).astimezone(UTC)
    if age := re.fullmatch(r"(\d{1,4})([mhdw])", text):
        return now - timedelta(**{_UNITS[age[2]]: int(age[1])})
    return typed_time(str(typed_month(text) or text), zone)


def _as_moment(ctx: click.Context, _: click.Parameter, text: str | None) -> datetime | None:
    return moment(text, ctx.params["tz"]) if text else None


def _period_end(ctx: click.Context, param: click.Parameter, text: str | None) -> datetime | None:
    """Whichever of the two ends is read last meets the other."""
    read = _as_moment(ctx, param, text)
    ends = ctx.params | {param.name: read}
    since, until = ends.get("since"), ends.get("until")
    if isinstance(since, datetime) and isinstance(until, datetime) and until <= since:
        raise click.UsageError("--until must be later than --since, and is not itself included.")
    return read


def time_option(*names: str, callback: Any = _as_moment, **more: Any) -> Callable[[F], F]:
    """The command gets a datetime. It needs `zone_option` too."""
    return click.option(*names, metavar="TIME", callback=callback, **more)


def options(*each: Callable[[F], F]) -> Callable[[F], F]:
    """Several options as one decorator."""

    def decorate(function: F) -> F:
        for option in reversed(each):
            function = option(function)
        return function

    return decorate


zone_option = click.option(
    "--tz",
    metavar="ZONE",
    default="UTC",
    show_default=True,
    is_eager=True,  # times are read in it
    help="The zone of dates and times, such as Europe/Berlin.",
)
period = options(
    time_option("--since", callback=_period_end, help="A date, a time, `today`, or an age: 7d."),
    time_option("--until", callback=_period_end, help="Up to this moment, and not including it."),
    zone_option,
)
filters = options(
    period,
    click.option("--agent", metavar="NAME", help="Only this agent's intents."),
    click.option("--action", metavar="NAME", help="Only those that used this action."),
    click.option("--model", metavar="NAME", help="Only those that used this model."),
    click.option("--policy", metavar="NAME[@N]", help="Only those ruled on under this policy."),
    click.option("--conversation", metavar="ID", help="Only this conversation's turns."),
    click.option("--code", metavar="CODE", help="Of an attempt or a ruling, or an ending's cause."),
    click.option("--rule", metavar="ID", help="It rejected or held a step, or would in shadow."),
    click.option(
        "--tag", "tags", multiple=True, callback=pairs, metavar="K=V", help="Can be repeated."
    ),
    click.option(
        "--verdict-source",
        type=VERDICT_SOURCES,
        help="Count only these verdicts.",
    ),
    click.option(
        "--stale",
        "fresh",
        flag_value=False,
        default=True,
        help="Answer at once, even if ClickHouse lacks the newest events.",
    ),
)


def warn_of_unknown_names(terminal: Terminal, query: dict[str, Any]) -> None:
    """For an empty answer: a misspelt name must not pass for "nothing happened"."""
    client, fresh = terminal.client, query.get("fresh", True)
    if not client.count_intents(fresh=fresh):
        project = client.caller().project
        warn(f"The project {project!r} has no intents. `brainloop import` records your logs.")
        return
    for what, name, known in _names_in(client, query, fresh):
        if name not in known:
            warn(f"No intent has the {what} {name!r}.{_instead_of(name, known)}")


def _names_in(
    client: "Client", query: dict[str, Any], fresh: bool
) -> Iterator[tuple[str, str, list[str]]]:
    def groups(by: str) -> list[str]:
        rows = client.kpis(by=by, only=["intents"], fresh=fresh)
        return [row["group"] for row in rows if row["group"]]

    for what in ("agent", "action", "model"):
        if query.get(what):
            yield what, query[what], groups(what)
    if query.get("policy"):
        versions = groups("policy")
        names = {it.rpartition("@")[0] for it in versions}
        yield "policy", query["policy"], [*sorted(names), *versions]
    for key, value in query.get("tags", {}).items():
        values = groups(f"tag:{key}")
        yield "tag", f"{key}={value}", [f"{key}={it}" for it in values] or groups("tag")


def _instead_of(name: str, known: list[str]) -> str:
    from brainloop.domain.policy_lint import suggestion

    more = ", …" if len(known) > _NAMES_LISTED else "."
    listed = f" There are: {', '.join(known[:_NAMES_LISTED])}{more}" if known else ""
    return suggestion(name, known) or listed
