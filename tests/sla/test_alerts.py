"""Alerts on a supplied clock, delivered to a receiver on loopback. Each test has a project."""

import json
import shutil
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from time import time_ns
from types import SimpleNamespace

import pytest
import standardwebhooks

import brainloop
from brainloop import BrainLoopError
from brainloop.domain.sla_views import SlaText
from brainloop.domain.values import from_ns
from brainloop.projections.clickhouse import Results
from brainloop.server.service import Service
from brainloop.store.settings import settings_from
from tests.support import SUPPORT_POLICY, Clock, act, eventually, looked_up, refund, run_cli

NOON_NS = 1_794_398_400 * 10**9  # Wednesday, 11 November 2026


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.posts.append(SimpleNamespace(body=body, headers=dict(self.headers)))
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.status = [], 204
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/T0-PRIVATE"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def site(engine, request, monkeypatch):
    clock, disk = Clock(NOON_NS), SimpleNamespace(used=10, free=90)
    project = f"p{request.node.location[1]}"
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    with (
        brainloop.open(engine, project=project, actor="ana", clock=clock) as client,
        closing(Service(settings_from(engine), clock)) as worker,
    ):
        client.apply_policy(SUPPORT_POLICY)
        monkeypatch.setattr(worker.committer.store, "projects", lambda: [project])

        def watch(after_s=0):
            clock.advance(after_s)
            client.kpis(only=["intents"])
            worker.watch_for_trouble()
            worker.deliver_alerts()
            return sorted((it.kind, it.about) for it in client.alerts() if not it.ended_at)

        yield SimpleNamespace(
            client=client,
            clock=clock,
            disk=disk,
            worker=worker,
            watch=watch,
            folder=engine,
            project=project,
        )


def finish(site, count, seconds=0):
    ids = [site.client.open_intent("Go", agent="support").id for _ in range(count)]
    site.clock.advance(seconds)
    for it in ids:
        site.client.take_over(it)
    return ids


def test_an_episode_is_sent_once_signed_and_so_is_its_end(site, receiver):
    site.clock.ns = time_ns() - 1500 * 10**9
    secret = site.client.add_webhook("ops", receiver.url).secret
    site.disk.used = 400
    assert site.watch() == site.watch(30) == [("disk", "data folder")]
    site.disk.used = 10
    assert site.watch(400)
    site.disk.used = 400  # a flicker, and so the same episode
    assert site.watch(400)
    site.disk.used = 10
    assert not site.watch(600)

    raised, cleared = (json.loads(it.body) for it in receiver.posts)
    assert (raised["type"], raised["data"]["kind"]) == ("alert.raised", "disk")
    assert "82% full" in raised["data"]["message"]
    assert (cleared["type"], cleared["data"]["id"]) == ("alert.cleared", raised["data"]["id"])
    last = receiver.posts[-1]  # sent within the verifier's five minutes of the real time
    assert standardwebhooks.Webhook(secret).verify(last.body, last.headers) == cleared
    site.disk.used = 400
    site.watch(30)
    assert (
        len({it.headers["webhook-id"] for it in receiver.posts})
        == len(site.client.alerts()) + 1
        == 3
    )


def test_a_delivery_is_retried_under_one_id_and_recorded_without_its_secret(site, receiver):
    secret = site.client.add_webhook("ops", receiver.url).secret
    site.disk.used, receiver.status = 400, 307
    counts = [site.watch(it) and len(receiver.posts) for it in (0, 4, 1, 29, 1)]
    assert counts == [1, 1, 2, 2, 3]
    [waiting] = site.client.webhooks()
    assert (waiting.waiting, waiting.last_status, waiting.secret) == (1, "307", None)
    receiver.status = 200
    site.watch(120), site.watch(600)
    assert len(receiver.posts) == 4
    assert len({it.headers["webhook-id"] for it in receiver.posts}) == 1
    assert len({it.headers["webhook-signature"] for it in receiver.posts}) == 4

    events = site.worker.committer.store.recorder.log(0, 10**6, 10**9)[1]
    sent = [it["facts"] for it in map(json.loads, events) if it["type"] == "alert.sent"][-4:]
    assert [it["outcome"] for it in sent] == ["retrying"] * 3 + ["delivered"]
    assert not any(it.encode() in b"".join(events) for it in (secret[6:], "T0-PRIVATE"))


def test_a_message_is_given_up_when_it_is_refused_or_a_day_old(site, receiver):
    site.client.add_webhook("ops", receiver.url)
    site.disk.used, receiver.status = 400, 400
    waiting = [site.watch(it) and site.client.webhooks()[0].waiting for it in (0, 5, 30)]
    assert waiting == [1, 1, 0]
    site.disk.used, receiver.status = 10, 503
    waiting = [site.watch(it) or site.client.webhooks()[0].waiting for it in (600, 86_400, 600)]
    assert waiting == [1, 1, 0]


def test_slack_gets_text_in_which_names_mention_nobody(site, receiver):
    site.client.add_webhook("chat", receiver.url, "slack")
    site.client.open_intent("Go", agent="<!channel>", deadline=from_ns(NOON_NS + 10**9), id="late")
    site.clock.advance(1)
    eventually(lambda: site.client.intent("late").state == "failed")
    assert site.watch() == [("missed_deadlines", "<!channel>")]
    body = json.loads(receiver.posts[0].body)
    assert "&lt;!channel&gt;" in body["text"]
    assert body["mrkdwn"] is False


def test_webhooks_are_added_pinged_and_removed(site, receiver):
    client = site.client
    assert client.add_webhook("ops", receiver.url) == client.add_webhook("ops", receiver.url)
    for name, url, cause in (("ops", receiver.url + "2", "Remove it first"), ("x", "hooks", "URL")):
        with pytest.raises(BrainLoopError, match=cause):
            client.add_webhook(name, url)
    assert client.ping_webhook("ops").delivered
    assert client.remove_webhook("ops") == []
    site.disk.used = 400
    site.watch()
    assert [json.loads(it.body)["type"] for it in receiver.posts] == ["ping"]


def test_spikes_are_told_from_what_is_usual(site):
    def trouble(count):
        for _ in range(count):
            intent = site.client.open_intent("Go", agent="support").id
            site.client.propose(intent, act("no_such_action", {}))
            [contract] = site.client.propose(
                intent, act("look_up_order", {"order": "W1"})
            ).contracts
            site.client.report(intent, contract.action_id, "FAILED")
            site.client.take_over(intent)

    trouble(4)
    assert site.watch() == []
    trouble(1)
    assert site.watch() == [("action_failures", "support"), ("rejections", "support")]
    assert site.watch(3600) == []
    trouble(5)
    finish(site, 5)
    assert site.watch() == []


def test_an_approval_that_waits_is_an_episode_until_it_is_answered(site):
    looked_up(site.client, "i1")
    held = site.client.propose("i1", refund(400))
    assert site.watch(899) == []
    assert site.watch(2) == [("waiting_approvals", "support")]
    site.client.deny("i1", held.step, reason="No.")
    assert site.watch(600) == []


def test_a_budget_alerts_before_the_objective_is_missed(site):
    sla = """name: shop\nobjectives:
      - {kpi: latency, within_s: 8, at_least: 95%}
      - {kpi: downtime, at_most_minutes: 60}"""
    site.client.apply_sla(SlaText(text=sla))
    finish(site, 100)
    assert site.watch(7 * 3600) == []
    finish(site, 3, seconds=9)
    site.client.outage(from_ns(site.clock.ns - 120 * 10**9), from_ns(site.clock.ns))
    assert [kind for kind, _ in site.watch()] == ["burn_rate"] * 2
    assert all("In the last hour" in it.message for it in site.client.alerts())
    assert [it.met for it in site.client.sla_budgets("shop").objectives] == [True, None]
    site.client.remove_sla("shop")
    assert site.watch(600) == []


def test_late_verdicts_alert_on_the_month_s_budget(site):
    site.client.apply_sla(SlaText(text="name: n\nobjectives: [{kpi: wrong_rate, at_most: 20%}]"))
    ids = finish(site, 20)
    site.clock.advance(10 * 86_400)
    for n, it in enumerate(ids):
        site.client.verdict(it, "wrong" if n < 3 else "right")
    assert site.watch()
    assert site.client.alerts()[0].message.startswith("75% of this month's budget is used.")


def test_a_stalled_pipeline_alerts_and_ends_no_episode_that_it_hides(site, monkeypatch):
    looked_up(site.client, "i1")
    site.client.propose("i1", refund(400))
    waiting = site.watch(901)
    with monkeypatch.context() as patch:  # a stand-in for a projector that has stopped
        stuck = lambda queries, *_, **__: Results([[] for _ in queries], 1, 7)  # noqa: E731
        patch.setattr(site.worker.clickhouse, "query", stuck)
        assert site.watch(30) == waiting
        assert site.watch(120) == site.watch(700) == [("pipeline", "ClickHouse"), *waiting]
    assert site.watch(600) == waiting


def test_an_import_of_old_runs_alerts_nobody(site, tmp_path):
    call = {"id": "c", "type": "function", "function": {"name": "pay", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": "Never cancel."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "Error: no funds"},
    ]
    runs = ({"id": f"r{n}", "messages": messages} for n in range(6))
    (tmp_path / "runs.jsonl").write_text("\n".join(map(json.dumps, runs)))
    run_cli("--data", site.folder, "--project", site.project, "import", tmp_path / "runs.jsonl")
    site.clock.ns = time_ns()
    assert site.client.kpis()["action_failures"] == 6
    assert site.watch() == []
    assert [site.client.count_intents(search=it) for it in ("funds", "cancel")] == [6, 0]
