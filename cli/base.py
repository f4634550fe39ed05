"""What all commands share: settings, `--json`, and errors as exit code 2."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
VERDICT_SOURCES = click.Choice(["person", "program", "check"])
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
# Any other command would only answer from a new, empty folder as if it were the real one.
_MAY_START_A_DATA_FOLDER = {
    *("demo", "up", "import", "verdicts", "mcp-proxy", "outage", "restore"),
    *("policy apply", "sla apply", "keys create", "webhooks add"),
}


@dataclass
class Terminal:
    """One call of a command: where its data is, and how it is to answer."""

    command: str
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

        self._check_data_folder()
        own: dict[str, Any] = {"project": self.project, "actor": self.actor, **self._services()}
        return brainloop.open(self.data, **own | options)

    def whole_store(self) -> "Settings":
        """For a command that works on the store or the keyring, and not through the API."""
        if self.url:
            message = f"`{self.command}` needs the data folder, not a server: leave out the URL."
            raise BrainLoopError("ERR_INVALID", message)
        self._check_data_folder()
        return self.settings

    def show(self, value: T, for_people: Callable[[T], object]) -> None:
        if self.json:
            _print_json(value)
        else:
            for_people(value)

    def _services(self) -> dict[str, str | None]:
        return {"store": self.store, "kafka": self.kafka, "clickhouse": self.clickhouse}

    def _check_data_folder(self) -> None:
        if self.store or self.command in _MAY_START_A_DATA_FOLDER:
            return
        folder = self.settings.folder
        try:
            if self.settings.sqlite_file.exists() or not any(folder.iterdir()):
                return
            fault = f"{folder} is not a data folder."
        except FileNotFoundError:
            fault = f"There is no data folder {folder}."
        except OSError as error:
            raise self.settings.unusable(error) from None
        hint = "Name yours with --data, or start one with `brainloop import` or `brainloop demo`."
        raise BrainLoopError("ERR_NOT_FOUND", f"{fault} {hint}")


def settings(hidden: bool) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """The options that can stand before a command's name, or after it."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        for name, (metavar, text) in reversed(_SETTINGS.items()):
            text = f"{text} [BRAINLOOP_{name.upper()}]"
            option = click.option(f"--{name}", metavar=metavar, help=text, hidden=hidden)
            function = option(function)
        return click.option("--json", is_flag=True, help="Print one JSON value.")(function)

    return decorate


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _bad_input_exits("--json" in args or bool(ctx.find_root().params.get("json"))):
            return super().parse_args(ctx, args)


def command(name: str | None = None) -> Callable[[Callable[..., int | None]], click.Command]:
    """The function takes a Terminal first, and may return an exit code."""
    flags = ", ".join(f"--{it}" for it in _SETTINGS)
    epilog = f"It also takes {flags}: see `brainloop --help`."

    def decorate(function: Callable[..., int | None]) -> click.Command:
        @settings(hidden=True)
        @wraps(function, updated=())
        def run(**options: Any) -> None:
            before = click.get_current_context().find_root().params
            given = {it: options.pop(it) or before.get(it) for it in ("json", *_SETTINGS)}
            with _bad_input_exits(bool(given["json"])):
                sys.exit(function(_terminal(given), **options) or 0)

        run.__click_params__ += getattr(function, "__click_params__", [])  # type: ignore[attr-defined]
        return click.command(name, cls=_Command, epilog=epilog)(run)

    return decorate


def printable(text: str) -> str:
    """Users' text must not drive the terminal."""
    return "".join(c if c.isprintable() or c in "\n\u3000\xa0\u200d" else " " for c in text)


def warn(text: str) -> None:
    """On standard error, so that `--json` stays one value."""
    click.secho(printable(text), fg="yellow", err=True)


def pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    for pair in given:
        if "=" not in pair[1:]:
            raise click.BadParameter(f"{pair!r} is not of the form NAME=VALUE.")
    return {name: value for name, _equals, value in (pair.partition("=") for pair in given)}


def _terminal(flags: dict[str, Any]) -> Terminal:
    """A flag outranks a variable, and one that would have no effect is refused."""
    chosen = {it: flags[it] or os.environ.get(f"BRAINLOOP_{it.upper()}") for it in _SETTINGS}
    if (flags["data"] or flags["store"]) and not flags["url"]:
        chosen["url"] = None
    if flags["key"] and not chosen["url"]:
        raise click.UsageError("--key is for a server: give its --url too.")
    if chosen["url"] and (flags["project"] or flags["actor"]):
        raise click.UsageError("On a server the key decides: leave out --project and --actor.")
    context = click.get_current_context()
    name = context.command_path.removeprefix(context.find_root().command_path).strip()
    return Terminal(name, bool(flags["json"]), **chosen)


@contextmanager
def _bad_input_exits(json: bool) -> Iterator[None]:
    try:
        yield
    except click.UsageError as error:  # click prints it
        if json:
            _print_json({"code": "ERR_INVALID", "detail": error.format_message()})
        raise
    except BrainLoopError as error:
        click.echo(f"Error: {printable(str(error))}", err=True)
        if json:
            _print_json({"code": error.code, "detail": error.message})
        sys.exit(BAD_INPUT)


def _print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))  # UTF-8, whatever the locale
