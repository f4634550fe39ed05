import os
import subprocess
import sys

import pytest

from tests.importing.logs import NOON, agent, calls, chat, result, stored_bytes, user, write
from tests.support import BRAINLOOP


def test_a_dry_run_shows_what_the_options_do_and_makes_no_data_folder(cli, folder, tmp_path):
    record = chat(user(), calls("escalate"), ref="T1", qa="fail", time="2026-03-14 20:00")
    options = ["--map", "id=ref", "--map", "verdict=qa", "--tz", "Asia/Shanghai", "--agent", "desk"]
    options += ["--tag", "shop=3", "--handoff-tool", "escalate", "--dry-run", "--json"]

    [shown] = cli("import", write(tmp_path / "log.jsonl", record), *options).json["preview"]

    expected = {"id": "T1", "verdict": "wrong", "time": NOON, "agent": "desk"}
    assert shown.items() >= (expected | {"tags": {"shop": "3"}, "state": "handed_off"}).items()
    assert not folder.exists()


def test_a_dry_run_lists_the_keys_of_a_record_whose_id_or_time_is_not_found(cli, tmp_path):
    log = write(tmp_path / "log.jsonl", chat(id="a", ts=NOON), chat(case="b", ts=NOON))

    assert cli("import", log, "--dry-run", "--json").json["keys"] == ["messages", "case", "ts"]


def test_a_folder_is_read_in_depth_and_its_bad_records_are_named(cli, tmp_path):
    logs = tmp_path / "logs"
    write(logs / "a.json", chat(id="a"))
    write(logs / "may" / "b.JSONL.gz", chat(id="b"), "{")
    for skipped in ("notes.txt", ".cache/c.json"):
        write(logs / skipped, "{")

    done = cli("import", logs, "--json", code=2)

    assert (done.json["imported"], done.json["rejected"]) == (2, 1)
    assert "b.JSONL.gz, line 2: Not valid JSON" in done.stderr


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent", "No such file"),
        ("x" * 300, "too long"),
        (".", "holds no"),
        ("review.csv", "brainloop verdicts"),
    ],
)
def test_a_path_without_logs_is_refused_before_anything_is_made(cli, folder, tmp_path, name, cause):
    (tmp_path / "review.csv").touch()

    assert cause in cli("import", tmp_path / name, code=2).stderr
    assert not folder.exists()


def test_credentials_never_reach_the_data_folder(cli, folder, tmp_path):
    key = "sk-" + "a1" * 15
    messages = (user(f"Use {key}"), calls(password="hunter22"), result('{"api_key": "hunter22"}'))
    log = write(tmp_path / "log.jsonl", chat(*messages, metadata={"Authorization": "hunter22"}))

    preview = cli("import", log, "--dry-run").stdout.encode()
    cli("import", log)

    stored = stored_bytes(folder)
    assert b"Use [masked credential]" in stored
    assert key.encode() not in stored + preview
    assert b"hunter22" not in stored + preview


def peak_mb(*arguments):
    # A forked child starts at its parent's peak, so a small process must be that parent.
    measure = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = subprocess.check_output([sys.executable, "-c", measure, BRAINLOOP, *arguments])
    return int(peak) / (2**20 if os.uname().sysname == "Darwin" else 2**10)


LONG = agent("word " * 10_000)


def log_of(folder, megabytes, line):
    lines = (line | {"run_id": n} for n in range(megabytes * 20))
    return write(folder / f"{megabytes}.jsonl", *lines)


def test_memory_does_not_grow_with_a_jsonl_file(tmp_path):
    small, large = (
        peak_mb("import", log_of(tmp_path, size, chat(LONG)), "--data", tmp_path / str(size))
        for size in (40, 80)  # the smaller is enough to fill the store's caches
    )

    assert large - small < 20


def test_messages_wait_for_the_rest_of_their_run_on_disk(tmp_path):
    small, large = (
        peak_mb("import", log_of(tmp_path, size, LONG), "--dry-run") for size in (5, 35)
    )

    assert large - small < 15
