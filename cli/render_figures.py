"""KPIs and lists of intents, for the terminal."""

from itertools import groupby
from typing import Any

from rich.table import Column
from rich.text import Text

from brainloop.cli.base import printable
from brainloop.cli.render import STYLES, console, say, short, state_text, table
from brainloop.domain.figures import IntentRow, KpiDefinition
from brainloop.domain.values import Object, zone_named
from brainloop.sdk import wording
from brainloop.sdk.wording import UNKNOWN, figure

_NOTHING = "No intents match."
_GROUP_COLUMNS = (
    "intents",
    "completed",
    "verified",
    "false_success_rate",
    "wrong_rate",
    "actions",
    "action_failures",
    "latency_p50_s",
    "latency_p95_s",
)
_ALWAYS = {
    "intents",
    "completed",
    "failed",
    "verified",
    "false_success_rate",
    "wrong_rate",
    "latency_p50_s",
    "actions",
}


def kpis(
    figures: Any, definitions: list[KpiDefinition], by: str | None, only: list[str], explain: bool
) -> None:
    known = {it.name: it for it in definitions}
    if by and not figures:
        say(_NOTHING)
        return
    if by:
        chosen = [known[name] for name in only or _GROUP_COLUMNS]
        columns = [
            Column(printable(by), overflow="fold"),
            *(Column(it.label, justify="right") for it in chosen),
        ]
        rows = ([row["group"] or "(none)", *(_figure(row, it) for it in chosen)] for row in figures)
        table(columns, rows)
        return
    if not (only or explain or any(map(figures.get, ("intents", "downtime_s", "reflex_firings")))):
        say(_NOTHING)
        return
    shown = [
        it
        for it in definitions
        if (it.name in only if only else explain or _stands_out(figures, it.name))
    ]
    for section, members in groupby(shown, key=lambda it: it.section):
        say(section, "bold")
        rows = (
            [f"  {it.label}", _kpi(figures, it), *[Text(it.meaning, "dim")] * explain]
            for it in members
        )
        table([Column(min_width=32), Column(min_width=12), *[""] * explain], rows, header=False)
    say(f"{wording.freshness(figures)} --explain lists and defines every KPI.", "dim")


def _stands_out(figures: Object, name: str) -> bool:
    return name in _ALWAYS or (bool(figures[name]) and not name.endswith(("_low", "_high")))


def _figure(figures: Object, kpi: KpiDefinition) -> str:
    text = figure(figures[kpi.name], kpi.unit)
    at_least = kpi.name == "downtime_s" and figures[kpi.name] and figures["watched_share"] != 1
    return f"≥ {text}" if at_least else text


def _kpi(figures: Object, kpi: KpiDefinition) -> str:
    text = _figure(figures, kpi)
    if None in (figures.get(f"{kpi.name}_low"), figures.get(f"{kpi.name}_high")):
        return text
    low, high = (figure(figures[f"{kpi.name}_{end}"], "rate") for end in ("low", "high"))
    return f"{text}  (95%: {low} to {high})"


def intents(rows: list[IntentRow], tz: str, limit: int) -> None:
    if not rows:
        say(_NOTHING)
        return
    zone, fixed = zone_named(tz), ("ID", "State", "Verdict", f"Started ({tz})", "Latency", "Agent")
    cells: list[list[str | Text]] = [
        [
            row.id,
            state_text(row.state),
            Text(row.verdict or UNKNOWN, STYLES.get(row.verdict or "", "")),
            f"{row.started_at.astimezone(zone):%Y-%m-%d %H:%M}",
            figure(row.latency_s, "seconds"),
            short(row.agent, 24),
        ]
        for row in rows
    ]
    widths = [max(len(title), *(len(row[n]) for row in cells)) + 2 for n, title in enumerate(fixed)]
    kept = len(fixed) if sum(widths) + 30 < console.width else 4  # an id is never cut
    room = max(10, console.width - sum(widths[:kept]))
    columns = [Column(title, overflow="fold") for title in (*fixed[:kept], "Goal")]
    table(
        columns,
        ([*its[:kept], short(row.goal, room)] for its, row in zip(cells, rows, strict=True)),
    )
    if len(rows) == limit:
        say(f"These are the first {limit}: see --limit and --offset.", "dim")
