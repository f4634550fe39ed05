"""Results as a person reads them in a terminal. Users' text is never taken for markup."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from brainloop.cli.base import printable
from brainloop.domain import views
from brainloop.domain.requests import Halt
from brainloop.sdk.wording import STATE_TONES

STYLES = {
    "good": "green",
    "bad": "red",
    "wait": "yellow",
    "plain": "",
    "right": "green",
    "wrong": "red",
}
_SHORT = 200

console = Console(highlight=False, markup=False, emoji=False)
if not console.is_terminal:
    console.width = 160


def say(text: str = "", style: str = "") -> None:
    console.print(Text(printable(text), style), soft_wrap=True)


def short(text: str, most: int = _SHORT) -> str:
    text = " ".join(text[: most * 4].split())
    return text if len(text) <= most else text[: most - 1] + "…"


def table(
    columns: Iterable[str | Column], rows: Iterable[Iterable[str | Text]], header: bool = True
) -> None:
    grid = Table(*columns, box=None, pad_edge=False, show_header=header, header_style="dim")
    for row in rows:
        grid.add_row(*(it if isinstance(it, Text) else Text(printable(it)) for it in row))
    for segments in console.render_lines(grid, pad=False):
        line = Text.assemble(*((it.text, it.style or "") for it in segments))
        line.rstrip()  # rich pads the last column, and the padding wraps in a narrower window
        console.print(line, soft_wrap=True)


def state_text(state: str) -> Text:
    return Text(state, STYLES[STATE_TONES.get(state, "plain")])


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], object]]:
    from rich.progress import Progress

    errors = Console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done)


def answer(it: views.Answer) -> None:
    if it.ruling:
        ground = f" ({it.rule or it.code}): {it.message}" if it.code else "."
        say(f"The step is {it.ruling}{ground}")
    if it.state is None:
        say(f"There is no intent {it.id} yet. This is kept until it arrives.", "yellow")
    else:
        console.print(Text.assemble(f"{printable(it.id)} is now ", state_text(it.state), "."))
    if it.contracts:
        say("The action runs as soon as its agent is running this intent.", "dim")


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


def rollback(retired: views.PolicyView, versions: list[views.PolicyView]) -> None:
    policy(retired)
    if retired.waits:
        return
    left = [it for it in versions if it.name == retired.name and it.status == "enforcing"]
    if left:
        policy(left[-1])
    else:
        say(f"No version of {retired.name} is left. An agent with no policy cannot act.", "yellow")


def policies(versions: list[views.PolicyView]) -> None:
    if not versions:
        say("No policies. Put one in force with `brainloop policy apply FILE`.")
        return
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
    table(["Version", "Status", "Agents", "By", "At (UTC)"], rows)


def keys(listed: list[views.KeyView]) -> None:
    if not listed:
        say("No keys. Create one with `brainloop keys create NAME --role ROLE`.")
        return
    table(
        ["Name", "Role", "Created (UTC)"],
        ([it.name, it.role, f"{it.created_at:%Y-%m-%d %H:%M}"] for it in listed),
    )


def halts(in_force: list[Halt]) -> None:
    for it in in_force:
        say(f"Halted: {it.action or 'every step'} of {it.agent}. {it.reason}".rstrip(), "red")
    if not in_force:
        say("No halt is in force.")
