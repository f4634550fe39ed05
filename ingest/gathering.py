"""Joins the parts of a run that a log spreads over its lines: messages, or API calls."""

import sqlite3
from bisect import bisect
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby

import msgspec
from msgspec.structs import replace

from brainloop.domain.payloads import encode
from brainloop.domain.values import digest
from brainloop.ingest.transcripts import Transcript

_SCHEMA = """
    CREATE TABLE parts (run, number, part);
    CREATE TABLE tips (history, response, run);
    CREATE INDEX by_history ON tips (history);
    CREATE INDEX by_response ON tips (response);
"""
_decode = msgspec.json.Decoder(Transcript).decode


def whole_runs(transcripts: Iterable[Transcript]) -> Iterator[Transcript]:
    with closing(sqlite3.connect("")) as spool:  # on disk, so that memory does not grow
        spool.executescript(_SCHEMA)
        unreadable: list[tuple[int, str]] = []
        for number, it in enumerate(transcripts):
            if it.part is None or (it.part == "call" and it.problem):
                if it.part is None and it.problem:
                    unreadable.append((number, it.position))
                yield it
                continue
            run = _continued_run(spool, it, number) if it.part == "call" else it.key
            spool.execute("INSERT INTO parts VALUES (?, ?, ?)", (run, number, encode(it)))
        rows = spool.execute("SELECT run, number, part FROM parts ORDER BY run, number")
        for _, group in groupby(rows, key=lambda row: row[0]):
            parts = {number: _decode(part) for _, number, part in group}
            yield _with_a_hole(parts, unreadable) or _joined(list(parts.values()))


def _with_a_hole(
    parts: dict[int, Transcript], unreadable: list[tuple[int, str]]
) -> Transcript | None:
    """A run can grow at its end later, but it could never take a message in its middle."""
    first, after = parts[min(parts)], bisect(unreadable, (min(parts), ""))
    if first.part != "message" or after == len(unreadable) or unreadable[after][0] > max(parts):
        return None
    problem = f"The run that starts here may lack {unreadable[after][1]}: repair or delete that."
    return Transcript(position=first.position, problem=problem)


def _continued_run(spool: sqlite3.Connection, call: Transcript, run: int) -> int:
    """Each call resends its run's history. That finds the run, and is dropped from the call."""
    histories = _histories(call)
    clues = [("history", history, seen) for seen, history in reversed(histories.items())]
    if call.previous_response_id:
        clues = [("response", call.previous_response_id, 0)]
    for column, clue, seen in clues:
        # A call that repeats another from end to end is a run of its own, not a continuation.
        if seen == len(call.messages):
            continue
        query = f"SELECT rowid, run FROM tips WHERE {column} = ? LIMIT 1"
        if tip := spool.execute(query, (clue,)).fetchone():
            spool.execute("DELETE FROM tips WHERE rowid = ?", tip[:1])
            run, call.messages = tip[1], call.messages[seen:]
            break
    if histories and call.verdict is None:  # a run has one verdict, so a judged call ends it
        row = (histories[max(histories)], call.response_id, run)
        spool.execute("INSERT INTO tips VALUES (?, ?, ?)", row)
    return run


def _histories(call: Transcript) -> dict[int, str]:
    """A hash of the first n messages for each n, of only what a client sends back unchanged."""
    histories, history = {}, call.key or ""
    for seen, it in enumerate(call.messages, start=1):
        if it.role != "system":
            tools = [(one.id, one.name) for one in it.calls], [one.id for one in it.results]
            history = histories[seen] = digest((history, it.role, (it.text or "").strip(), tools))
    return histories


def _joined(parts: list[Transcript]) -> Transcript:
    if bad := next((part for part in parts if part.problem), None):
        return bad
    run = replace(parts[-1], position=parts[0].position, id=parts[0].id)
    run.messages = [message for part in parts for message in part.messages]
    for part in reversed(parts):
        run.labels, run.tags = run.labels | part.labels, run.tags | part.tags
        run.metadata = run.metadata | part.metadata
        run.start_ns, run.verdict = part.start_ns or run.start_ns, run.verdict or part.verdict
    if not run.id:
        # The id must outlast the log's growth, wherever the run's opening is telling enough.
        telling = run.key or run.messages[0].time_ns
        run.id = digest((run.key, run.messages[0] if telling else run.messages))[:24]
    return run
