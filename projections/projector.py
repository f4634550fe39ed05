"""Hands stored events to ClickHouse unparsed, and has it recompute the intents they touch."""

import time
from collections.abc import Iterable
from hashlib import sha256
from importlib.resources import files

from clickhouse_connect.driver import Client

from brainloop.domain.limits import MIB
from brainloop.store.recorder import Recorder

_SCHEMA, _PROGRESS, _RECOMPUTE = (
    files(__package__).joinpath(f"{name}.sql").read_text()
    for name in ("schema", "progress", "intents")
)
_SCHEMA_HASH = sha256((_SCHEMA + _RECOMPUTE).encode()).hexdigest()
_TABLES = ("checkpoints", "intents", "events")  # in the order to drop them
_BATCH_EVENTS = 50_000
_BATCH_BYTES = 16 * MIB

SETTINGS = {
    "async_insert": 0,
    "input_format_skip_unknown_fields": 1,
    "input_format_json_ignore_unknown_keys_in_named_tuple": 1,
    "input_format_json_defaults_for_missing_elements_in_named_tuple": 1,
    "input_format_json_read_objects_as_strings": 1,
    "input_format_parallel_parsing": 0,
    "max_threads": 1,  # rulings come first
}


def project(clickhouse: Client, events: Iterable[tuple[int, bytes]]) -> None:
    """Each event comes with its position. Idempotent, and indifferent to order."""
    batch = time.time_ns()
    row = b'{"batch":%d,"position":%%d,%%b' % batch
    lines = b"\n".join([row % (position, data[1:]) for position, data in events])
    clickhouse.raw_insert("events", insert_block=lines, fmt="JSONEachRow")
    clickhouse.command(_RECOMPUTE, parameters={"batch": batch})


def create_tables(clickhouse: Client) -> None:
    for table in _TABLES:
        clickhouse.command(f"DROP TABLE IF EXISTS {table} SYNC")
    for statement in [*_SCHEMA.split(";\n"), _PROGRESS]:
        clickhouse.command(statement)


class Projector:
    """Follows the store's log. It starts again when its rows may not belong to that log."""

    def __init__(self, clickhouse: Client, log: Recorder) -> None:
        self._clickhouse, self._log = clickhouse, log
        self.position = self._trusted_position()
        if not self.position:
            self.reset()

    def reset(self) -> None:
        self.position = 0
        create_tables(self._clickhouse)

    def advance(self) -> bool:
        """Projects one batch. False if there was nothing to do."""
        position, events = self._log.log(self.position, _BATCH_EVENTS, _BATCH_BYTES)
        if events:
            project(self._clickhouse, enumerate(events, self.position + 1))
            row = f"{position}\t{sha256(events[-1]).hexdigest()}\t{_SCHEMA_HASH}\n"
            self._clickhouse.raw_insert("checkpoints", insert_block=row, fmt="TabSeparated")
            self.position = position
        return bool(events)

    def _trusted_position(self) -> int:
        query = self._clickhouse.query
        # The engine sets a damaged part aside, and opens without a word.
        damaged = query("SELECT 1 FROM system.detached_parts WHERE database = currentDatabase()")
        if damaged.result_rows or not query("EXISTS TABLE checkpoints").result_rows[0][0]:
            return 0
        for position, *marks in query(
            "SELECT * FROM checkpoints ORDER BY position DESC LIMIT 1"
        ).result_rows:
            _, last = self._log.log(position - 1, 1, 1)
            if marks == [sha256(b"".join(last)).hexdigest(), _SCHEMA_HASH]:
                return int(position)
        return 0
