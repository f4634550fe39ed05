"""Histories to prove things about, and the database as someone with full access sees it."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from hashlib import sha256

import psycopg
from kafka import KafkaConsumer, TopicPartition

from brainloop import StepDecision
from brainloop.domain.envelope import envelope_of
from brainloop.store.opening import open_store
from brainloop.store.settings import settings_from
from tests.support import looked_up, refund


def refunded(client, intent_id, order="W1", amount=80.0, **fields):
    """A whole intent under the support policy."""
    looked_up(client, intent_id, order, **fields)
    [contract] = client.propose(intent_id, refund(amount, order)).contracts
    client.report(intent_id, contract.action_id, "SUCCESS", output={"refunded": amount})
    answer = client.propose(intent_id, StepDecision(kind="finish", reason=f"{order} is refunded."))
    assert answer.state == "completed", answer


@contextmanager
def store_of(folder):
    with open_store(settings_from(folder)) as store:
        yield store


def published(servers):
    """All the bytes on the topic."""
    consumer = KafkaConsumer(bootstrap_servers=servers, auto_offset_reset="earliest")
    try:
        name = os.environ["BRAINLOOP_TOPIC"]
        parts = [TopicPartition(name, it) for it in consumer.partitions_for_topic(name)]
        consumer.assign(parts)
        count, records = sum(consumer.end_offsets(parts).values()), []
        while len(records) < count:
            records += [it for batch in consumer.poll(1000).values() for it in batch]
        return b"".join(repr((it.key, it.headers)).encode() + it.value for it in records)
    finally:
        consumer.close()


class Database:
    """Edits rows behind BrainLoop's back, through the database's own driver."""

    def __init__(self, folder):
        self.folder, self.url = folder, os.environ.get("BRAINLOOP_STORE")
        self.position = "notification_id" if self.url else "rowid"

    def run(self, statement, *values):
        statement = statement.replace("POSITION", self.position)
        if self.url:
            with psycopg.connect(self.url, autocommit=True) as connection:
                cursor = connection.execute(statement.replace("?", "%s"), values or None)
                return cursor.fetchall() if cursor.description else []
        with closing(sqlite3.connect(self.folder / "events.sqlite")) as connection, connection:
            return connection.execute(statement, values).fetchall()

    def event(self, stream, version):
        """Its position and bytes."""
        query = """SELECT POSITION, state FROM stored_events
                   WHERE originator_id = ? AND originator_version = ?"""
        return self.run(query, stream, version)[0]

    def put(self, position, data):
        self.run("UPDATE stored_events SET state = ? WHERE POSITION = ?", data, position)

    def edit(self, stream, version, old, new):
        position, data = self.event(stream, version)
        assert old in data
        self.put(position, data.replace(old, new))
        return position

    def rewrite(self, old, new):
        """Replaces text everywhere, and makes every hash and chain fit again."""
        renamed = {}
        for position, data in self.run("SELECT POSITION, state FROM stored_events ORDER BY 1"):
            was = envelope_of(data)
            data = data.replace(old, new)
            if was.prev:
                data = data.replace(was.prev.encode(), renamed[was.prev])
            if content := envelope_of(data).content:
                fresh = sha256(was.salt.encode() + content).hexdigest()
                data = data.replace(was.content_hash.encode(), fresh.encode())
            head = data.partition(b',"hash":"%b"' % was.hash.encode())[0]
            renamed[was.hash] = sha256(head).hexdigest().encode()
            self.put(position, data.replace(was.hash.encode(), renamed[was.hash]))

    def size(self):
        if self.url:
            return self.run("SELECT pg_total_relation_size('stored_events')")[0][0]
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")
        return (self.folder / "events.sqlite").stat().st_size

    def files(self):
        """Of the data folder, and PostgreSQL's tables and write-ahead log."""
        yield from (it for it in self.folder.rglob("*") if it.is_file())
        if self.url:
            self.run("CHECKPOINT")
            [(home, database, log)] = self.run(
                """SELECT current_setting('data_directory'), oid,
                       pg_walfile_name(pg_current_wal_lsn())
                   FROM pg_database WHERE datname = current_database()"""
            )
            yield from (self.folder / home / "base" / str(database)).iterdir()
            yield self.folder / home / "pg_wal" / log


def holding(files, *needles):
    """The files that hold any of these bytes. Another process reads them: closing a descriptor
    of a SQLite file here would drop this process's locks on it."""
    script = (
        "import sys, pathlib; needles = [bytes.fromhex(it) for it in sys.argv[1].split()]\n"
        "for name in sys.stdin.read().splitlines():\n"
        "    data = pathlib.Path(name).read_bytes() if pathlib.Path(name).exists() else b''\n"
        "    if any(it in data for it in needles): print(name)"
    )
    command = [sys.executable, "-S", "-c", script, " ".join(it.hex() for it in needles)]
    names = "\n".join(map(str, files))
    return subprocess.check_output(command, input=names, text=True).splitlines()
