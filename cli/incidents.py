"""`show` and `replay`."""

import click

from brainloop.cli.base import FOUND_SOMETHING, Terminal, command


@command()
@click.argument("intent_id", metavar="ID")
@click.option("--at", type=int, metavar="VERSION", help="As it stood after this event.")
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
def show(terminal: Terminal, intent_id: str, at: int | None, full: bool) -> None:
    """Show an intent's timeline and state."""
    import msgspec

    from brainloop.cli import render_incidents

    client = terminal.client
    view = client.intent(intent_id, at=at)
    events = client.events(intent_id)[: view.version]
    turns = client.turns(view)
    value = msgspec.structs.asdict(view) | {"turns": turns, "events": events}

    def timeline(_: object) -> None:
        shown = {it: events if it == intent_id else client.events(it) for it in turns if at is None}
        render_incidents.intent(view, shown or {intent_id: events}, full)

    terminal.show(value, timeline)


@command()
@click.argument("intent_id", metavar="[ID]", required=False)
@click.option("--all", "everything", is_flag=True, help="Every intent of the project.")
@click.option("--policy", metavar="FILE", help="Rule under this in place of the recorded versions.")
def replay(terminal: Terminal, intent_id: str | None, everything: bool, policy: str | None) -> int:
    """Recompute the rulings and check the hash chain.

    No model is called and nothing is executed. Exits with 1 if anything diverges.
    """
    from brainloop.cli import render_incidents

    if everything == bool(intent_id):
        raise click.UsageError("Give an intent's ID, or --all.")
    report = terminal.client.replay(intent_id, policy=policy)
    terminal.show(report, render_incidents.replayed)
    return FOUND_SOMETHING if report.diverged else 0


SECTIONS = {"Look": [show, replay]}
