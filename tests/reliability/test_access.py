"""Every route, asked by everyone, over two projects whose text each bears a mark."""

import json
import re
import subprocess
import threading
from contextlib import ExitStack
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import psutil
import pytest

import brainloop
import brainloop.sdk.async_client  # its areas declare their operations
from brainloop.sdk.operations import AGENTS, APPROVERS, COMMAND_TYPES, OPERATIONS
from tests.support import SUPPORT_POLICY, Server, act, log_of, refund
from tests.traces.otlp import TRACE, evaluation, logs, span, tool, traces

ROLES = ("viewer", "approver", "agent", "admin")
OURS, THEIRS = "zebra", "quokka"
CREDENTIAL = "sk-proj-" + "Zq7" * 16
HOOK_PASSWORD = "hunter2hunter2"
REFLEX = "reflexes: {hot: {when: sample.x > 1, action: look_up_order, params: {order: W1}}}\n"
ROUTES = [
    *(("POST", it.path, it.roles) for it in COMMAND_TYPES),
    ("POST", "/v1/conversations/{conversation}/verdicts", APPROVERS),
    ("POST", "/v1/traces", AGENTS),
    ("POST", "/v1/logs", AGENTS | APPROVERS),
    *((it.method, it.path, it.roles) for it in OPERATIONS.values()),
]


def policy(mark):
    return (
        SUPPORT_POLICY.read_text()
        .replace("Returns", mark)
        .replace("timeout_s: 3", "timeout_s: 9000")
        + REFLEX
    )


def sla(mark):
    return f"name: terms\ncustomer: {mark}\nobjectives: [{{kpi: false_success_rate, at_most: 1%}}]"


def firing(mark, agent="support"):
    fired = {"id": "f1", "agent": agent, "name": "hot", "policy": "support@1", "samples": 1}
    return fired | {"start_ns": 1, "action_type": "look_up_order", "sample": {"x": 2, "by": mark}}


def fill(server, mark, hook):
    """Both projects use the same ids, so a lookup that forgets the project finds the other's."""
    with brainloop.open(server.folder, project=mark[0], actor=f"{mark}-person") as local:
        keys = {role: local.create_key(f"{mark}-{role}", role).key for role in ROLES}
        keys["agent"] = local.create_key("support", "agent").key
        keys["other agent"] = local.create_key("billing", "agent").key
        keys["revoked"] = local.create_key("gone", "admin").key
        local.revoke_keys("gone")

        def post(path, body):
            response = server.request("POST", path, keys["admin"], json=body)
            assert response.status == 200, response.data
            return response.json()

        post("/v1/policies", {"text": policy(mark)})
        labels = {"tags": {"team": mark}, "conversation": "chat", "agent": "support"}
        for n, intent in enumerate(["i0", "i1", *[f"{mark}-only"] * (mark == OURS)]):
            local.open_intent(f"{mark} {CREDENTIAL}", id=intent, subject=f"person-{n}", **labels)
            step = act("look_up_order", {"order": f"W{n}"}, id="d1")
            [contract] = local.propose(intent, step).contracts
            output = {"order": f"W{n}", "total": 500, "note": mark, "password": CREDENTIAL}
            local.report(intent, contract.action_id, "SUCCESS", output=output)
            assert local.propose(intent, refund(200, f"W{n}", id="d2")).ruling == "held"
            local.verdict(intent, "wrong" if n else "right", reason=mark)
        post("/v1/traces", traces(span(1), tool(2, mark, output=CREDENTIAL)))
        post("/v1/firings", {"fired": [firing(mark)]})
        post("/v1/slas", {"text": sla(mark)})
        keys["hook"] = post("/v1/webhooks", {"name": mark, "url": hook})["secret"]
        local.halt("support", action="refund", reason=mark)
        local.legal_hold("i0", reason=mark)
    return keys


def requests(hook):
    """What makes each route do its work, aimed at what the projects have in common."""
    draft, report = {"text": policy("draft")}, {"name": "terms", "month": "2026-01"}
    opening = {"id": "i1", "goal": "Mine"}
    at = "/v1/intents/{intent_id}/"
    return {
        "/v1/intents": opening,
        "/v1/runs": {"intent": opening | {"id": TRACE}, "spans": []},
        "/v1/traces": traces(tool(3)),
        "/v1/logs": logs(evaluation("pass")),
        "/v1/commands": {"commands": [{"type": "intent", "body": opening, "view": {}}]},
        "/v1/leases": {
            "leases": [{"intent_id": "i1", "do": "take", "lease": {"runner": "r", "seconds": 1}}]
        },
        at + "decisions": {"id": "x1", "kind": "reason", "reason": "Hm."},
        at + "claims": {"id": "x2", "action_id": "d1.0"},
        at + "reports": {"id": "x3", "action_id": "d1.0", "status": "FAILED"},
        at + "tactical-requests": {
            "id": "x4",
            "action_id": "d1.0",
            "question": "?",
            "options": ["a"],
        },
        at + "tactical-answers": {"id": "x5", "request": "x4", "choice": "a"},
        at + "model-calls": {"id": "x0", "input_tokens": 1},
        at + "approvals": {"id": "x6", "step": "d2", "approve": False},
        at + "reconciliations": {"id": "x7", "action_id": "d1.0", "happened": True},
        at + "inputs": {"id": "x8", "value": 1},
        at + "controls": {"id": "x9", "do": "pause"},
        at + "verdicts": {"id": "x10", "verdict": "wrong"},
        at + "traces": {"id": "x11", "trace_id": "ab" * 16},
        at + "change": {"wait_s": 0},
        at + "diff": {"other": "i0"},
        "/v1/conversations/{conversation}/verdicts": {"id": "x12", "verdict": "wrong"},
        "/v1/policies": draft,
        "/v1/policy-rollbacks": {"version": "support@2"},
        "/v1/halts": {"id": "h", "agent": "support", "action": "refund", "lift": True},
        "/v1/outages": {"id": "o", "start": "2026-01-01T00:00:00Z", "end": "2026-01-02T00:00:00Z"},
        "/v1/keys": {"name": "new", "role": "viewer"},
        "/v1/key-revocations": {"name": "new"},
        "/v1/erasures": {"subject": "person-2"},
        "/v1/legal-holds": {"intent_id": "i0", "release": True},
        "/v1/archives": {"before": "2001-01-01T00:00:00Z", "compact": False},
        "/v1/backtests": {"policy": draft},
        "/v1/progress": {"progress_id": "ab" * 8},
        "/v1/verdicts": {"rows": [{"key": "chat", "verdict": "wrong"}], "match": "conversation"},
        "/v1/reflexes/{name}": {"agent": "support"},
        "/v1/reflexes/{name}/tuning": {"agent": "support"},
        "/v1/reflexes/{name}/exceptions": {
            "agent": "support",
            "policy": "support@1",
            "exception": "sample.x > 5",
        },
        "/v1/firings": {"fired": [firing("guess", "billing")]},
        "/v1/firings/{firing_id}/verdicts": {"id": "v", "verdict": "wrong"},
        "/v1/slas": {"text": sla("draft")},
        "/v1/slas/removals": {"name": "none"},
        "/v1/slas/budgets": report,
        "/v1/slas/reports": report,
        "/v1/webhooks": {"name": "new", "url": hook},
        "/v1/webhooks/removals": {"name": "new"},
        "/v1/webhooks/pings": {"name": "new"},
    }


class Refusing(BaseHTTPRequestHandler):
    def do_POST(self):
        self.send_error(500)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    home = tmp_path_factory.mktemp("access")
    with ExitStack() as stack:
        listener = stack.enter_context(HTTPServer(("127.0.0.1", 0), Refusing))
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        stack.callback(listener.shutdown)
        hook = f"http://me:{HOOK_PASSWORD}@127.0.0.1:{listener.server_port}/{HOOK_PASSWORD}"
        with (home / "stderr").open("w") as log, pytest.MonkeyPatch.context() as patch:
            patch.setattr(subprocess, "Popen", partial(subprocess.Popen, stderr=log))
            server = stack.enter_context(Server(home / "data"))
        keys = {mark: fill(server, mark, hook) for mark in (OURS, THEIRS)}
        bodies, answers = requests(hook), []

        def ask(key, method, route, intent_id="i1"):
            ids = {"conversation": "chat", "version": "support@1", "step": "d2", "name": "hot"}
            path, given = (
                route.format(intent_id=intent_id, firing_id="f1", **ids),
                bodies.get(route, {}),
            )
            if method == "GET":
                has_post = any(it[:2] == ("POST", route) for it in ROUTES)
                response = server.request(method, path, key, fields={} if has_post else given)
            else:
                response = server.request(method, path, key, json=given)
            answers.append((route, response.data.decode()))
            assert response.status < 500, (route, response.data)
            return response.status, answers[-1][1]

        yield SimpleNamespace(server=server, keys=keys, ask=ask, answers=answers, home=home)


def our_events(world):
    """But for those that the server's own chores write."""
    events = (it for it in map(json.loads, log_of(world.server.folder)) if it["project"] == OURS[0])
    return [it for it in events if not it["actor"].startswith("(")]


def test_the_walk_has_every_route_and_it_reaches_real_data(world):
    described = world.server.request("GET", "/openapi.json").json()["paths"]
    routes = {(method.upper(), path) for path, methods in described.items() for method in methods}
    assert routes <= {it[:2] for it in ROUTES}
    for path in ("/v1/intents", "/v1/policies", "/v1/halts", "/v1/firings", "/v1/slas"):
        assert OURS in world.ask(world.keys[OURS]["viewer"], "GET", path)[1]
    assert OURS in world.ask(world.keys[OURS]["agent"], "GET", "/v1/intents/{intent_id}")[1]


def test_no_route_answers_without_a_valid_key(world):
    ours, before = world.keys[OURS], our_events(world)
    relabelled = world.keys[THEIRS]["admin"].replace(f"bl_{THEIRS[0]}.", f"bl_{OURS[0]}.")
    for method, route, _ in ROUTES:
        for key in (None, ours["revoked"], relabelled, ours["admin"][:-1], ours["admin"].upper()):
            assert world.ask(key, method, route)[0] == 401, route
    for path in ("/healthz", "/readyz", "/metrics", "/openapi.json", "/docs"):
        assert not re.search(f"{OURS}|{THEIRS}", world.ask(None, "GET", path)[1])
    assert our_events(world) == before


def test_another_projects_keys_read_and_change_nothing_of_ours(world):
    before, theirs = our_events(world), world.keys[THEIRS]
    assert json.loads(world.ask(theirs["viewer"], "GET", "/v1/kpis")[1])["intents"] == 3
    for role in ROLES:
        for method, route, roles in ROUTES:
            status, text = world.ask(theirs[role], method, route)
            assert OURS not in text, (route, role)
            assert role in roles or status == 403, (route, role)
            assert role != "admin" or status not in (400, 401, 403, 422), (route, text)
            if "{intent_id}" in route and role == "admin":
                status, text = world.ask(theirs[role], method, route, f"{OURS}-only")
                assert status == 404 or '"KEPT"' in text, (route, text)
    assert our_events(world) == before


def test_an_agent_reads_and_changes_nothing_of_another(world):
    def theirs():
        streams = ("intent/i1", f"intent/{TRACE}", "firing/f1", "project")
        return [it for it in our_events(world) if it["stream"] in streams]

    before = theirs()
    for method, route, _ in ROUTES:
        status, text = world.ask(world.keys[OURS]["other agent"], method, route)
        assert OURS not in text, route
        assert status in (403, 404) or "{" not in route, (route, text)
    assert theirs() == before


def test_no_secret_is_in_an_answer_a_log_an_event_or_a_process_argument(world):
    server, ours = world.server, world.keys[OURS]
    for path in ("/v1/webhooks", "/v1/alerts", "/v1/keys", "/v1/intents/i1/bundle", "/v1/pipeline"):
        assert world.ask(ours["admin"], "GET", path)[0] == 200, path
    mistakes = [
        ("/v1/webhooks/pings", {"name": OURS}),
        ("/v1/webhooks", {"name": "bad", "url": f"ftp://me:{HOOK_PASSWORD}@127.0.0.1"}),
        (
            "/v1/intents",
            {"id": "leak", "goal": f"Use {ours['admin']}", "tags": {"k": ours["viewer"]}},
        ),
        ("/v1/intents/leak/decisions", {"id": "d", "kind": CREDENTIAL}),
        ("/v1/policies", {"text": f"{policy(OURS)}# {CREDENTIAL}"}),
        ("/v1/slas", {"text": sla(CREDENTIAL)}),
        ("/v1/legal-holds", {"intent_id": "i1", "reason": CREDENTIAL}),
        ("/v1/halts", {"id": "leak", "agent": "a", "reason": CREDENTIAL}),
        ("/v1/verdicts", {"rows": [{"key": "leak", "verdict": "wrong", "reason": CREDENTIAL}]}),
        ("/v1/verdicts", {"rows": [{"key": "later", "verdict": "wrong", "reason": CREDENTIAL}]}),
        ("/v1/traces", traces(span(1, traceId=CREDENTIAL), span(2, name=ours["agent"]))),
    ]
    answers = [
        (path, server.request("POST", path, ours["admin"], json=it).data.decode())
        for path, it in mistakes
    ]
    top = psutil.Process(server.process.pid)
    places = [
        *world.answers,
        *answers,
        *(("arguments", " ".join(it.cmdline())) for it in (top, *top.children(recursive=True))),
        *((json.loads(it)["type"], it.decode()) for it in log_of(server.folder)),
        *(
            (it.name, it.read_text())
            for it in (world.home / "stderr", *server.folder.rglob("*log"))
            if it.is_file()
        ),
    ]
    secrets = [
        CREDENTIAL,
        HOOK_PASSWORD,
        *(it[-40:] for keys in world.keys.values() for it in keys.values()),
    ]
    assert [(where, it) for where, text in places for it in secrets if it in text] == []
