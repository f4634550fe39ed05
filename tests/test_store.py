import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import pytest

import brainloop
from brainloop import BrainLoopError, StatusReport
from brainloop.domain.values import from_ns
from tests.support import SUPPORT_POLICY, act, eventually, looked_up, refund

pytestmark = pytest.mark.usefixtures("either_store")


def store_of(client):
    return client.core.connection.transport.service.committer.store


def test_the_chain_can_be_checked_from_the_bytes_alone(client):
    looked_up(client, "i1")
    previous = None
    for data in store_of(client).stored("default/intent/i1"):
        event = json.loads(data)
        head = data[: data.index(f',"hash":"{event["hash"]}"'.encode())]
        assert (sha256(head).hexdigest(), event.get("prev")) == (event["hash"], previous)
        if "content" in event:
            content = data[data.index(b',"content":', len(head)) + 11 : -1]
            assert sha256(event["salt"].encode() + content).hexdigest() == event["content_hash"]
        previous = event["hash"]
    assert event["version"] == 5


def test_users_text_is_content_and_never_a_fact(client):
    client.open_intent(
        "Call Zoë", id="i1", agent="support", subject="Zoë", constraints={"a": "Zoë"}
    )
    [contract] = client.propose("i1", act("look_up_order", {"order": "W1", "who": "Zoë"})).contracts
    client.report("i1", contract.action_id, "FAILED", message="Zoë", output="Zoë")
    client.propose("i1", act("look_up_order", {"order": "Zoë"}))
    client.verdict("i1", "wrong", reason="Zoë")
    assert "Zoë" not in str([event["facts"] for event in client.events("i1")])


def test_a_repeat_gets_the_first_answer_and_other_content_is_a_conflict(client):
    client.open_intent("Refund", id="i1", agent="support")
    decision = act("look_up_order", {"order": "W1"}, id="d1")
    first = client.propose("i1", decision)
    client.report("i1", first.contracts[0].action_id, "SUCCESS")
    client.cancel("i1")
    count = len(client.events("i1"))

    assert client.propose("i1", decision) == first
    with pytest.raises(BrainLoopError, match="ERR_ID_REUSED"):
        client.propose("i1", act("look_up_order", {"order": "W2"}, id="d1"))
    assert len(client.events("i1")) == count


def test_a_failed_commit_leaves_no_trace_in_the_cache(client, monkeypatch):
    looked_up(client, "i1")

    recorder = store_of(client).recorder

    def insert_then_fail(events):
        type(recorder).insert_events(recorder, events)
        recorder.rows("SELECT * FROM nowhere")

    with monkeypatch.context() as patch:
        patch.setattr(recorder, "insert_events", insert_then_fail)
        with pytest.raises(BrainLoopError, match=r"nowhere.*ERR_UNAVAILABLE"):
            client.propose("i1", refund(10, id="d2"))

    assert client.intent("i1").version == 5
    assert client.propose("i1", refund(10, id="d2")).ruling == "approved"  # the quota is untouched


def test_racing_clients_get_one_order_and_one_refund(client, folder):
    for n in range(8):
        looked_up(client, f"i{n}")
    start = threading.Barrier(8)

    def race(n):
        with brainloop.open(folder) as own:
            own.intent("i0")
            start.wait()
            for k in range(5):
                own.supply("i0", [n, k])
            return own.propose(f"i{n}", refund(10)).code

    with ThreadPoolExecutor(8) as pool:
        codes = list(pool.map(race, range(8)))

    assert sorted(codes, key=str) == ["ERR_QUOTA_EXCEEDED"] * 7 + [None]
    assert len(client.intent("i0").inputs) == 40
    assert client.replay().diverged == 0


def test_threads_share_commits_and_a_bad_command_fails_alone(client):
    def work(n):
        try:
            return client.open_intent("Go", id=f"i{n}", agent=None if n % 4 == 0 else "a").state
        except BrainLoopError as error:
            return error.code

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(200))) == ["ERR_INVALID", *["running"] * 3] * 50


def test_another_process_s_halt_and_policy_bind_at_once(client, cli, tmp_path):
    looked_up(client, "i1")
    cli("halt", "--agent", "support", "--action", "refund")
    assert client.propose("i1", refund(50)).code == "ERR_HALTED"

    cli("halt", "--agent", "support", "--action", "refund", "--lift")
    stricter = tmp_path / "stricter.yaml"
    stricter.write_text(SUPPORT_POLICY.read_text().replace("> 100", "> 20"))
    cli("policy", "apply", stricter)
    answer = client.propose("i1", refund(50))
    assert (answer.ruling, answer.policy) == ("held", "support@2")


def test_timers_fire_after_a_restart_and_only_once(folder, clock):
    with brainloop.open(folder, clock=clock) as client:
        client.apply_policy(SUPPORT_POLICY)
        client.open_intent("Late", id="late", agent="support", deadline=from_ns(clock.ns + 10**9))
        for name, amount in (("held", 200), ("silent", 20)):
            looked_up(client, name, order=f"W{amount}")
            client.propose(name, refund(amount, f"W{amount}"))
    clock.advance(2 * 86_400)

    with brainloop.open(folder, clock=clock) as client, brainloop.open(folder, clock=clock):
        assert (client.intent("late").state, client.intent("late").cause) == ("failed", "deadline")
        assert client.intent("held").rejection.code == "ERR_APPROVAL_EXPIRED"
        assert client.intent("silent").waiting[0].code == "ERR_ACTION_OVERDUE"
        for name in ("late", "held", "silent"):
            assert [it["type"] for it in client.events(name)].count("timer.fired") == 1
        assert client.replay().diverged == 0


def test_a_timer_that_was_left_early_is_set_again(folder, clock):
    with brainloop.open(folder, clock=clock) as client:
        client.apply_policy(SUPPORT_POLICY)
        looked_up(client, "i1")  # its timer, at 8 s, stays in the table
        client.propose("i1", refund(20))
        clock.advance(9)
        eventually(lambda: not store_of(client).recorder.timers_due(clock.ns, 1))
        assert client.intent("i1").state == "waiting_external"
        clock.advance(600)
        eventually(lambda: client.intent("i1").state == "waiting_human")


def test_a_deadline_fires_while_nobody_calls(client):
    soon = datetime.now(UTC) + timedelta(seconds=0.2)
    client.open_intent("Hurry", id="i1", agent="support", deadline=soon)
    assert eventually(lambda: client.intent("i1").cause) == "deadline"


def test_credentials_never_reach_the_disk(client, folder):
    secret = "sk-" + "a1B2" * 10
    client.open_intent(f"Use {secret}", id="i1", agent="support", tags={"k": secret})
    rejected = client.propose("i1", act("look_up_order", {"order": "W1", "api_key": "hunter2"}))
    [contract] = client.propose("i1", act("look_up_order", {"order": "W1"})).contracts
    output = {"password": "hunter2", "url": "postgres://u:hunter2@db/x"}
    client.send(
        "i1", StatusReport(id="r", action_id=contract.action_id, status="SUCCESS", output=output)
    )
    client.halt("other", reason=secret)
    key = client.create_key("ops", "admin").key
    client.kpis()

    assert (rejected.code, rejected.contracts) == ("ERR_CREDENTIAL_IN_PARAMS", ())
    stored = b"".join(store_of(client).recorder.log(0, 1000, 10**9)[1])
    stored += b"".join(it.read_bytes() for it in folder.glob("events.sqlite-wal"))
    assert b"look_up_order" in stored
    assert not [it for it in (secret, "hunter2", key) if it.encode() in stored]


def test_the_folder_is_private(client, folder):
    client.kpis()
    for path in (folder, *folder.glob("events.sqlite*"), *folder.glob("clickhouse*")):
        assert path.stat().st_mode & 0o077 == 0, path


def test_a_caller_cannot_change_the_cached_state(client):
    looked_up(client, "i1", total=5)
    client.intent("i1").results["look_up_order"][0]["total"] = 1000
    assert client.propose("i1", refund(50)).rule == "no-more-than-paid"


def test_earlier_turns_count_for_rules_and_the_last_takes_the_verdict(client):
    looked_up(client, "t1", conversation="chat")
    client.open_intent("And refund it", id="t2", agent="support", conversation="chat")
    client.open_intent("Refund it", id="alone", agent="support")

    assert client.propose("alone", refund(10)).code == "ERR_STAGE_PRECONDITION"
    assert client.propose("t2", refund(10)).ruling == "approved"
    assert client.verdict("chat", "wrong", conversation=True).id == "t2"
    assert client.turns(client.intent("t2")) == ["t1", "t2"]
    assert client.replay().diverged == 0


def test_the_host_program_s_eventsourcing_settings_do_not_apply(folder, monkeypatch):
    monkeypatch.setitem(os.environ, "PERSISTENCE_MODULE", "eventsourcing.postgres")
    with brainloop.open(folder) as client:
        assert client.open_intent("Go", agent="a").state == "running"
