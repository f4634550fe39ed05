import json
import re
import socket
from collections import Counter
from urllib.parse import urlsplit

import jsonschema_rs
import pytest

import brainloop
from brainloop import BrainLoopError
from brainloop.domain import limits
from brainloop.server.service import Service
from tests.support import SUPPORT_POLICY, Server, act, looked_up, refund

ROLES = {"support": "agent", "ana": "approver", "vic": "viewer", "root": "admin"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("api") / "data") as server:
        server.keys = {role: server.key(name, role) for name, role in ROLES.items()}
        server.client("root", "admin").apply_policy(SUPPORT_POLICY)
        server.spec = server.request("GET", "/openapi.json").json()
        yield server


def call(server, role, method, route, body=None, status=200, intent_id=None):
    """Also holds the answer to the OpenAPI document."""
    path = route.format(intent_id=intent_id)
    response = server.request(method, path, server.keys[role], json=body)
    assert response.status == status, response.data
    described = server.spec["paths"][route][method.lower()]["responses"]
    content = described["200" if status == 200 else "default"]["content"]
    schema = content[response.headers["content-type"]]["schema"]
    jsonschema_rs.validate(schema | {"components": server.spec["components"]}, response.json())
    return response.json()


def test_a_refund_from_opening_to_verdict(server):
    def post(role, what, body, status=200):
        return call(server, role, "POST", "/v1/intents/{intent_id}/" + what, body, status, "i1")

    def step(step_id, action, params, **more):
        actions = [{"action_type": action, "params": params}]
        common = {"stage": "triage", "kind": "act", "reason": "Next.", "risk": "low"}
        return post("agent", "decisions", {"id": step_id, **common, "actions": actions, **more})

    def report(report_id, contract, output):
        body = {"id": report_id, "action_id": contract["action_id"], "status": "SUCCESS"}
        return post("agent", "reports", body | {"start_ns": 1, "end_ns": 2, "output": output})

    call(server, "agent", "POST", "/v1/intents", {"id": "i1", "goal": "Refund order W1042"})
    unknown = step("d0", "wire_money", {})
    assert (unknown["ruling"], unknown["code"], unknown["rule"]) == (
        "rejected",
        "ERR_ACTION_UNKNOWN",
        None,
    )
    [contract] = step("d1", "look_up_order", {"order": "W1042"})["contracts"]
    assert {
        "action_id",
        "intent_id",
        "action_type",
        "params",
        "constraints",
        "fallback_plan",
    } <= set(contract)
    report("r1", contract, {"order": "W1042", "total": 180.0})
    held = step(
        "d2", "refund", {"order": "W1042", "amount": 180}, next_stage="refund", evidence=["step:d1"]
    )
    assert (held["ruling"], held["rule"], held["clause"]) == ("held", "large-refund", "Returns 4.2")

    approval = {"id": "a1", "step": "d2", "approve": True, "reason": "Photo checked."}
    post("agent", "approvals", approval, 403)
    approved = post("approver", "approvals", approval)
    assert post("approver", "approvals", approval) == approved
    assert (
        post("approver", "approvals", approval | {"approve": False}, 409)["code"] == "ERR_ID_REUSED"
    )
    report("r2", approved["contracts"][0], {"refunded": 180})
    assert (
        post("agent", "decisions", {"id": "d3", "kind": "finish", "reason": "Done."})["state"]
        == "completed"
    )
    assert (
        post("agent", "decisions", {"id": "d4", "kind": "reason"}, 409)["code"]
        == "ERR_INTENT_ENDED"
    )
    post("agent", "verdicts", {"id": "v1", "verdict": "right"}, 403)
    post("approver", "verdicts", {"id": "v1", "verdict": "wrong"})

    assert (
        call(server, "viewer", "GET", "/v1/intents/{intent_id}", intent_id="i1")["stage"]
        == "refund"
    )
    assert (
        len(call(server, "viewer", "GET", "/v1/intents/{intent_id}/events", intent_id="i1")) == 17
    )
    assert call(server, "viewer", "GET", "/v1/kpis")["false_success_rate"] == 1
    assert "i1" in [it["id"] for it in call(server, "viewer", "GET", "/v1/intents")]
    assert call(server, "viewer", "POST", "/v1/replays", {"intent_id": "i1"})["diverged"] == 0


def test_every_route_wants_a_key_of_its_roles(server):
    revoked = server.key("gone", "admin")
    server.client("root", "admin").revoke_keys("gone")
    for route, methods in server.spec["paths"].items():
        for method, described in methods.items():
            path, allowed = (
                route.replace("{", "").replace("}", ""),
                described["description"].split("Roles:")[1],
            )
            for key in (None, revoked, "bl_default." + "0" * 48):
                assert server.request(method.upper(), path, key).status == 401
            for role, key in server.keys.items():
                status = server.request(method.upper(), path, key).status
                assert (status == 403) == (role not in allowed), (route, role)
                assert status < 500


def test_a_key_sees_only_its_project_and_an_agent_only_its_intents(server):
    agent, stranger = server.client("support", "agent"), server.client("eve", "admin", "other")
    agent.open_intent("Ours", id="same-id", conversation="c")

    for outsider in (stranger, server.client("billing", "agent")):
        for attempt in (outsider.intent, outsider.events, lambda it, c=outsider: c.supply(it, 1)):
            with pytest.raises(BrainLoopError, match="ERR_NOT_FOUND"):
                attempt("same-id")
    assert (stranger.kpis()["intents"], stranger.intents(), stranger.policies()) == (0, [], [])
    assert [key.name for key in list(stranger.keys())] == ["eve"]
    assert stranger.open_intent("Theirs", id="same-id").version == 1
    assert stranger.propose("same-id", act("x", {})).code == "ERR_POLICY_MISSING"
    with pytest.raises(BrainLoopError, match="ERR_FORBIDDEN"):
        agent.open_intent("Pose as another", agent="billing")


def test_an_admin_cannot_approve_their_own_proposal(server):
    admin = server.client("root", "admin")
    looked_up(admin, "own", order="W7")
    held = admin.propose("own", refund(200, "W7"))
    with pytest.raises(BrainLoopError, match="ERR_SELF_APPROVAL"):
        admin.approve("own", held.step)


def test_a_batch_answers_each_command_and_checks_its_role(server):
    opening = {"type": "intent", "body": {"id": "b1", "goal": "Go"}}
    commands = [
        opening,
        opening,
        {"type": "verdict", "intent_id": "b1", "body": {"id": "v", "verdict": "right"}},
        {
            "type": "run",
            "body": {
                "intent": {"id": "r", "goal": "x"},
                "spans": [],
                "verdict": {"id": "v", "verdict": "right"},
            },
        },
        {"type": "nonsense", "body": {}},
        {
            "type": "decision",
            "intent_id": "b1",
            "body": {"id": "d", "kind": "reason", "reason": "Hm"},
        },
    ]
    replies = call(server, "agent", "POST", "/v1/commands", {"commands": commands})
    assert [it.get("problem", {}).get("status") for it in replies] == [
        None,
        None,
        403,
        403,
        422,
        None,
    ]
    assert replies[1] == replies[0] | {"duplicate": True}


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 422, "Not valid JSON"),
        (b"\xff\xfe\x00", 422, "Not valid JSON"),
        (b'{"id": "x"}', 422, "`goal`"),
        (b'{"id": "x", "goal": "g", "dedline": 1}', 422, "dedline"),
        (b'{"id": "a/b", "goal": "g"}', 422, "'/'"),
        (b'{"id": "x", "goal": "g", "deadline": "2026-01-01T00:00:00"}', 422, "timezone"),
        (b'{"id": "x", "goal": "g", "deadline": "9999-01-01T00:00:00Z"}', 422, "2200"),
        (
            b'{"id": "x", "goal": "g", "constraints": {"a": %b}}' % (b"[" * 99 + b"]" * 99),
            413,
            "nest",
        ),
        (b"[" * 100_000, 413, "nest"),
        (b'{"id": "x", "goal": "%b"}' % (b"g" * limits.COMMAND_BYTES), 413, "limit"),
    ],
    ids=range(10),
)
def test_bad_input_is_a_problem_that_names_its_cause(server, body, status, cause):
    response = server.request("POST", "/v1/intents", server.keys["agent"], body=body)
    assert (response.status, response.headers["content-type"]) == (
        status,
        "application/problem+json",
    )
    assert cause in response.json()["detail"]


def test_a_huge_body_is_refused_before_it_is_sent(server):
    with socket.create_connection(("127.0.0.1", urlsplit(server.url).port)) as connection:
        head = f"Authorization: Bearer {server.keys['agent']}\r\nContent-Length: {10**10}"
        connection.sendall(f"POST /v1/commands HTTP/1.1\r\nHost: x\r\n{head}\r\n\r\n".encode())
        assert b" 413 " in connection.recv(100)


def test_awkward_text_and_numbers_are_kept_and_block_nothing(server):
    viewer, goal = server.client("vic", "viewer"), "退款 \0 '); DROP TABLE-- {x} \\ \ud83d"
    body = {
        "id": "..",
        "goal": goal,
        "constraints": {"nan": float("nan"), "big": 10**30},
        "tags": {"a'b": "\\\t"},
    }
    assert (
        server.request("POST", "/v1/intents", server.keys["agent"], body=json.dumps(body)).status
        == 200
    )

    assert viewer.intent("..").constraints == {"nan": None, "big": 10**30}
    for filters in (
        {"search": "退款"},
        {"search": "'); drop table-- {X} \\"},
        {"tags": {"a'b": "\\\t"}},
    ):
        assert [it.goal for it in viewer.intents(**filters)] == [goal[:-1] + "\ufffd"]


def test_a_client_says_when_the_server_is_out_of_reach(folder):
    with Server(folder) as server:
        client = brainloop.Client(server.url, server.key("a", "agent"))
    with pytest.raises(BrainLoopError, match=r"Cannot reach.*ERR_UNAVAILABLE"):
        client.open_intent("Go")


def test_no_two_areas_of_the_service_share_a_name():
    areas = [it for it in Service.__mro__ if it is not object]
    names = Counter(name for it in areas for name in vars(it) if not name.startswith("__"))
    assert [name for name, count in names.items() if count > 1] == []


def test_the_page_of_routes_loads_nothing_from_another_site(server):
    page = server.request("GET", "/docs").data.decode()
    loaded = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert loaded
    assert all(it.startswith("/") and server.request("GET", it).status == 200 for it in loaded)
