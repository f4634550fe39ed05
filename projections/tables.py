"""The ClickHouse tables: making them, filling them, and how far they are filled."""

import re
import secrets
import time
from collections.abc import Iterable, Sequence
from hashlib import sha256
from importlib.resources import files
from typing import Any

import msgspec
from clickhouse_connect.driver import Client
from msgspec import Struct

from brainloop.domain.errors import BrainLoopError

_SCHEMA, _PROGRESS, _RECOMPUTE = (
    files(__package__).joinpath(f"{it}.sql").read_text() for it in ("schema", "progress", "intents")
)
_CREATE = {
    re.findall(r"CREATE TABLE (\w+)", it)[0]: it for it in f"{_SCHEMA};\n{_PROGRESS}".split(";\n")
}
_OURS = "BrainLoop"
_OF_THIS_CODE = f"{_OURS} {sha256((_SCHEMA + _PROGRESS + _RECOMPUTE).encode()).hexdigest()[:16]}"
_COMMENTS = f"""SELECT name, comment FROM system.tables
                WHERE database = currentDatabase() AND name IN {tuple(_CREATE)} ORDER BY name"""
_PLACES = """SELECT log, partition, offset, position, hash FROM progress FINAL
             WHERE generation = {generation:String}"""
_ROWS_LOST = """
WITH (SELECT min(position) FROM progress FINAL) AS reached
SELECT (SELECT count() FROM events) + (SELECT count() FROM set_aside)
           < (SELECT max(position) FROM progress WHERE log = 'store')
    OR (SELECT sum(events) FROM intents FINAL)
           < (SELECT count() FROM events {} WHERE state != '' AND position <= reached)"""

# Compiling costs 80 ms on the fourth run of a query, and gains nothing after it.
NO_JIT = {f"compile_{it}": 0 for it in ("expressions", "aggregate_expressions", "sort_description")}
SETTINGS = NO_JIT | {
    "async_insert": 0,
    "input_format_skip_unknown_fields": 1,
    "input_format_json_ignore_unknown_keys_in_named_tuple": 1,
    "input_format_json_defaults_for_missing_elements_in_named_tuple": 1,
    "input_format_json_read_objects_as_strings": 1,
    "input_format_parallel_parsing": 0,
    "max_threads": 1,  # rulings come first
}


class Place(Struct, frozen=True):
    """In one partition. The store's own log has only partition 0, where offsets are positions."""

    offset: int = 0  # of the next record
    position: int = 0  # of the last event
    hash: str = ""  # of the last record, to tell whether the log is still the same


class Progress(Struct, frozen=True):
    generation: str | None = None  # None if tables are missing, or were made by other code
    log: str | None = None
    places: dict[int, Place] = {}

    def place(self, partition: int) -> Place:
        return self.places.get(partition) or Place()


def project(clickhouse: Client, events: Iterable[tuple[int, bytes]]) -> None:
    """Hands events over unparsed, each with its position, and has the intents that they touch
    recomputed. Idempotent, and indifferent to order."""
    batch = time.time_ns()
    row = b'{"batch":%d,"position":%%d,%%b' % batch
    lines = b"\n".join([row % (position, data[1:]) for position, data in events])
    clickhouse.raw_insert("events", insert_block=lines, fmt="JSONEachRow")
    clickhouse.command(_RECOMPUTE, parameters={"batch": batch})


def insert(clickhouse: Client, table: str, rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        lines = msgspec.json.Encoder().encode_lines(rows)
        clickhouse.raw_insert(table, insert_block=lines, fmt="JSONEachRow")


def create_tables(clickhouse: Client) -> None:
    """Each gets a comment of its own, so that whoever was filling the old ones can tell."""
    for name, comment in clickhouse.query(_COMMENTS).result_rows:
        if not comment.startswith(_OURS):
            message = f"ClickHouse's table {name} is not BrainLoop's: name another database."
            raise BrainLoopError("ERR_INVALID", message)
    for statement in _CREATE.values():
        clickhouse.command(
            statement.replace("CREATE TABLE", "CREATE OR REPLACE TABLE")
            # Or removing old parts starts 128 threads, which stay and keep files open.
            + ", concurrent_part_removal_threshold = 1000000"
            + f"\nCOMMENT '{_OF_THIS_CODE} {secrets.token_hex(4)}'",
            # Or the old rows, which an erasure wants gone, would stay on disk for minutes.
            settings={"database_atomic_wait_for_drop_and_detach_synchronously": 1},
        )


def exist(clickhouse: Client) -> bool:
    return bool(clickhouse.query(_COMMENTS).result_rows)


def generation_of(clickhouse: Client) -> str | None:
    comments = [comment for _, comment in clickhouse.query(_COMMENTS).result_rows]
    tokens = [it.removeprefix(_OF_THIS_CODE) for it in comments if it.startswith(_OF_THIS_CODE)]
    return "".join(tokens) if len(tokens) == len(_CREATE) else None


def progress_of(clickhouse: Client) -> Progress:
    generation = generation_of(clickhouse)
    rows = clickhouse.query(_PLACES, {"generation": generation}).result_rows if generation else []
    places = {partition: Place(*place) for _, partition, *place in rows}
    return Progress(generation, rows[0][0] if rows else None, places)


def has_lost_rows(clickhouse: Client) -> bool:
    """The embedded engine does not miss a part that is gone. FINAL is slow, and rarely needed."""
    return all(clickhouse.query(_ROWS_LOST.format(it)).result_rows[0][0] for it in ("", "FINAL"))


def is_damaged(clickhouse: Client) -> bool:
    """The engine sets a damaged part aside, and opens without a word."""
    query = f"""SELECT 1 FROM system.detached_parts
                WHERE database = currentDatabase() AND table IN {tuple(_CREATE)}"""
    return bool(clickhouse.query(query).result_rows)
