import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import brainloop
from brainloop import BrainLoopError
from brainloop.replay import verify
from brainloop.store.settings import settings_from
from brainloop.store.signer import Signer
from tests.evidence.records import Database, refunded, store_of
from tests.support import SUPPORT_POLICY, looked_up

I2 = "default/intent/i2"


@pytest.fixture
def kept(database, client):
    """The checkpoint of three finished intents."""
    for number in (1, 2, 3):
        refunded(client, f"i{number}", f"W{number}")
    return client.checkpoint()


def fault_of(client, **options):
    found = client.verify(**options)
    assert not found.ok
    return found.fault


def test_an_untouched_log_verifies_as_it_grows(kept, client, monkeypatch):
    monkeypatch.setattr(verify, "_PAGE_EVENTS", 7)
    monkeypatch.setattr(verify, "_CHAINS_REMEMBERED", 1)
    assert client.last_verification() is None
    refunded(client, "i4", "W4")

    found = client.verify(checkpoint=kept)

    assert (found.ok, found.notes) == (True, [])
    assert found.events == found.checkpoint.size > kept.size
    assert client.checkpoint(extends=kept.text).text == found.checkpoint.text
    assert client.last_verification() == found


def test_a_changed_amount_is_named(kept, database, client):
    position = database.edit(I2, 6, b"80.0", b"99.0")
    fault = fault_of(client)
    assert (fault.stream, fault.version, fault.position) == ("intent/i2", 6, position)


def test_any_changed_byte_of_an_event_is_named(client, folder):
    database = Database(folder)
    client.open_intent("Refund", id="clear", agent="support")
    client.open_intent("Refund", id="encrypted", agent="support", subject="zoe")
    for name in ("clear", "encrypted"):
        position, data = database.event(f"default/intent/{name}", 1)
        for at in range(0, len(data), 13):
            database.put(position, data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
            assert fault_of(client).position == position, data[at - 20 : at + 1]
        database.put(position, data)
    assert client.verify().ok


def test_an_edit_in_sql_that_turns_the_bytes_into_text_is_named(client, folder):
    refunded(client, "i2")
    Database(folder).run("UPDATE stored_events SET state = replace(state, '80.0', '99.0')")
    assert fault_of(client).stream == "intent/i2"


def test_a_deleted_event_is_found(kept, database, client):
    position, _ = database.event(I2, 4)
    database.run("DELETE FROM stored_events WHERE POSITION = ?", position)
    assert fault_of(client).position == position


def test_two_events_with_their_bytes_swapped_are_found(kept, database, client):
    (first, one), (second, other) = database.event(I2, 2), database.event(I2, 3)
    database.put(first, other)
    database.put(second, one)
    assert fault_of(client).position == first


def test_two_events_of_different_intents_with_their_places_swapped_are_found(
    kept, database, client
):
    last = len(client.events("i1"))
    (first, _), (second, _) = database.event("default/intent/i1", last), database.event(I2, 1)
    for old, new in ((first, 10**6), (second, first), (10**6, second)):
        database.run("UPDATE stored_events SET POSITION = ? WHERE POSITION = ?", new, old)
    fault = fault_of(client)
    assert (fault.position, "signed" in fault.message) == (first, True)


@pytest.mark.parametrize("gap", ["left", "closed"])
def test_a_deleted_intent_is_found(kept, database, client, gap):
    position, _ = database.event(I2, 1)
    database.run("DELETE FROM stored_events WHERE originator_id = ?", I2)
    if gap == "closed":
        rows = database.run("SELECT POSITION FROM stored_events ORDER BY 1")
        for new, (old,) in enumerate(rows, start=1):
            database.run("UPDATE stored_events SET POSITION = ? WHERE POSITION = ?", new, old)
    assert fault_of(client).position == position


def test_a_cut_tail_is_found_and_never_signed_over(kept, database, client):
    database.run("DELETE FROM stored_events WHERE POSITION > ?", kept.size - 2)
    assert fault_of(client).position == kept.size - 1

    looked_up(client, "i4", "W4")
    assert fault_of(client).position == kept.size - 1
    with pytest.raises(BrainLoopError, match="ERR_LOG_FORKED"):
        client.checkpoint()


def test_a_cut_tail_under_a_fresh_signature_fails_against_a_kept_checkpoint(kept, database, client):
    database.run("DELETE FROM stored_events WHERE POSITION > ?", kept.size - 2)
    shutil.rmtree(database.folder / "keyring")
    assert client.verify().ok
    assert "kept checkpoint" in fault_of(client, checkpoint=kept).message


@pytest.mark.parametrize("key", ["stolen", "new"])
def test_a_full_rewrite_with_a_fresh_signature_fails_against_a_kept_checkpoint(
    kept, database, client, key
):
    database.rewrite(b"W2", b"W9")
    assert fault_of(client).stream == "intent/i2"  # the tree is not in the database

    [file] = (database.folder / "keyring").iterdir()
    if key == "new":
        file.unlink()
    else:
        with closing(sqlite3.connect(file)) as signer:
            signer.executescript("DELETE FROM tiles; DELETE FROM state WHERE name = 'checkpoint'")
    forged = client.checkpoint()

    assert (forged.origin == kept.origin) == (key == "stolen")
    assert client.verify().ok
    assert "rewritten" in fault_of(client, checkpoint=kept).message
    with pytest.raises(BrainLoopError, match="ERR_LOG_FORKED"):
        client.checkpoint(extends=kept)


def test_an_event_outside_the_log_is_found(kept, database, client):
    row = "originator_id, originator_version + 100, topic, state, -1"
    database.run(
        "INSERT INTO stored_events (originator_id, originator_version, topic, state, POSITION) "
        f"SELECT {row} FROM stored_events WHERE POSITION = 9"
    )
    assert "outside" in fault_of(client).message


def test_content_that_is_passed_off_as_erased_is_found(kept, database, client):
    position, data = database.event(I2, 1)
    database.put(position, data.partition(b',"salt"')[0] + b',"withheld":"erased"}')
    assert "no erasure" in fault_of(client).message


def test_a_key_learns_nothing_of_another_projects_bad_event(server, folder):
    with brainloop.open(folder, project="rival") as rival:
        rival.apply_policy(SUPPORT_POLICY)
        refunded(rival, "merger")
    viewer = server.client("vi", "viewer")
    kept = viewer.checkpoint()
    assert viewer.verify(checkpoint=kept).ok
    with pytest.raises(BrainLoopError, match="ERR_NOT_FOUND"):
        viewer.export("merger")
    with pytest.raises(BrainLoopError, match="ERR_FORBIDDEN"):
        server.client("support", "agent").checkpoint()

    position = Database(folder).edit("rival/intent/merger", 6, b"80.0", b"99.0")
    with brainloop.open(folder) as owner:
        assert fault_of(owner).stream == "intent/merger"

    for found in (viewer.last_verification(), viewer.verify()):
        assert (found.ok, found.fault.position) == (False, position)
        assert "rival" not in repr(found)
        assert "merger" not in repr(found)


def test_an_auditor_keeps_a_checkpoint_and_checks_the_log_against_it(client, cli, tmp_path):
    refunded(client, "i1")
    note, as_json = tmp_path / "kept.txt", tmp_path / "kept.json"
    printed = cli("checkpoint", "-o", note).stdout
    assert note.read_text("utf-8") == printed
    note.write_text("\ufeff" + printed.rstrip().replace("\n", " \n"), "utf-8", newline="\r\n")
    as_json.write_text(json.dumps(cli("checkpoint", "--json").json))
    assert client.verify(checkpoint=as_json).ok
    assert cli("verify", "--checkpoint", note, "--json").json["ok"]

    Database(tmp_path / "data").edit("default/intent/i1", 6, b"80.0", b"99.0")
    assert "default/intent/i1, version 6" in cli("verify", code=1).stdout
    with pytest.raises(BrainLoopError, match="no checkpoint"):
        client.verify(checkpoint=SUPPORT_POLICY)


def test_a_loss_that_is_accepted_goes_on_under_a_new_signer(client, cli, folder):
    refunded(client, "i1")
    older = client.checkpoint()
    refunded(client, "i2", "W2")
    client.checkpoint()
    Database(folder).run("DELETE FROM stored_events WHERE POSITION > ?", older.size)

    assert "new-signer" in cli("checkpoint", code=1).stderr
    cli("keyring", "new-signer", "--yes")

    found = client.verify(checkpoint=older)
    assert found.ok
    assert "another key" in found.notes[0]


def test_a_restore_keeps_the_signer_unless_signed_events_are_gone(client, folder):
    refunded(client, "i1")
    kept = client.checkpoint()
    with store_of(folder) as store:
        signer = Signer(settings_from(folder), store.recorder)
        assert (signer.follow_restore(), client.checkpoint()) == (None, kept)
        Database(folder).run("DELETE FROM stored_events WHERE POSITION = ?", kept.size)
        assert "new signing key" in signer.follow_restore()
    assert (client.verify().ok, client.verify(checkpoint=kept).ok) == (True, False)


def test_an_agent_with_no_server_leaves_its_events_signed(folder):
    with brainloop.open(folder) as client:
        client.open_intent("Refund", agent="support")
    Database(folder).run("DELETE FROM stored_events")
    with brainloop.open(folder) as client:
        assert fault_of(client).position == 1
