"""What all commands share: settings, `--json`, and errors as exit code 2."""

import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, TypeVar

import click

from brainloop.domain.errors import BrainLoopError

if TYPE_CHECKING:
    from brainloop.sdk.client import Client
    from brainloop.store.settings import Settings

T = TypeVar("T")

FOUND_SOMETHING, BAD_INPUT = 1, 2
_SETTINGS = {
    "data": ("DIR", "The data folder, ./.brainloop unless given."),
    "url": ("URL", "Use this server in place of a data folder."),
    "key": ("KEY", "The key for --url. The variable keeps it out of the process list."),
    "store": ("URL", "PostgreSQL as the event store, in place of SQLite."),
    "kafka": ("HOST:PORT", "Publish every event to these brokers."),
    "clickhouse": ("URL", "A ClickHouse server, in place of the embedded one."),
    "project": ("NAME", "The project in the data folder, `default` unless given."),
    "actor": ("NAME", "Who you are in the data folder, the system user unless given."),
}


@dataclass
class Terminal:
    json: bool
    data: str | None
    url: str | None
    key: str | None
    store: str | None
    kafka: str | None
    clickhouse: str | None
    project: str | None
    actor: str | None

    @cached_property
    def client(self) -> "Client":
        import brainloop

        client = brainloop.Client(self.url, self.key) if self.url else self.open()
        return click.get_current_context().with_resource(client)

    @cached_property
    def settings(self) -> "Settings":
        from brainloop.store.settings import settings_from

        return settings_from(self.data, **self._services())

    def open(self, **options: Any) -> "Client":
        """A further client in this process. `options` are those of `brainloop.open`."""
        import brainloop

        own: dict[str, Any] = {"project": self.project, "actor": self.actor, **self._services()}
        return brainloop.open(self.data, **own | options)

    def _services(self) -> dict[str, str | None]:
        return {"store": self.store, "kafka": self.kafka, "clickhouse": self.clickhouse}

    def show(self, value: T, for_people: Callable[[T], object]) -> None:
        if self.json:
            import msgspec

            click.echo(msgspec.json.format(msgspec.json.encode(value)).decode())
        else:
            for_people(value)


def settings(function: Callable[..., T]) -> Callable[..., T]:
    """The options that can stand before a command's name, or after it."""
    for name, (metavar, text) in reversed(_SETTINGS.items()):
        text = f"{text} [BRAINLOOP_{name.upper()}]"
        function = click.option(f"--{name}", metavar=metavar, help=text)(function)
    return click.option("--json", is_flag=True, help="Print one JSON value.")(function)


def command(name: str | None = None) -> Callable[[Callable[..., int | None]], click.Command]:
    """The function takes a Terminal first, and may return an exit code."""

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @settings
        @wraps(function, updated=())
        def run(**options: Any) -> None:
            terminal = _terminal(options)
            try:
                code = function(terminal, **options)
            except BrainLoopError as error:
                click.echo(f"Error: {printable(str(error))}", err=True)
                terminal.show({"code": error.code, "detail": error.message}, id)
                code = BAD_INPUT
            sys.exit(code or 0)

        run.__click_params__ += getattr(function, "__click_params__", [])  # type: ignore[attr-defined]
        return click.command(name)(run)

    return decorate


def printable(text: str) -> str:
    """Users' text must not drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\u3000\xa0\u200d" else " " for c in text)


def pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for pair in given:
        if "=" not in pair[1:]:
            raise click.BadParameter(f"{pair!r} is not of the form NAME=VALUE.")
    return {name: value for name, _equals, value in (pair.partition("=") for pair in given)}


def _terminal(options: dict[str, Any]) -> Terminal:
    before = click.get_current_context().find_root().params
    flags = {name: options.pop(name) or before.get(name) for name in ("json", *_SETTINGS)}
    chosen = {
        name: flags[name] or os.environ.get(f"BRAINLOOP_{name.upper()}") for name in _SETTINGS
    }
    if flags["data"] and not flags["url"]:  # a flag outranks a variable
        chosen["url"] = None
    return Terminal(json=bool(flags["json"]), **chosen)
