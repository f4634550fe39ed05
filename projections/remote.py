"""A ClickHouse server."""

import logging
import re
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import unquote, urlsplit

import clickhouse_connect
from clickhouse_connect.driver import Client
from clickhouse_connect.driver.exceptions import Error, OperationalError

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.values import Object
from brainloop.projections import tables
from brainloop.projections.clickhouse import Results
from brainloop.projections.freshness import QUERY_SETTINGS, Freshness
from brainloop.projections.projector import Projector, feed_for
from brainloop.store.opening import open_recorder
from brainloop.store.outbox import publish_pending
from brainloop.store.recorder import Recorder
from brainloop.store.settings import Settings

logging.getLogger("clickhouse_connect").addHandler(logging.NullHandler())  # it raises, too

_POLL_S = 0.05
_STAND_IN_AFTER_S = 1.0


def _address(settings: Settings) -> dict[str, Any]:
    try:
        url = urlsplit(settings.clickhouse or "")
        database = url.path.strip("/") or "brainloop"
        if url.scheme in ("http", "https") and url.hostname and re.fullmatch(r"\w+", database):
            return {
                "interface": url.scheme,
                "host": url.hostname,
                "port": url.port or 0,
                "username": unquote(url.username or "default"),
                "password": unquote(url.password or ""),
                "database": database,
            }
    except ValueError:
        pass
    message = "ClickHouse's address is not a URL like http://USER:PASSWORD@HOST:8123/DATABASE."
    raise BrainLoopError("ERR_INVALID", message)


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except OperationalError as error:  # its text would quote the whole URL of the request
        reason = str(error.__cause__ or error).rpartition(": ")[2].rstrip("\"')")
        raise BrainLoopError("ERR_UNAVAILABLE", f"Cannot reach ClickHouse: {reason}.") from error
    except Error as error:
        raise BrainLoopError("ERR_UNAVAILABLE", f"ClickHouse failed: {str(error)[:500]}") from error


def _connect(settings: Settings, engine_settings: dict[str, Any]) -> Client:
    address = _address(settings)
    database = address.pop("database")
    client = clickhouse_connect.get_client(
        **address,
        settings=engine_settings,
        autogenerate_session_id=False,  # a session admits one query at a time
        connect_timeout=3,
        send_receive_timeout=120,
    )
    if not client.command(f"EXISTS DATABASE `{database}`"):
        client.command(f"CREATE DATABASE IF NOT EXISTS `{database}`")
    client.database = database
    return client


class RemoteProjector:
    """With Kafka, any number share the work. Without, one follows the store and the rest wait."""

    def __init__(self, settings: Settings, *, guest: bool = False) -> None:
        self._settings, self._guest = settings, guest
        self._group = f"{settings.topic}.{_address(settings)['database']}" if not guest else None
        self._recorder: Recorder | None = None
        self._projector: Projector | None = None

    def advance(self) -> bool:
        settings = self._settings
        try:
            self._recorder = self._recorder or open_recorder(settings)
            if not (settings.kafka or self._recorder.lead("projector")):
                return False
            with _reaching():
                if self._projector is None:
                    feed = feed_for(settings, self._recorder, self._group)
                    clickhouse = _connect(settings, tables.SETTINGS)
                    self._projector = Projector(clickhouse, feed, alone=False, guest=self._guest)
                return self._projector.advance()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._projector:
            self._projector.close()
        if self._recorder:
            self._recorder.close()
        self._projector = self._recorder = None


class Remote:
    """If it `stands_in`, a query does the work of a relay or projector that is not running."""

    def __init__(self, settings: Settings, recorder: Recorder, *, stands_in: bool) -> None:
        _address(settings)
        self._settings, self._recorder, self._stands_in = settings, recorder, stands_in
        self._client: Client | None = None
        self._lock = threading.Lock()

    def query(
        self, queries: Sequence[str], parameters: Object, *, fresh: bool, rebuild: bool = False
    ) -> Results:
        with _reaching():
            with self._lock:
                client = self._client = self._client or _connect(self._settings, QUERY_SETTINGS)
            if rebuild:
                tables.create_tables(client)
            through_kafka = bool(self._settings.kafka)
            freshness = Freshness(
                self._recorder, through_kafka, lambda: tables.progress_of(client), self._work
            )
            answer = freshness.answer(client, queries, parameters, fresh=fresh)
        return answer.results()

    def close(self) -> None:
        if self._client:
            self._client.close()

    def _work(self, stalled_s: float) -> None:
        if not (self._stands_in and stalled_s > _STAND_IN_AFTER_S):
            time.sleep(_POLL_S)
            return
        publish_pending(self._settings)
        with closing(RemoteProjector(self._settings, guest=True)) as projector:
            while projector.advance():
                pass
