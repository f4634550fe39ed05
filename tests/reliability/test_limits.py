"""Input past a limit is refused within a cap on memory and on CPU time, which no clock sways."""

import gzip
import json
import resource
import socket
import subprocess
import zlib
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest

import brainloop
from brainloop.domain import limits
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.views import Caller
from brainloop.server.intake import Load
from tests.reliability.load import prepare
from tests.reliability.test_fuzz import cells, workbook
from tests.support import BRAINLOOP, Server, act, eventually
from tests.traces.otlp import JSON, PROTOBUF, Project

MEMORY_BYTES = 1536 * limits.MIB  # of each process
CPU_S = 5  # of each refusal
MIB = bytes(limits.MIB)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It runs no ClickHouse, and the processes that it starts inherit its cap."""
    folder = tmp_path_factory.mktemp("limits") / "data"
    key = prepare(folder)
    with Server(folder, "--role", "api") as server:
        server.admin, server.top = key, psutil.Process(server.process.pid)
        server.top.rlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        yield server


def cpu_s(server):
    """Of the server and its workers. ClickHouse, which is a session of its own, only starts."""
    family = (server.top, *server.top.children())
    return sum(
        sum(it.cpu_times()[:2]) for it in family if "embedded_server" not in str(it.cmdline())
    )


def listed(name, item, count):
    return b'{"%b":[%b]}' % (name, b",".join([item] * count))


def bomb(mebibytes):
    return gzip.compress(MIB * 16, 9) * (mebibytes // 16)


def yaml_body(text):
    return json.dumps({"text": text}).encode()


ACTIONS = listed(b"actions", b'{"action_type":"work"}', limits.ACTIONS_PER_STEP + 1)
ANCHORS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
TOO_MUCH = {
    "a body of no stated length": ("/v1/commands", lambda: iter([MIB] * 65), "at most"),
    "nesting": ("/v1/commands", lambda: b'{"commands":[{"body":' + b"[" * 10**7, "nest"),
    "nesting in OTLP": ("/v1/traces", lambda: b'{"resourceSpans":' + b"[" * 10**6, "nest"),
    "a batch": (
        "/v1/commands",
        lambda: listed(b"commands", b'{"type":"","body":0}', 10**6),
        "1000",
    ),
    "a table": (
        "/v1/verdicts",
        lambda: listed(b"rows", b'{"key":"k","verdict":"right"}', 10**6),
        "1000",
    ),
    "a step": ("/v1/intents/i/decisions", lambda: b'{"id":"d","kind":"act",' + ACTIONS[1:], "100"),
    "a long number": (
        "/v1/intents",
        lambda: b'{"id":"n","goal":"g","constraints":{"n":%b}}' % (b"9" * 10**6),
        "",
    ),
    "a policy": ("/v1/policies", lambda: yaml_body("#" * (limits.POLICY_BYTES + 1)), "over"),
    "nesting in a policy": ("/v1/policies", lambda: yaml_body("name: " + "[" * 10**5), ""),
    "anchors in an SLA": ("/v1/slas", lambda: yaml_body(ANCHORS), "expands"),
}


@pytest.mark.parametrize("what", TOO_MUCH)
def test_a_request_past_a_limit_is_refused(server, what):
    path, body, cause = TOO_MUCH[what]
    before = cpu_s(server)
    response = Project(server, "default", None).post(body(), path=path, key=server.admin)
    assert response.status in (400, 413, 422), response.data[:300]
    assert cause in response.data.decode()
    assert len(response.data) < 2000
    assert cpu_s(server) - before < CPU_S


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
def test_a_body_that_inflates_past_the_cap_on_memory_is_refused(server, coding):
    packer = zlib.compressobj()
    first, more = (packer.compress(MIB * 16) + packer.flush(zlib.Z_FULL_FLUSH) for _ in "ab")
    body = bomb(4096) if coding == "gzip" else first + more * 255
    options = {"key": server.admin, "headers": {"Content-Encoding": coding}}
    assert Project(server, "default", None).post(body, PROTOBUF, **options).status == 413


def test_a_small_body_of_very_many_empty_spans_is_refused(server):
    body = b'{"resourceSpans":[{"scopeSpans":[%b]}]}' % listed(b"spans", b"{}", 20_000_000)
    options = {"key": server.admin, "headers": {"Content-Encoding": "gzip"}}
    before = cpu_s(server)
    response = Project(server, "default", None).post(gzip.compress(body, 1), JSON, **options)
    assert response.status == 413, response.data[:300]
    assert cpu_s(server) - before < CPU_S


@pytest.mark.parametrize(
    "rule",
    [
        "".join(f"{list(range(100))}.all(v{n}, " for n in range(5)) + "true" + ")" * 5,
        "['ab']" + ".map(a, a + a + a + a + a + a + a + a + a + a)" * 9 + "[0] == ''",
        "[[1]]" + ".map(a, [a, a, a, a, a, a, a, a, a, a])" * 10 + ".all(a, a == a)",
        "'aaaaaaaaaa'" + ".replace('a', 'aaaaaaaaaaaaaaaaaaaa')" * 8 + " == ''",
        "['aa']" + ".map(a, a.split('').join(a))" * 6 + "[0] == ''",
        "('a' + params.text).matches('^(a+)+$') || 1 / 0 > 0",
    ],
    ids=["loops", "sums", "lists", "replace", "join", "regex"],
)
def test_a_costly_rule_is_stopped(server, rule):
    action = {"effect": "read", "fallback_plan": {"retry_times": 0}}
    policy = {"name": "costly", "agents": ["c"], "actions": {"work": action}}
    text, before = json.dumps(policy | {"rules": [{"id": "r", "deny": rule}]}), cpu_s(server)
    applied = server.request("POST", "/v1/policies", server.admin, json={"text": text})
    if applied.status == 200:
        with brainloop.Client(server.url, server.admin) as client:
            intent = client.open_intent("Work", agent="c").id
            answer = client.propose(intent, act("work", {"text": "a" * 100 + "b"}))
        assert (answer.ruling, answer.rule) == ("rejected", "r")
    else:
        assert applied.json()["code"] == "ERR_POLICY_INVALID"
    assert cpu_s(server) - before < CPU_S


@pytest.mark.parametrize("path", ["/v1/commands", "/v1/traces"])
def test_bodies_in_hand_are_bounded_and_the_room_comes_back(server, path):
    def status():
        body = b'{"commands":[]}'
        return Project(server, "default", None).post(body, path=path, key=server.admin).status

    size, address = limits.WAITING_BYTES // 8, ("127.0.0.1", urlsplit(server.url).port)
    head = f"Host: x\r\nAuthorization: Bearer {server.admin}\r\nContent-Length: {size + 1}"
    with ExitStack() as stack:
        for _ in range(8):  # each lacks its last byte
            connection = stack.enter_context(socket.create_connection(address))
            connection.sendall(
                f"POST {path} HTTP/1.1\r\nContent-Type: {JSON}\r\n{head}\r\n\r\n".encode()
            )
            connection.sendall(bytes(size))
        eventually(lambda: status() == 503, 10)
    eventually(lambda: status() == 200)


def test_one_key_cannot_take_every_thread():
    load, eager, other = Load(), Caller("eager", "viewer", "p"), Caller("other", "viewer", "p")
    with ExitStack() as stack:
        for _ in range(limits.QUERIES_A_KEY):
            stack.enter_context(load.query(eager))
        with pytest.raises(BrainLoopError, match="ERR_TOO_MANY"):
            stack.enter_context(load.query(eager))
        stack.enter_context(load.query(other))
    with load.query(eager):
        pass


FILES = {
    "a line that inflates": ("import", "log.jsonl.gz", lambda: bomb(1600)),
    "a backup that inflates": ("restore --from", "backup.gz", lambda: bomb(4096)),
    "a sheet with one far cell": (
        "verdicts",
        "table.xlsx",
        lambda: workbook(
            cells(A1="intent_id", B1="verdict", BZ1048576="x"), b'<dimension ref="A1:BZ1048576"/>'
        ),
    ),
}


@pytest.mark.parametrize("what", FILES)
def test_a_small_file_that_would_fill_the_memory_is_refused(folder, tmp_path, what):
    command, name, data = FILES[what]
    (tmp_path / name).write_bytes(data())
    capped = ["prlimit", f"--data={MEMORY_BYTES}", f"--cpu={4 * CPU_S}", "--core=0", BRAINLOOP]
    arguments = ["--data", folder, *command.split(), tmp_path / name]
    done = subprocess.run([*capped, *arguments], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False), done.stderr[-1000:]
