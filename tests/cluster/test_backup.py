import gzip
import threading
from datetime import UTC, datetime

import pytest

import brainloop
from tests.support import SUPPORT_POLICY, figures, log_of, looked_up, refund, run_cli


def test_the_default_mode_s_data_moves_to_the_cluster(client, cli, folder, tmp_path, request):
    looked_up(client, "held")
    step = client.propose("held", refund(200)).step
    key = client.create_key("ana", "viewer").key
    before, log, file = figures(client.kpis()), log_of(folder), tmp_path / "backup.gz"
    assert cli("backup", file, "--json").json["events"] == len(log)
    assert file.stat().st_mode & 0o077 == 0
    assert key.encode() not in gzip.decompress(file.read_bytes())

    request.getfixturevalue("postgres")
    topic, node = request.getfixturevalue("topic"), tmp_path / "node"
    run_cli("--data", node, "restore", "--from", file)
    assert log_of(node) == log
    with brainloop.open(node, actor="ana") as moved:
        assert figures(moved.kpis()) == before
        assert moved.approve("held", step).ruling == "approved"
        assert moved.replay().diverged == 0
    assert sorted(it.value for it in topic.records()) == sorted(log_of(node))


def test_timers_fire_in_a_restored_store(folder, cli, clock, tmp_path):
    with brainloop.open(folder, clock=clock) as client:
        client.apply_policy(SUPPORT_POLICY)
        looked_up(client, "i1")
        client.propose("i1", refund(200))
    cli("backup", tmp_path / "backup.gz")
    run_cli("--data", tmp_path / "new", "restore", "--from", tmp_path / "backup.gz")
    clock.advance(2 * 86_400)
    with brainloop.open(tmp_path / "new", clock=clock) as client:
        assert client.intent("i1").rejection.code == "ERR_APPROVAL_EXPIRED"


def test_a_backup_under_load_holds_whole_commands(either_store, client, cli, folder, tmp_path):
    done = threading.Event()

    def load():
        for n in range(10**9):
            looked_up(client, f"i{n}")
            if done.wait(0.005):
                return

    writer = threading.Thread(target=load)
    writer.start()
    count = cli("backup", tmp_path / "backup.gz", "--json").json["events"]
    done.set()
    writer.join()
    new, sqlite = ("--data", tmp_path / "new"), {"BRAINLOOP_STORE": ""}
    run_cli(*new, "restore", "--from", tmp_path / "backup.gz", env=sqlite)
    report = run_cli(*new, "replay", "--all", "--json", env=sqlite).json
    assert (report["diverged"], report["replayed"] > 0) == (0, True)
    assert count < len(log_of(folder))


DAMAGE = {
    "cut": lambda data: data[:-30],
    "no last line": lambda data: gzip.compress(b"".join(_lines(data)[:-1])),
    "an event less": lambda data: gzip.compress(b"".join(_lines(data)[1:])),
    "edited": lambda data: gzip.compress(gzip.decompress(data).replace(b"500", b"900")),
    "something else": lambda data: b"id,verdict\n",
}


def _lines(data):
    return gzip.decompress(data).splitlines(keepends=True)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_backup_restores_nothing(client, cli, tmp_path, damage):
    looked_up(client, "i1")
    file = tmp_path / "backup.gz"
    cli("backup", "-o", file)
    file.write_bytes(DAMAGE[damage](file.read_bytes()))
    error = run_cli("--data", tmp_path / "new", "restore", "--from", file, code=2).stderr
    assert "cut off or damaged" in error or "its hash fails" in error
    assert log_of(tmp_path / "new") == []


def test_a_store_with_events_is_not_overwritten(client, cli, tmp_path):
    cli("backup", tmp_path / "backup.gz")
    assert (
        "holds 2 events already" in cli("restore", "--from", tmp_path / "backup.gz", code=2).stderr
    )


def test_a_slip_neither_replaces_a_good_backup_nor_leaves_a_new_store(tmp_path):
    empty, file = tmp_path / "unmounted", tmp_path / "nightly"
    empty.mkdir()
    file.write_text("last night's")
    assert "no events" in run_cli("--data", empty, "backup", file, code=2).stderr
    assert file.read_text() == "last night's"
    run_cli("--data", tmp_path / "new", "restore", "--from", tmp_path / "nigthly", code=2)
    assert not (tmp_path / "new").exists()


def test_a_lost_archive_stops_a_backup_unless_that_is_to_do_without(client, cli, folder, tmp_path):
    client.open_intent("Go", id="old", agent="support")
    client.cancel("old")
    client.archive(datetime.now(UTC))
    (folder / "archive").rename(tmp_path / "archive")
    file, new = tmp_path / "backup", ("--data", tmp_path / "new")

    assert "ERR_ARCHIVE_MISSING" in cli("backup", file, code=2).stderr
    cli("backup", file, "--without-archives")
    assert "Archive files missing" in run_cli(*new, "restore", "--from", file).stdout
    (tmp_path / "archive").rename(tmp_path / "new" / "archive")
    assert run_cli(*new, "show", "old", "--json").json["goal"] == "Go"
