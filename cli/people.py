"""What people do to intents and agents."""

from typing import TYPE_CHECKING, Any

import click

from brainloop.cli.base import Terminal, command, pairs
from brainloop.cli.reading import moment
from brainloop.domain.errors import BrainLoopError

if TYPE_CHECKING:
    from brainloop.domain.views import Answer

_intent = click.argument("intent_id", metavar="ID")
_step = click.argument("step", required=False)
_reason = click.option("--reason", default="", help="Goes on the record.")


def _tell(terminal: Terminal, answer: "Answer") -> None:
    from brainloop.cli import render

    terminal.show(answer, render.answer)


def _only(intent_id: str, steps: list[str]) -> str:
    if len(steps) == 1:
        return steps[0]
    which = f"Name one of: {', '.join(steps)}" if steps else "Nothing waits for that"
    raise BrainLoopError("ERR_NOT_WAITING", f"{which}. See `brainloop show {intent_id}`.")


def _waiting(terminal: Terminal, intent_id: str) -> str:
    waits = terminal.client.intent(intent_id).waiting
    return _only(intent_id, [wait.step for wait in waits if wait.needs != "input"])


def _json_or_text(text: str) -> Any:
    from brainloop.domain.payloads import parse_or_keep

    return parse_or_keep(text)


@command()
@_intent
@_step
@_reason
@click.option(
    "--set", "changes", multiple=True, callback=pairs, metavar="PARAM=VALUE", help="Amend it."
)
def approve(
    terminal: Terminal, intent_id: str, step: str | None, reason: str, changes: dict[str, str]
) -> None:
    """Approve a held step, or have a failed action tried again.

    STEP can be left out when only one thing waits. An amended step is judged again.
    """
    params = {name: _json_or_text(value) for name, value in changes.items()} or None
    step = step or _waiting(terminal, intent_id)
    _tell(terminal, terminal.client.approve(intent_id, step, reason=reason, params=params))


@command()
@_intent
@_step
@_reason
def deny(terminal: Terminal, intent_id: str, step: str | None, reason: str) -> None:
    """Deny a held step, or let a failed action go. The Brain is told why."""
    step = step or _waiting(terminal, intent_id)
    _tell(terminal, terminal.client.deny(intent_id, step, reason=reason))


@command()
@_intent
@click.argument("action_id", required=False)
@click.option("--happened/--not-happened", default=None, help="What you found.")
@click.option("--output", metavar="JSON", help="The action's result, for later rules and steps.")
@_reason
def reconcile(
    terminal: Terminal,
    intent_id: str,
    action_id: str | None,
    happened: bool | None,
    output: str | None,
    reason: str,
) -> None:
    """Say whether an action in doubt really had its effect."""
    if happened is None:
        raise click.UsageError("Give --happened or --not-happened.")
    client = terminal.client
    view = client.intent(intent_id)
    doubts = [wait.step for wait in view.waiting if wait.needs == "recovery"]
    action_id = action_id or _only(intent_id, doubts + [it.action_id for it in view.unresolved])
    found = output and _json_or_text(output)
    _tell(
        terminal,
        client.reconcile(intent_id, action_id, happened=happened, output=found, reason=reason),
    )


@command()
@_intent
@click.argument("value")
@click.option("--step", help="The question that this answers. All of them, unless given.")
def supply(terminal: Terminal, intent_id: str, value: str, step: str | None) -> None:
    """Give an intent information, as JSON or text."""
    _tell(terminal, terminal.client.supply(intent_id, _json_or_text(value), step=step))


@command()
@_intent
@click.argument("finding", type=click.Choice(["right", "wrong"]))
@click.option("--action-id", help="Judge one action, not the intent.")
@click.option("--conversation", is_flag=True, help="ID is a conversation: judge its last intent.")
@click.option("--basis", type=click.Choice(["sample", "complaint"]), help="Why it was looked at.")
@_reason
def verdict(terminal: Terminal, intent_id: str, finding: Any, **fields: Any) -> None:
    """Say whether an intent was really right. The latest verdict counts."""
    _tell(terminal, terminal.client.verdict(intent_id, finding, **fields))


@command()
@_intent
@_reason
def pause(terminal: Terminal, intent_id: str, reason: str) -> None:
    """Approve nothing more for an intent until it is resumed."""
    _tell(terminal, terminal.client.pause(intent_id, reason=reason))


@command()
@_intent
@_reason
def resume(terminal: Terminal, intent_id: str, reason: str) -> None:
    """Let a paused intent go on."""
    _tell(terminal, terminal.client.resume(intent_id, reason=reason))


@command()
@_intent
@_reason
@click.option("--no-undo", is_flag=True, help="Leave finished steps as they are.")
def cancel(terminal: Terminal, intent_id: str, reason: str, no_undo: bool) -> None:
    """End an intent, after undoing its finished steps."""
    _tell(terminal, terminal.client.cancel(intent_id, reason=reason, undo=not no_undo))


@command("take-over")
@_intent
@_reason
def take_over(terminal: Terminal, intent_id: str, reason: str) -> None:
    """Take an intent off its agent. Nothing is undone."""
    _tell(terminal, terminal.client.take_over(intent_id, reason=reason))


@command()
@click.option("--agent", metavar="NAME")
@click.option("--action", metavar="NAME", help="Only this action.")
@click.option("--lift", is_flag=True, help="End the halt.")
@_reason
def halt(
    terminal: Terminal, agent: str | None, action: str | None, lift: bool, reason: str
) -> None:
    """The stop button. Without options, list the halts in force."""
    from brainloop.cli import render

    client = terminal.client
    if agent is None and (action or lift or reason):
        raise click.UsageError("Name the --agent.")
    halts = client.halt(agent, action=action, lift=lift, reason=reason) if agent else client.halts()
    terminal.show(halts, render.halts)


@command()
@click.option("--from", "--start", "start", required=True, metavar="TIME")
@click.option("--to", "--end", "end", required=True, metavar="TIME")
@click.option("--tz", default="UTC", show_default=True, help="The zone of those times.")
@click.option("--agent", metavar="NAME", help="All agents, unless given.")
@_reason
def outage(terminal: Terminal, start: str, end: str, tz: str, **fields: Any) -> None:
    """Declare downtime."""
    declared = terminal.client.outage(moment(start, tz), moment(end, tz), **fields)
    terminal.show(declared, lambda it: click.echo(f"Recorded an outage of {it.end - it.start}."))


SECTIONS = {
    "Step in": [
        *(approve, deny, reconcile, supply, verdict),
        *(pause, resume, cancel, take_over, halt, outage),
    ]
}
