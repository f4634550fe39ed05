"""Results as a person reads them in a terminal. Users' text is never taken for markup."""

import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from brainloop.cli.base import printable
from brainloop.domain import views
from brainloop.domain.requests import Halt
from brainloop.domain.values import SECOND, Object, zone_named
from brainloop.sdk import wording
from brainloop.sdk.wording import STATE_TONES, UNKNOWN, compact, figure

if TYPE_CHECKING:
    from brainloop.ingest.importer import ImportReport

_STYLES = {
    "good": "green",
    "bad": "red",
    "wait": "yellow",
    "plain": "",
    "right": "green",
    "wrong": "red",
}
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
_SHORT = 200

_console = Console(highlight=False, markup=False, emoji=False)
if not _console.is_terminal:
    _console.width = 160


def say(text: str = "", style: str = "") -> None:
    _console.print(Text(printable(text), style), soft_wrap=True)


def _short(text: str, most: int = _SHORT) -> str:
    text = " ".join(text[: most * 4].split())
    return text if len(text) <= most else text[: most - 1] + "…"


def _table(
    columns: Iterable[str | Column], rows: Iterable[Iterable[str | Text]], header: bool = True
) -> None:
    table = Table(*columns, box=None, pad_edge=False, show_header=header, header_style="dim")
    for row in rows:
        table.add_row(*(it if isinstance(it, Text) else Text(printable(it)) for it in row))
    _console.print(table)


def _state(state: str) -> Text:
    return Text(state, _STYLES[STATE_TONES.get(state, "plain")])


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], object]]:
    from rich.progress import Progress

    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)


def bad_records(report: "ImportReport") -> None:
    errors = Console(stderr=True, soft_wrap=True)
    for it in report.problems[:20]:
        errors.print(Text(printable(f"{it.file}, {it.position}: {it.problem}"), "red"))
    if report.rejected > 20:
        errors.print(Text(f"… and {report.rejected - 20:,} more; --json lists up to 1,000."))


def imported(report: "ImportReport") -> None:
    for run in report.preview:
        known = [
            (name, compact(value) if isinstance(value, dict) else str(value))
            for name, value in run.items()
            if value not in (None, {})
        ]
        _table(
            [Column(style="dim"), ""], [(name, _short(value, 100)) for name, value in known], False
        )
        say()
    found, verb = report.found, "Would import" if report.dry_run else "Imported"
    rest = [f"{report.duplicates:,} were there already"] * bool(report.duplicates)
    rest += [f"{report.rejected:,} could not be used"] * bool(report.rejected)
    say("; ".join([f"{verb} {report.imported:,} runs", *rest]) + ".")
    if report.imported:
        held = "Actions: {actions:,}. Runs with a verdict: {verdicts:,}; with a time: {times:,}."
        say(held.format_map(found), "dim")


def kpis(
    figures: Any, definitions: list[views.KpiDefinition], by: str | None, explain: bool
) -> None:
    if by:
        chosen = [next(it for it in definitions if it.name == name) for name in _GROUP_COLUMNS]
        columns = [
            Column(printable(by), overflow="fold"),
            *(Column(it.label, justify="right") for it in chosen),
        ]
        rows = (
            [row["group"] or "(none)", *(figure(row[it.name], it.unit) for it in chosen)]
            for row in figures
        )
        _table(columns, rows)
        return
    if not (figures["intents"] or figures["downtime_s"] or explain):
        say("No intents here. Try `brainloop demo`, or `brainloop import FILE`.")
        return
    shown = [
        it
        for it in definitions
        if explain
        or it.name in _ALWAYS
        or (figures[it.name] and not it.name.endswith(("_low", "_high")))
    ]
    for section, members in groupby(shown, key=lambda it: it.section):
        say(section, "bold")
        rows = (
            [f"  {it.label}", _kpi(figures, it), *[Text(it.meaning, "dim")] * explain]
            for it in members
        )
        _table([Column(min_width=32), Column(min_width=12), *[""] * explain], rows, header=False)
    say(
        f"{wording.freshness(figures)} --explain lists and defines every figure.",
        "dim",
    )


def _kpi(figures: Object, kpi: views.KpiDefinition) -> str:
    text = figure(figures[kpi.name], kpi.unit)
    if figures.get(f"{kpi.name}_high") is None:
        return text
    low, high = (figure(figures[f"{kpi.name}_{end}"], "rate") for end in ("low", "high"))
    return f"{text}  (95%: {low} to {high})"


def intents(rows: list[views.IntentRow], tz: str, limit: int) -> None:
    if not rows:
        say("No intents match.")
        return
    zone, fixed = zone_named(tz), ("ID", "State", "Verdict", f"Started ({tz})", "Latency", "Agent")
    cells: list[list[str | Text]] = [
        [
            row.id,
            _state(row.state),
            Text(row.verdict or UNKNOWN, _STYLES.get(row.verdict or "", "")),
            f"{row.started_at.astimezone(zone):%Y-%m-%d %H:%M}",
            figure(row.latency_s, "seconds"),
            _short(row.agent, 24),
        ]
        for row in rows
    ]
    widths = [max(len(title), *(len(row[n]) for row in cells)) + 2 for n, title in enumerate(fixed)]
    kept = len(fixed) if sum(widths) + 30 < _console.width else 4  # an id is never cut
    room = max(10, _console.width - sum(widths[:kept]))
    columns = [Column(title, overflow="fold") for title in (*fixed[:kept], "Goal")]
    _table(
        columns,
        ([*its[:kept], _short(row.goal, room)] for its, row in zip(cells, rows, strict=True)),
    )
    if len(rows) == limit:
        say(f"These are the first {limit}: see --limit and --offset.", "dim")


def intent(view: views.IntentView, turns: dict[str, list[Object]], full: bool) -> None:
    facts = [
        view.agent,
        view.stage and f"stage {view.stage}",
        view.verdict and f"verdict: {view.verdict}",
    ]
    heading = Text.assemble((printable(view.id), "bold"), "  ", _state(view.state))
    _console.print(heading + printable("".join(f" · {it}" for it in facts if it)))
    for turn, events in turns.items():
        say(f"\nTurn {turn}" if len(turns) > 1 else "", "bold")
        columns = [
            Column(justify="right", style="dim"),
            Column(justify="right", style="dim", no_wrap=True),
            Column(no_wrap=True),
            Column(overflow="fold"),
        ]
        _table(columns, _timeline(events, full), header=False)
    for test in view.unmet:
        say(f"\nNot done yet: {test}")
    for wait in view.waiting:
        _waiting(view.id, wait)
    for contract in view.unresolved:
        say(
            f"\n{contract.action_type} may have had its effect: see `brainloop reconcile`.",
            "yellow",
        )


def _timeline(events: list[Object], full: bool) -> Iterator[list[str | Text]]:
    for event, after_ns in zip(events, wording.offsets_ns(events), strict=True):
        line = wording.line(event)
        title, detail = (it if full else _short(it) for it in (line.title, line.detail))
        text = Text(printable(title), _STYLES[line.tone])
        if detail:
            text.append(f"\n{printable(detail)}", "not bold dim default")
        after = "" if after_ns is None else f"+{wording.duration(after_ns / SECOND)}"
        yield [str(event["version"]), after, line.lane, text]


def _waiting(intent_id: str, wait: views.Wait) -> None:
    say(f"\nWaiting for a person: {wait.message}", "yellow")
    for action in wait.actions:
        say(f"  {action.action_type} {compact(action.params)}")
    target = f"{shlex.quote(intent_id)} {shlex.quote(wait.step)}"
    hints = {
        "approval": [f"approve {target}", f"deny {target} --reason TEXT"],
        "recovery": [
            f"reconcile {target} --happened|--not-happened",
            f"approve {target}  # try it again",
            f"deny {target}  # let the Brain go on",
        ],
        "input": [f"supply {shlex.quote(intent_id)} VALUE"],
    }
    for hint in hints[wait.needs]:
        say(f"  brainloop {hint}", "dim")


def answer(it: views.Answer) -> None:
    if it.ruling:
        ground = f" ({it.rule or it.code}): {it.message}" if it.code else "."
        say(f"The step is {it.ruling}{ground}")
    _console.print(Text.assemble(f"{printable(it.id)} is now ", _state(it.state), "."))


def replayed(report: views.ReplayReport) -> None:
    for it in report.divergences:
        what = "the record was changed" if it.cause == "chain" else "it is ruled otherwise"
        say(f"{it.intent_id}, event {it.version} ({it.event}): {what}", "red")
        then, now = _short(compact(it.recorded)), _short(compact(it.recomputed))
        say(f"  {it.field}: recorded {then}, recomputed {now}")
        if it.message and it.cause == "ruling":
            say(f"  {_short(it.message)}", "dim")
    outcome = f"{report.diverged:,} diverged" if report.diverged else "no divergence"
    say(
        f"Replayed {report.replayed:,} intents, {report.events:,} events: {outcome}.",
        "" if report.diverged else "green",
    )


def policy(view: views.PolicyView) -> None:
    agents = ", ".join(view.agents) or "every agent that has no other policy"
    if view.waits:
        say(f"The change to {view.version} waits, because {view.waits}.", "yellow")
        say(f"  Someone else runs: brainloop policy approve {view.version}", "dim")
    elif view.status == "retired":
        say(f"{view.version} is no longer in force.")
    else:
        verb = "runs in shadow for" if view.status == "shadow" else "governs"
        say(f"{view.version} {verb} {agents}.")
        for other in view.overrides:
            say(f"It takes precedence over {other}.", "yellow")
        for other in view.overridden_by:
            say(f"The newer {other} takes precedence over it.", "yellow")


def policies(versions: list[views.PolicyView]) -> None:
    rows = (
        [
            it.version,
            it.status,
            ", ".join(it.agents) or "(any other)",
            it.actor,
            f"{it.at:%Y-%m-%d %H:%M}",
        ]
        for it in versions
    )
    _table(["Version", "Status", "Agents", "By", "At (UTC)"], rows)


def keys(listed: list[views.KeyView]) -> None:
    _table(
        ["Name", "Role", "Made (UTC)"],
        ([it.name, it.role, f"{it.created_at:%Y-%m-%d %H:%M}"] for it in listed),
    )


def halts(in_force: list[Halt]) -> None:
    for it in in_force:
        say(f"Halted: {it.action or 'every step'} of {it.agent}. {it.reason}", "red")
    if not in_force:
        say("No halt is in force.")
