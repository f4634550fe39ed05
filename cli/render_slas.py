"""SLA reports, alerts and webhooks, for the terminal."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from rich.table import Column
from rich.text import Text

from brainloop.cli.render import say, table
from brainloop.domain.alerts import AlertView, Ping, WebhookView
from brainloop.domain.sla_views import SlaReport, StoredSla
from brainloop.sdk.wording import UNKNOWN

_STYLES = {True: "green", False: "red", None: "yellow"}


def report(made: SlaReport, written: Sequence[Path] = ()) -> None:
    say(f"{made.name}, {made.month} ({made.timezone})", "bold")
    say(made.summary + "\n", _STYLES[made.met])
    rows: Iterable[list[str | Text]] = (
        [
            it.label,
            Text(it.outcome, _STYLES[it.met]),
            it.shown,
            UNKNOWN if it.budget_used is None else f"{it.budget_used:,.0%}",
            f"{it.promise}.\n{it.sentence} {it.change}.",
        ]
        for it in made.objectives
    )
    numbers = (Column(title, justify="right", no_wrap=True) for title in ("Result", "Budget used"))
    table(["Objective", "Outcome", *numbers, ""], rows)
    signed = f", from the first {made.checkpoint.size:,} events" if made.checkpoint else ""
    say(f"\nAs of {made.as_of:%Y-%m-%d %H:%M} UTC{signed}.", "dim")
    for path in written:
        say(f"Wrote {path}.")


def slas(stored: list[StoredSla]) -> None:
    if not stored:
        say("No SLA is stored. Store one with `brainloop sla apply FILE`.")
        return
    rows = (
        [
            it.name,
            it.customer or UNKNOWN,
            it.agent or "all",
            f"{it.at:%Y-%m-%d %H:%M} by {it.actor}",
        ]
        for it in stored
    )
    table(["SLA", "Customer", "Agent", "Stored (UTC)"], rows)


def alerts(episodes: list[AlertView]) -> None:
    if not episodes:
        say("No alerts. A running server watches for them.")
        return
    rows = (
        [
            f"{it.started_at:%Y-%m-%d %H:%M}",
            f"{it.ended_at:%Y-%m-%d %H:%M}" if it.ended_at else Text("goes on", "red"),
            it.kind,
            f"{it.about}\n{it.message}",
        ]
        for it in episodes
    )
    table(["Started (UTC)", "Ended", "Kind", ""], rows)


def webhooks(known: list[WebhookView]) -> None:
    if not known:
        say("No webhooks. Add one with `brainloop webhooks add NAME URL`.")
        return
    rows = (
        [it.name, it.host, it.format, str(it.waiting), it.last_status or UNKNOWN] for it in known
    )
    table(["Webhook", "Host", "Format", "Waiting", "Last status"], rows)


def new_webhook(added: WebhookView) -> None:
    say(f"Alerts now go to {added.host}. The receiver verifies them with this secret:")
    say(added.secret or "", "bold")


def ping(it: Ping) -> None:
    say(f"{'Delivered' if it.delivered else 'Not delivered'}: {it.status}.", _STYLES[it.delivered])
