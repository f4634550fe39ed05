import sqlite3

import pytest

import brainloop
from tests.support import SUPPORT_POLICY, looked_up, refund, run_cli


@pytest.fixture
def paid(client):
    looked_up(client, "i1")
    [contract] = client.propose("i1", refund(80)).contracts
    client.report("i1", contract.action_id, "SUCCESS", output={"refunded": 80})
    looked_up(client, "i2")
    assert client.propose("i2", refund(80)).code == "ERR_QUOTA_EXCEEDED"
    return client


def changed(tmp_path, old, new):
    file = tmp_path / "changed.yaml"
    file.write_text(SUPPORT_POLICY.read_text().replace(old, new))
    return file


def test_each_ruling_replays_under_the_version_it_names(paid, cli, tmp_path):
    paid.apply_policy(changed(tmp_path, "> 100", "> 1"))
    report = cli("replay", "--all", "--json").json
    assert (report["replayed"], report["diverged"]) == (2, 0)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("> 100", "> 50", (7, "ruling", "approved", "held")),
        ("timeout_s: 3", "timeout_s: 9", (3, "contracts.0.constraints.timeout_s", 3, 9)),
        ("refunded == params", "refunded > params", (9, "outcome", "succeeded", "false_success")),
    ],
)
def test_a_changed_policy_gives_the_first_divergence_and_writes_nothing(
    paid, cli, tmp_path, old, new, expected
):
    before = paid.events("i1")
    [it] = cli("replay", "i1", "--policy", changed(tmp_path, old, new), "--json", code=1).json[
        "divergences"
    ]
    assert (it["version"], it["field"], it["recorded"], it["recomputed"]) == expected
    assert paid.events("i1") == before


def test_a_change_that_alters_no_ruling_does_not_diverge(paid, tmp_path):
    assert (
        paid.replay(policy=changed(tmp_path, "A person approves", "Someone approves")).diverged == 0
    )


def edit(old, new):
    return f"UPDATE stored_events SET state = CAST(replace(state, '{old}', '{new}') AS BLOB)"


@pytest.mark.parametrize(
    ("statement", "stream", "version", "field"),
    [
        (edit('"amount":80', '"amount":8'), "intent/i1", 6, "content_hash"),
        (edit('"succeeded"', '"failed"'), "intent/i1", 9, "hash"),
        (edit("}}}", '}},"actor":"eve"}'), "intent/i1", 8, "hash"),
        (edit('"facts"', '"facts'), "intent/i1", 2, "bytes"),
        ("DELETE FROM stored_events", "intent/i1", 4, "version"),
        ("DELETE FROM stored_events", "intent/i1", 9, "event"),
        (edit("> 100", "> 999"), "project", 1, "content_hash"),
    ],
)
def test_tampering_is_named(paid, folder, statement, stream, version, field):
    with sqlite3.connect(folder / "events.sqlite") as database:
        where = " WHERE originator_id = ? AND originator_version = ?"
        database.execute(statement + where, (f"default/{stream}", version))
    [it] = paid.replay().divergences
    assert (it.version, it.field) == (version, field)


def test_kafka_alone_is_enough(kafka, folder, tmp_path):
    with brainloop.open(folder) as client:
        client.apply_policy(SUPPORT_POLICY)
        looked_up(client, "i1")

    absent = tmp_path / "absent"
    report = run_cli("--data", absent, "replay", "--all", "--from", "kafka", "--json").json

    assert (report["replayed"], report["diverged"], absent.exists()) == (1, 0, False)
