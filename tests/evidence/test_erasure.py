import json
import os
import shutil
import unicodedata
from base64 import b64encode
from pathlib import Path

import pytest
from msgspec import Raw

import brainloop
from brainloop import BrainLoopError, StepDecision
from brainloop.domain.commands import Verdict
from brainloop.domain.requests import Item
from brainloop.store import erasure
from brainloop.store.outbox import publish_pending
from brainloop.store.settings import settings_from
from tests.evidence.records import Database, holding, published, refunded, store_of
from tests.support import SUPPORT_POLICY, act, figures, looked_up, refund

ZOE, ORDER = "zoë.quill@example.org", "W770077007"
TEXTS = (ZOE.encode(), ORDER.encode())


def key_forms(folder, subject=ZOE):
    with store_of(folder) as store:
        secret = store.keyring.of_subject("default", subject).secret
    return secret, secret.hex().encode(), b64encode(secret)


def test_after_an_erasure_no_store_holds_the_text_or_the_key(database, kafka, client):
    refunded(client, "hers", ORDER, subject=ZOE)
    client.verdict("hers", "wrong", reason=f"{ZOE} complained.")
    refunded(client, "his", "W110011001", subject="max")
    refunded(client, "nobodys", "W220022002")
    publish_pending(settings_from(database.folder))
    kept, before, secrets = client.checkpoint(), figures(client.kpis()), key_forms(database.folder)
    assert client.intent("hers").goal == f"Refund {ORDER}"
    assert holding(database.files(), *TEXTS) == []
    assert holding(database.files(), *secrets) == [str(database.folder / "keyring/subjects.sqlite")]

    assert client.erase(ZOE).intents == 1

    publish_pending(settings_from(database.folder))
    assert holding(database.files(), *TEXTS, *secrets) == []
    assert holding(database.files(), b"W220022002")  # the search does find what is there
    topic = published(kafka)
    assert [it for it in (*TEXTS, *secrets) if it in topic] == []
    assert b"W220022002" in topic
    assert b"subject.erased" in topic
    assert client.verify(checkpoint=kept).ok
    client.rebuild()
    assert figures(client.kpis()) == before
    goals = {row.id: row.goal for row in client.intents()}
    assert goals == {"hers": "[erased]", "his": "Refund W110011001", "nobodys": "Refund W220022002"}


def test_an_erased_intent_keeps_its_facts_and_is_counted_apart(database, client):
    refunded(client, "hers", ORDER, subject=ZOE)
    refunded(client, "his", subject="max")
    before = client.intent("hers")
    assert client.replay().replayed == 2

    client.erase(ZOE)

    after = client.intent("hers")
    assert (after.goal, after.results) == ("[erased]", {})
    for name in ("state", "stage", "version", "steps", "cause"):
        assert getattr(after, name) == getattr(before, name)
    assert ORDER not in json.dumps(client.events("hers"))
    report = client.replay()
    assert (report.replayed, report.erased, report.diverged) == (1, 1, 0)
    assert client.verify().erased == sum("withheld" in it for it in client.events("hers")) > 0
    with pytest.raises(BrainLoopError, match="ERR_ERASED"):
        client.export("hers")


def test_an_agents_run_leaves_no_clear_text_on_its_machine(client, folder):
    steps = iter([act("look_up_order", {"order": ORDER}), StepDecision(kind="give_up", reason=ZOE)])
    harness = brainloop.Harness()
    harness.action(name="look_up_order")(lambda order: {"order": order, "name": ZOE})
    client.run(ORDER, brain=lambda _: next(steps), harness=harness, agent="support", subject=ZOE)
    client.erase(ZOE)
    files = [it for it in Path(os.environ["XDG_STATE_HOME"]).rglob("*") if it.is_file()]
    assert holding([*files, *Database(folder).files()], *TEXTS) == []


def test_another_process_forgets_what_it_had_cached(database, client):
    refunded(client, "hers", ORDER, subject=ZOE)
    with brainloop.open(database.folder) as other:
        assert other.intent("hers").results
        client.erase(ZOE)
        assert other.intent("hers").goal == "[erased]"


def test_an_open_intent_is_cancelled_and_nothing_late_revives_it(client, folder):
    looked_up(client, "hers", ORDER, subject=ZOE)
    held = client.propose("hers", refund(300.0, ORDER))

    assert client.erase(ZOE).cancelled == 1

    view = client.intent("hers")
    assert (view.state, view.cause, view.waiting) == ("cancelled", "erasure", [])
    with pytest.raises(BrainLoopError, match=r"ERR_INTENT_ENDED|ERR_ERASED"):
        client.approve("hers", held.step)
    with pytest.raises(BrainLoopError, match="ERR_ERASED"):
        client.open_intent(f"Refund {ORDER}", id="hers", agent="support", subject=ZOE)
    for _ in range(2):
        client.send("hers", Verdict(id="v1", verdict="wrong", reason=f"{ZOE} complained."))
    assert client.intent("hers").verdict == "wrong"
    assert holding(Database(folder).files(), *TEXTS) == []
    assert client.verify().ok


def test_a_subject_who_returns_gets_a_new_key(client):
    refunded(client, "first", subject=ZOE)
    client.erase(ZOE)
    assert client.erase(ZOE).already

    refunded(client, "second", "W2", subject=unicodedata.normalize("NFD", ZOE))

    assert [client.intent(it).goal for it in ("first", "second")] == ["[erased]", "Refund W2"]
    assert client.erase(ZOE).intents == 1


def test_a_misspelt_subject_or_another_projects_is_not_taken_for_erased(client, folder):
    refunded(client, "hers", subject=ZOE)
    with brainloop.open(folder, project="rival") as rival:
        for asker, subject in ((client, ZOE.upper()), (rival, ZOE)):
            with pytest.raises(BrainLoopError, match="ERR_NOT_FOUND"):
                asker.erase(subject)


def test_a_broken_off_erasure_hides_the_content_and_a_second_call_finishes_it(
    client, folder, monkeypatch
):
    refunded(client, "hers", subject=ZOE)
    secrets = key_forms(folder)
    with monkeypatch.context() as patch:
        patch.setattr(erasure, "carry_out", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            client.erase(ZOE)
    assert client.intent("hers").goal == "[erased]"

    assert client.erase(ZOE).intents == 1
    assert holding(Database(folder).files(), *secrets) == []


def test_destroyed_keys_leave_no_copy_in_a_keyring_of_many_pages(client, folder):
    body = '{{"id": "i{0}", "goal": "Call", "agent": "support", "subject": "s{0}"}}'
    client.send_all([Item(type="intent", body=Raw(body.format(n))) for n in range(400)])
    secrets = [key_forms(folder, f"s{n}")[0] for n in range(0, 400, 40)]
    for n in range(0, 400, 40):
        client.erase(f"s{n}")
    assert holding(Database(folder).files(), *secrets) == []
    assert client.intent("i1").goal == "Call"


@pytest.mark.parametrize("held", [{"intent_id": "hers"}, {"subject": ZOE}])
def test_a_legal_hold_stops_an_erasure_until_it_is_released(client, folder, held):
    refunded(client, "hers", subject=ZOE)
    [hold] = client.legal_hold(**held, reason=f"{ZOE} v. Acme")
    assert (hold.actor, hold.reason) == ("ana", f"{ZOE} v. Acme")
    with pytest.raises(BrainLoopError, match="ERR_LEGAL_HOLD"):
        client.erase(ZOE)
    assert client.intent("hers").goal == "Refund W1"

    assert client.legal_hold(**held, release=True) == []
    assert client.erase(ZOE).intents == 1
    assert holding(Database(folder).files(), *TEXTS) == []


def test_a_node_without_the_keyring_fails_closed(postgres, client, folder, tmp_path):
    looked_up(client, "hers", ORDER, subject=ZOE)
    with brainloop.open(tmp_path / "second") as node:
        for attempt in (
            lambda: node.intent("hers"),
            lambda: node.propose("hers", refund(80.0, ORDER)),
            lambda: node.open_intent("Call", agent="support", subject="max"),
            lambda: node.erase(ZOE),
        ):
            with pytest.raises(BrainLoopError, match="ERR_KEYRING_MISSING"):
                attempt()
        refunded(node, "nobodys")
        found = node.verify()
        assert (found.ok, "lacks the key of 1 subject" in found.notes[0]) == (True, True)
        assert node.replay().unreadable == 1
    with brainloop.open(tmp_path / "third", keyring=str(folder / "keyring")) as node:
        assert node.propose("hers", refund(80.0, ORDER)).ruling == "approved"


def test_keys_come_back_from_their_backup_unless_they_were_erased(client, cli, folder, tmp_path):
    refunded(client, "hers", subject=ZOE)
    refunded(client, "his", "W2", subject="max")
    secrets, backup = key_forms(folder), tmp_path / "keys"
    assert cli("keyring", "backup", backup, "--json").json == {"keys": 2}
    assert "1 intent" in cli("erase", ZOE).stdout
    shutil.rmtree(folder / "keyring")

    assert "not a backup" in cli("keyring", "restore", SUPPORT_POLICY, code=2).stderr
    assert cli("keyring", "restore", backup, "--json").json == {"keys": 1, "missing": None}

    with brainloop.open(folder) as again:
        assert [again.intent(it).goal for it in ("hers", "his")] == ["[erased]", "Refund W2"]
    assert holding(Database(folder).files(), *secrets) == []


def test_keys_that_are_lost_for_good_can_be_given_up(client, cli, folder):
    looked_up(client, "hers", subject=ZOE)
    shutil.rmtree(folder / "keyring")

    assert cli("keyring", "abandon", "--yes", "--json").json == {"subjects": 1}

    assert client.intent("hers").state == "cancelled"
    refunded(client, "his", subject="max")
    assert (client.verify().ok, client.erase("max").intents) == (True, 1)


def test_a_backup_of_keys_does_not_replace_another_keyring_s(client, cli, tmp_path):
    with brainloop.open(tmp_path / "other") as other:
        other.open_intent("Go", agent="a", subject="max")
    theirs = tmp_path / "other/keyring/subjects.sqlite"
    refunded(client, "hers", subject=ZOE)
    assert "in the way" in cli("keyring", "backup", theirs, code=2).stderr
    assert key_forms(tmp_path / "other", "max")


def test_no_hash_that_would_confirm_a_guess_outlasts_an_erasure(client):
    refunded(client, "hers", subject=ZOE)
    assert "input_hash" in json.dumps(client.events("hers"))
    assert client.replay().diverged == 0
    client.erase(ZOE)
    assert "put_hash" not in json.dumps(client.events("hers"))
