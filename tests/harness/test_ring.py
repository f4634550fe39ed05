import os
import random
import subprocess
import sys
from contextlib import closing

import pytest

from brainloop import BrainLoopError
from brainloop.harness import log
from brainloop.harness.log import ReportLog
from brainloop.harness.pace import finish
from brainloop.harness.ring import Ring
from tests.harness.bench import Link, run


def unshipped(ring):
    return [ring.waiting(number) for number in ring.unshipped_numbers()]


def test_an_unshipped_entry_is_never_overwritten_and_holds_up_no_other(tmp_path):
    dice, ring, waiting = random.Random(4), Ring(tmp_path / "ring", slots=8, slot_bytes=64), {}
    for step in range(600):
        if dice.random() < 0.55:
            entry = (b"%d" % step, dice.randbytes(dice.choice((0, 10, 500))))
            number = ring.append(*entry)
            assert (number is None) == (len(waiting) == 8)
            if number:
                waiting[number] = entry
                assert ring.poll(number - 1) == [(number, entry[0], b"")]
        elif waiting:
            ring.mark_shipped(number := dice.choice(list(waiting)))
            del waiting[number]
        assert unshipped(ring) == [(number, *entry) for number, entry in waiting.items()]
        assert {entry.number for entry in ring.poll()} >= waiting.keys()


WRITER = """
import itertools, sys
from brainloop.harness.ring import Ring
ring = Ring(sys.argv[1], 20_000, 64)
for n in itertools.count():
    record = f"{sys.argv[2]} {n}".encode()
    if ring.append(record, record * (n % 9)):
        print(n, flush=True)
"""


def test_writers_that_are_killed_lose_nothing_that_they_had_appended(tmp_path):
    command = [sys.executable, "-c", WRITER, tmp_path / "ring"]
    writers = {it: subprocess.Popen([*command, it], stdout=subprocess.PIPE) for it in "ab"}
    appended = set()
    for name, writer in writers.items():
        lines = [writer.stdout.readline() for _ in range(200)]
        writer.kill()
        lines += writer.stdout.readlines()
        writer.communicate()
        appended |= {b"%b %d" % (name.encode(), int(n)) for n in lines}
    entries = unshipped(Ring(tmp_path / "ring", 20_000, 64))
    assert {entry.record for entry in entries} >= appended
    assert all(it.attachment == it.record * (int(it.record[2:]) % 9) for it in entries)


@pytest.mark.parametrize("seed", range(20))
def test_after_a_power_cut_it_opens_and_holds_only_whole_entries(tmp_path, seed):
    """Each sector of each file is as it was at some moment, and files can be short or absent."""
    dice, file, written, moments = random.Random(seed), tmp_path / "ring", {}, [{}]
    with closing(Ring(file, 8, 128)) as ring:
        for step in range(dice.randint(1, 30)):
            entry = (b"%d" % step, dice.randbytes(dice.choice((10, 90, 500))))
            written[ring.append(*entry)] = entry
            if dice.random() < 0.7:
                ring.mark_shipped(dice.choice(ring.unshipped_numbers()))
            moments.append({it: it.read_bytes() for it in tmp_path.iterdir()})
    for path, last in moments[-1].items():
        ends = range(64, dice.choice((len(last), dice.randrange(len(last)))) + 64, 64)
        sectors = (dice.choice(moments[-3:]).get(path, b"")[end - 64 : end] for end in ends)
        path.write_bytes(b"".join(it.ljust(64, b"\0") for it in sectors)[: len(last)])

    with closing(Ring(file, 8, 128)) as ring:
        kept = unshipped(ring)
        assert all(written[it.number] == it[1:] for it in kept)
        added = [ring.append(b"new") for _ in range(8 - len(kept))]
        assert [it.number for it in unshipped(ring)] == [it.number for it in kept] + added


def test_a_report_that_could_not_be_sent_is_synced_however_large(harness, tmp_path, monkeypatch):
    link, synced = Link(log=ReportLog(tmp_path / "ring")), set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    harness.add("act", lambda: "x" * 5000)
    link.log.postpone(run(harness, link=link).id)
    assert synced == {it.stat().st_ino for it in (tmp_path, *tmp_path.iterdir())}
    assert len(synced) == 3


def test_another_file_is_not_taken_for_a_ring(tmp_path):
    (tmp_path / "notes").write_text("Not a ring at all.")
    with pytest.raises(BrainLoopError, match="not this ring"):
        Ring(tmp_path / "notes", 8, 64)
    assert (tmp_path / "notes").read_text() == "Not a ring at all."


@pytest.mark.parametrize("size", [1, 5000])
def test_no_credential_is_logged_and_no_output_outlasts_shipping(harness, tmp_path, size):
    def on_disk():
        return b"".join(file.read_bytes() for file in tmp_path.iterdir())

    link = Link(log=ReportLog(tmp_path / "ring"))
    harness.add("act", lambda: {"name": "Ana Lima" * size, "api_key": "hunter2"})
    report = run(harness, link=link)
    assert b"Ana Lima" in on_disk()
    assert b"hunter2" not in on_disk()
    link.log.shipped(report.id)
    assert b"Ana Lima" not in on_disk()
    [line] = link.log.poll()
    assert (line.shipped, line.output_hash) == (True, report.output_hash)


@pytest.mark.parametrize("outage", ["ERR_UNAVAILABLE", "ERR_TOO_MANY"])
def test_a_full_log_refuses_work_until_it_is_shipped(harness, tmp_path, monkeypatch, outage):
    monkeypatch.setattr(log, "BACKLOG", 3)
    link, sent = Link(log=ReportLog(tmp_path / "ring")), []
    harness.add("act", lambda: None)
    reports = [run(harness, link=link, intent_id="\U0001f600" * 256) for _ in range(4)]
    assert [it.error_code for it in reports] == [None, None, None, "ERR_LOG_FULL"]

    async def down(report, intent_id):
        raise BrainLoopError(outage, "Not now.")

    async def up(report, intent_id):
        sent.append(report)

    after_a_crash = ReportLog(tmp_path / "ring")
    with pytest.raises(BrainLoopError):
        finish(after_a_crash.ship(down))
    assert finish(after_a_crash.ship(up, "another intent")) == 0
    finish(after_a_crash.ship(up))
    assert sent == reports
    assert run(harness, link=link).status == "SUCCESS"
