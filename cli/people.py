"""What people do to intents and agents."""

from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Any

import click

from brainloop.cli.base import VERDICT_SOURCES, Terminal, command, pairs
from brainloop.cli.filters import time_option, warn_of_unknown_names, zone_option
from brainloop.domain.errors import BrainLoopError

if TYPE_CHECKING:
    from brainloop.domain.views import Answer, IntentView

_intent = click.argument("intent_id", metavar="ID")
_step = click.argument("step", required=False)
_reason = click.option("--reason", metavar="TEXT", default="", help="Goes on the record.")


def _tell(terminal: Terminal, answer: "Answer") -> None:
    from brainloop.cli import render

    terminal.show(answer, render.answer)


def _only(intent_id: str, steps: list[str]) -> str:
    if len(steps) == 1:
        return steps[0]
    which = f"Name one of: {', '.join(steps)}" if steps else "Nothing waits for that"
    raise BrainLoopError("ERR_NOT_WAITING", f"{which}. See `brainloop show {intent_id}`.")


def _waiting(intent: "IntentView") -> str:
    return _only(intent.id, [wait.step for wait in intent.waiting if wait.needs != "input"])


def _check_params(intent: "IntentView", step: str, names: list[str]) -> None:
    """A misspelt name would add a param, and leave the one that was meant as it is."""
    for action in (it for wait in intent.waiting if wait.step == step for it in wait.actions):
        declared = (intent.actions or {}).get(action.action_type)
        schema: Any = declared and declared.params
        known = {*action.params, *(schema or {}).get("properties", ())}
        if unknown := [it for it in names if it not in known]:
            has = ", ".join(sorted(known)) or "none"
            message = f"{action.action_type} has no param {unknown[0]!r}. It has: {has}."
            raise BrainLoopError("ERR_INVALID", message)


def _json_or_text(text: str) -> Any:
    from brainloop.domain.payloads import parse_or_keep

    return parse_or_keep(text)


@command()
@_intent
@_step
@_reason
@click.option(
    "--set", "changes", multiple=True, callback=pairs, metavar="PARAM=VALUE", help="Amend the step."
)
def approve(
    terminal: Terminal, intent_id: str, step: str | None, reason: str, changes: dict[str, str]
) -> None:
    """Approve a held step, or have a failed action tried again.

    STEP can be left out when only one thing waits. An amended step is ruled on again, and if it
    is held again, someone else must approve it.
    """
    intent = terminal.client.intent(intent_id)
    step = step or _waiting(intent)
    _check_params(intent, step, list(changes))
    params = {name: _json_or_text(value) for name, value in changes.items()} or None
    _tell(terminal, terminal.client.approve(intent_id, step, reason=reason, params=params))


@command()
@_intent
@_step
@_reason
def deny(terminal: Terminal, intent_id: str, step: str | None, reason: str) -> None:
    """Deny a held step, or leave a failed action as failed. The Brain is told why."""
    step = step or _waiting(terminal.client.intent(intent_id))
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
@click.option("--step", metavar="STEP", help="The question that this answers, if not all of them.")
def supply(terminal: Terminal, intent_id: str, value: str, step: str | None) -> None:
    """Give an intent information, as JSON or text."""
    _tell(terminal, terminal.client.supply(intent_id, _json_or_text(value), step=step))


@command()
@_intent
@click.argument("finding", type=click.Choice(["right", "wrong"]))
@click.option("--action-id", metavar="ACTION_ID", help="Judge one action, not the intent.")
@click.option("--conversation", is_flag=True, help="ID is a conversation: judge its last intent.")
@click.option(
    "--source",
    type=VERDICT_SOURCES,
    default="person",
    show_default=True,
    help="Who found it.",
)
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
@click.option("--agent", metavar="NAME", help="Reject its steps, in new intents too.")
@click.option("--action", metavar="NAME", help="Only this action.")
@click.option("--lift", is_flag=True, help="End the halt.")
@_reason
def halt(
    terminal: Terminal, agent: str | None, action: str | None, lift: bool, reason: str
) -> None:
    """Stop an agent, or one of its actions. With no options, list the halts."""
    from brainloop.cli import render

    client = terminal.client
    if agent is None and (action or lift or reason):
        raise click.UsageError("Name the --agent.")
    halts = client.halt(agent, action=action, lift=lift, reason=reason) if agent else client.halts()
    terminal.show(halts, render.halts)
    if agent and not lift:
        _check_agent(terminal, agent)


def _check_agent(terminal: Terminal, agent: str) -> None:
    """Afterwards, and only as a warning: a halt must not wait for ClickHouse, or fail with it."""
    with suppress(BrainLoopError):
        if not any(agent in it.agents for it in terminal.client.policies()):
            warn_of_unknown_names(terminal, {"agent": agent})


@command()
@time_option("--from", "start", required=True, help="A time, or an age such as 2h.")
@time_option("--to", "end", required=True, help="When it was over, or `now`.")
@zone_option
@click.option("--agent", metavar="NAME", help="All agents, unless given.")
@_reason
def outage(terminal: Terminal, start: datetime, end: datetime, tz: str, **fields: Any) -> None:
    """Declare downtime, for KPIs and SLAs."""
    from brainloop.sdk.wording import figure

    if end <= start:
        raise click.UsageError("--to must be later than --from.")
    told = f"Recorded an outage of {figure((end - start).total_seconds(), 'seconds')}."
    terminal.show(terminal.client.outage(start, end, **fields), lambda _: click.echo(told))
    if fields["agent"]:
        _check_agent(terminal, fields["agent"])
