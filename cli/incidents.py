"""Looking into incidents, and trying fixes on history."""

import os
import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click

from brainloop.cli.base import FOUND_SOMETHING, Terminal, command
from brainloop.cli.filters import filters, warn_of_unknown_names
from brainloop.cli.sources import hinting_at_bundle, is_bundle, read_from
from brainloop.domain.errors import BrainLoopError

if TYPE_CHECKING:
    from brainloop.domain.views import ReplayReport
    from brainloop.sdk.briefing import Brain
    from brainloop.sdk.client import Client

T = TypeVar("T")

_POLL_S = 0.3
_source = click.option(
    "--from",
    "source",
    metavar="kafka|FILE",
    help="Read Kafka, a backup or a bundle, in place of the store. A bundle needs no ID.",
)


def _one_intent(function: Callable[..., None]) -> Callable[..., None]:
    """Takes ID and `--from`, and hands the command a terminal on that source."""

    @click.argument("intent_id", metavar="[ID]", required=False)
    @_source
    @wraps(function)
    def run(terminal: Terminal, intent_id: str | None, source: str | None, **options: Any) -> None:
        if not (intent_id or (source and is_bundle(source))):
            raise click.UsageError("Give an intent's ID.")
        bundled = read_from(terminal, source)
        with hinting_at_bundle(intent_id):
            function(terminal, intent_id or bundled, **options)

    return run


@command()
@_one_intent
@click.option("--at", type=int, metavar="VERSION", help="As it stood after this event.")
@click.option("--step", type=int, metavar="N", help="One step, with what the Brain was shown.")
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
def show(terminal: Terminal, intent_id: str, at: int | None, step: int | None, full: bool) -> None:
    """Show an intent's timeline and state, or one of its steps."""
    import msgspec

    from brainloop.cli import render_incidents

    if step is not None and at is not None:
        raise click.UsageError("Give --at or --step, not both.")
    if step is not None:
        _show_step(terminal, intent_id, step, full)
        return
    client = terminal.client
    view = client.intent(intent_id, at=at)
    events = client.events(intent_id)[: view.version]
    turns = client.turns(view)
    value = msgspec.structs.asdict(view) | {"turns": turns, "events": events}

    def timeline(_: object) -> None:
        shown = {it: events if it == intent_id else client.events(it) for it in turns if at is None}
        render_incidents.intent(view, shown or {intent_id: events}, full)

    terminal.show(value, timeline)


def _show_step(terminal: Terminal, intent_id: str, number: int, full: bool) -> None:
    from brainloop.cli import render_incidents

    steps = terminal.client.steps(intent_id)
    if not 1 <= number <= len(steps):
        has = f"steps 1 to {len(steps)}" if steps else "no step"
        raise BrainLoopError("ERR_NOT_FOUND", f"Intent {intent_id!r} has {has}.")
    step = steps[number - 1]
    shown = (
        terminal.client.intent(intent_id, at=step.version - 1) if step.origin == "brain" else None
    )
    value = {"step": step, "steps": len(steps), "shown": shown}
    terminal.show(value, lambda _: render_incidents.step(step, len(steps), shown, full))


@command()
@click.argument("intent_id", metavar="ID")
@click.argument("other", metavar="[OTHER]", required=False)
def diff(terminal: Terminal, intent_id: str, other: str | None) -> int:
    """Find the first step at which two intents differ.

    Without OTHER, it takes a right run of the same task. Exits with 1 if they differ.
    """
    from brainloop.cli import render_findings

    found = terminal.client.diff(intent_id, other)
    terminal.show(found, render_findings.diff)
    return FOUND_SOMETHING if found.parts_in else 0


@command()
@_one_intent
def explain(terminal: Terminal, intent_id: str) -> None:
    """Say what went wrong first, and what would prevent it."""
    from brainloop.cli import render_findings

    terminal.show(terminal.client.explain(intent_id), render_findings.explanation)


@command()
@click.option("--limit", default=500, metavar="N", show_default=True, help="The newest to read.")
@filters
def causes(terminal: Terminal, tz: str, **query: Any) -> None:
    """Group incidents by what went wrong."""
    from brainloop.cli import render_findings

    found = terminal.client.causes(**query)
    if not found.incidents:
        warn_of_unknown_names(terminal, query)
    terminal.show(found, render_findings.causes)


@command("what-if")
@_one_intent
@click.option("--policy", metavar="FILE", help="Rule under this.")
@click.option(
    "--brain", metavar="MODULE:NAME", help="Let this Brain propose. FILE.py:NAME works too."
)
@click.option(
    "--max-steps",
    type=click.IntRange(1),
    default=100,
    metavar="N",
    show_default=True,
    help="Of that Brain.",
)
def what_if(
    terminal: Terminal, intent_id: str, policy: str | None, brain: str | None, max_steps: int
) -> None:
    """Try another policy or Brain on one intent.

    Actions are answered by the recorded reports, and it stops where the record has no answer.
    Nothing is executed or written.
    """
    from contextlib import redirect_stdout

    from brainloop.cli import render_findings

    if not (policy or brain):
        raise click.UsageError("Give --policy, --brain, or both.")
    with redirect_stdout(sys.stderr):  # a Brain may print
        found = terminal.client.what_if(
            intent_id, policy=policy, brain=_brain(brain) if brain else None, max_steps=max_steps
        )
    terminal.show(found, render_findings.what_if)


@command()
@click.argument("intent_id", metavar="[ID]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every intent of the project.")
@click.option("--policy", metavar="FILE", help="Rule under this in place of the recorded versions.")
@_source
def replay(
    terminal: Terminal,
    intent_id: str | None,
    everything: bool,
    policy: str | None,
    source: str | None,
) -> int:
    """Recompute the rulings and check the hash chain.

    No model is called and nothing is executed. Exits with 1 if anything diverges, or cannot be
    read for a missing key or archive file.
    """
    from brainloop.cli import render_incidents

    if source and is_bundle(source):
        report = _replay_bundle(source, intent_id, policy)
    elif everything == bool(intent_id):
        raise click.UsageError("Give an intent's ID, or --all.")
    else:
        read_from(terminal, source)
        client = terminal.client
        with hinting_at_bundle(intent_id):
            report = _watched(
                client,
                "Replaying",
                lambda it: client.replay(intent_id, policy=policy, progress_id=it),
            )
    terminal.show(report, render_incidents.replayed)
    return FOUND_SOMETHING if report.diverged or report.unreadable else 0


def _replay_bundle(file: str, intent_id: str | None, policy: str | None) -> "ReplayReport":
    from brainloop.replay.bundle import read_bundle
    from brainloop.server.bundles import replay_bundle

    if intent_id and intent_id != (own := read_bundle(file).intent_id):
        raise BrainLoopError("ERR_NOT_FOUND", f"{file} holds {own!r}, not {intent_id!r}.")
    return replay_bundle(file, policy=policy)


_tolerance = partial(click.option, type=click.IntRange(0), default=0, metavar="N")


@command()
@click.argument("draft", metavar="POLICY")
@_tolerance("--max-right", help="Accept so many right intents that it would newly deny.")
@_tolerance("--max-allowed", help="Accept so many intents in which it lifts a rejection or hold.")
@_tolerance("--max-unevaluable", help="Accept so many intents on which a rule cannot be evaluated.")
@filters
def backtest(
    terminal: Terminal,
    draft: str,
    max_right: int,
    max_allowed: int,
    max_unevaluable: int,
    tz: str,
    **query: Any,
) -> int:
    """Try a draft policy on all history.

    Exits with 1 if it would newly deny an intent that was right, allow what was rejected or held,
    has a rule that cannot be evaluated, meets no intent, or cannot read one. Nothing is executed
    or written.
    """
    from brainloop.cli import render_findings

    client = terminal.client
    found = _watched(
        client, "Backtesting", lambda it: client.backtest(draft, progress_id=it, **query)
    )
    if not found.intents:
        warn_of_unknown_names(terminal, query)
    unevaluable = max((it.intents for it in found.unevaluable if not it.shadow), default=0)
    limits = {
        "--max-right": (found.newly_denied.right, max_right),
        "--max-allowed": (found.newly_allowed.intents, max_allowed),
        "--max-unevaluable": (unevaluable, max_unevaluable),
    }
    passed = {option: count for option, (count, most) in limits.items() if count > most}
    terminal.show(found, lambda it: render_findings.backtest(it, passed))
    return FOUND_SOMETHING if passed or found.unreadable or not found.intents else 0


def _watched(client: "Client", title: str, work: Callable[[str | None], T]) -> T:
    """With a progress bar, if someone is there to see it."""
    if not sys.stderr.isatty():
        return work(None)
    import threading
    from contextlib import suppress

    from brainloop.cli.render import progress

    progress_id, done = os.urandom(16).hex(), threading.Event()

    def follow() -> None:
        with progress(title, 1000) as advance, suppress(BrainLoopError):
            while not done.wait(_POLL_S):
                if (so_far := client.progress(progress_id)).total:
                    advance(1000 * so_far.done // so_far.total)

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        return work(progress_id)
    finally:
        done.set()
        follower.join()


def _brain(name: str) -> "Brain":
    import pkgutil
    import runpy

    source, _, attribute = name.rpartition(":")
    if not source:
        raise click.BadParameter(f"{name!r} is not like agent:brain.", param_hint="--brain")
    sys.path.insert(0, os.path.dirname(source) if source.endswith(".py") else "")  # noqa: PTH120
    try:
        brain = (
            runpy.run_path(source).get(attribute)
            if source.endswith(".py")
            else pkgutil.resolve_name(name)
        )
    except (ImportError, AttributeError, OSError, SyntaxError, ValueError) as error:
        raise BrainLoopError("ERR_INVALID", f"Cannot load the Brain {name}: {error}.") from None
    if not callable(brain):
        raise BrainLoopError("ERR_INVALID", f"{source} has no function {attribute!r}.")
    return brain  # type: ignore[no-any-return]
