import socket
from pathlib import Path

import pytest

from brainloop.domain import limits
from brainloop.domain.policy_file import parse_policy
from tests.domain.world import refused

HEAD = """name: p
actions:
  pay:
    effect: write
    params: {properties: {amount: {type: number}}}
"""
EXAMPLES = sorted((Path(__file__).parents[2] / "examples").rglob("*.policy.yaml"))


def mistake(text):
    with refused("ERR_POLICY_INVALID") as caught:
        parse_policy(text, "p.yaml")
    return caught.value.message


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_an_example_reads_the_same_as_windows_writes_it(path):
    text = path.read_text(encoding="utf-8")
    assert parse_policy("\ufeff" + text.replace("\n", "\r\n")) == parse_policy(text)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("tail", "line", "says"),
    [
        ("rulez: []", 6, "Did you mean 'rules'"),
        ("    chek: output.ok", 6, "Did you mean 'check'"),
        ("    effect: read", 6, "duplicate key"),
        ("  b:\n    <<: {effect: read}\n    check: 'true'\n    check: 'false'", 9, "duplicate key"),
        ("    approvers: [cfo]", 6, "nobody is asked"),
        ("    undo: {action: refund}", 6, "unknown action 'refund'"),
        ("    fallback_plan: {}", 6, "empty plan"),
        ("    breaker: {failures: 3}", 6, "needs an `alternative`"),
        ("    constraints: {maximun: 3}", 6, "maximun"),
        ("  b: {effect: read, aliases: [to], params: {properties: 5}}", 6, "not a JSON Schema"),
        ("timezone: Mars/Base", 6, "not a time zone"),
        ("stages:\n  a: {next: [b]}", 7, "unknown stage 'b'"),
        ("stages:\n  a:\n    actions:", 8, "`actions` is empty"),
        ("    check:", 6, "`check` is empty"),
        ("done_when: " + "1.5 > 1 && " * 30 + "intnet.critical", 6, "too long"),
        ("done_when: size(results.pya) > 0", 6, "'pya'"),
        ("done_when: params.amount > 0", 6, "not available here"),
        ("rules:\n- id: r\n  action: pai\n  deny: true", 8, "unknown action 'pai'"),
        ("rules:\n- id: r\n  action: pay\n  deny: params.amont > 1", 9, "Did you mean 'amount'"),
        ("rules:\n- id: r\n  deny: params.amount >", 8, "Syntax error"),
        ("rules:\n- id: r", 7, "exactly one of"),
        ("rules:\n- {id: r, deny: true}\n- {id: r, ask: true}", 8, "used twice"),
        ("quotas:\n- {id: q, action: pay}", 7, "needs `max_count`"),
        ("reflexes:\n  r: {when: params.x > 1, action: pay}", 7, "only sample"),
        ("reflexes:\n  r: {when: 'true', action: pay, unles: []}", 7, "Did you mean 'unless'"),
        ("reflexes:\n  r: {when: 'true', action: pay, params: {amount: x}}", 7, "number"),
        ("    needs_approval: true\nreflexes:\n  r: {when: 'true', action: pay}", 8, "no ruling"),
        ("    isolation: jail\nreflexes:\n  r: {when: 'true', action: pay}", 8, "isolation"),
        ("    check: output.ok\nreflexes:\n  r: {when: 'true', action: pay}", 8, "`check`"),
    ],
)
def test_a_mistake_is_named_by_file_and_line(tail, line, says, newline):
    message = mistake((HEAD + tail).replace("\n", newline))
    assert message.startswith(f"p.yaml:{line}: ")
    assert says in message


@pytest.mark.parametrize(
    "text",
    [
        *("", "- a", "name: [", "name: \0", "name: !!bool x", "name: !!int x", "? {a: [b]}\n: c"),
        *("name: !!python/name:len ''", "%YAML 1.9\n---\nname: p", "name: " + "[" * 600),
    ],
    ids=lambda text: repr(text[:20]),
)
def test_what_is_no_policy_is_refused_without_a_traceback(text):
    assert mistake(text).startswith("p.yaml:")


@pytest.mark.parametrize(
    "aliases",
    [
        ["a0: &a0 [x]", *(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 10}]" for n in range(12))],
        ["a: &a [*a]"],
        [f"a: &a {'x' * 20_000}", f"b: [{'*a,' * 1000}]"],
    ],
)
def test_anchors_cannot_blow_a_policy_up(aliases):
    assert "expands to more than" in mistake("name: p\naliases:\n  " + "\n  ".join(aliases))


def test_a_policy_has_a_size_limit():
    with refused("ERR_TOO_LARGE"):
        parse_policy("#" * (limits.POLICY_BYTES + 1))


def test_a_remote_ref_is_refused_without_a_fetch():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json"
        assert mistake(HEAD + f"    constraints: {{$ref: '{url}'}}").startswith("p.yaml:6: ")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_a_ref_to_a_file_is_refused(tmp_path):
    schema = tmp_path / "schema.json"
    schema.write_text("{}")
    assert "not a usable" in mistake(HEAD + f"    constraints: {{$ref: '{schema.as_uri()}'}}")
