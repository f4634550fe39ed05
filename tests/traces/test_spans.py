"""What spans become."""

import json
from itertools import permutations

import pytest

from brainloop.domain import limits
from brainloop.domain.commands import Traced
from brainloop.domain.payloads import MASK
from tests.importing.logs import stored_bytes
from tests.support import SUPPORT_POLICY, act
from tests.traces.otlp import JSON, PROTOBUF, TRACE, as_protobuf, chat, span, tool, traces

BOTH = pytest.mark.parametrize("kind", [JSON, PROTOBUF])


def test_the_outermost_span_names_the_intent_whenever_it_comes(project):
    asked = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "Refund W1"}]}])
    for number, order in enumerate(permutations(range(3)), start=1):
        trace = f"{number:032x}"
        outer = {"gen_ai.agent.name": "support", "session.id": "s1", "brainloop.tag.ticket": 7}
        inner = {
            "gen_ai.agent.name": "helper",
            "session.id": "other",
            "gen_ai.input.messages": asked,
        }
        spans = [
            span(1, None, outer, trace=trace),
            chat(2, 5, inner, trace=trace),
            tool(3, trace=trace),
        ]
        for place in order:
            project.send(spans[place], resource={"service.name": "shop"})

    rows = project.client.intents(tags={"ticket": "7"}, agent="support", conversation="s1")
    assert [(it.goal, it.state, it.latency_s) for it in rows] == [
        ("Refund W1", "completed", 100)
    ] * 6
    assert (
        len(project.server.request("GET", "/v1/conversations/s1", project.key("admin")).json()) == 6
    )
    assert (
        project.server.request("GET", "/v1/conversations/other", project.key("admin")).status == 404
    )


def test_a_trace_without_its_root_is_one_intent_marked_incomplete(project):
    project.send(chat(2), resource={"service.name": "shop"})
    project.send(tool(3))

    intent = project.client.intent(TRACE)
    assert (intent.incomplete, intent.agent) == (True, "shop")
    assert project.figures("intents", "completed", "actions") == (1, 0, 1)


def test_only_a_failed_root_fails_its_intent(project):
    ids = [f"{number:032x}" for number in range(1, 246)]
    project.send(*(tool(2, trace=it, failed=True) for it in ids), kind=PROTOBUF)
    project.send(*(span(1, trace=it, failed=n < 20) for n, it in enumerate(ids)), kind=PROTOBUF)

    assert project.figures("intents", "failed", "action_failures") == (245, 20, 245)


def test_a_parent_that_repeats_its_childrens_tokens_is_left_out_when_they_come(project):
    project.send(span(1, None, {"gen_ai.usage.input_tokens": 55}))
    assert project.figures("input_tokens") == (55,)

    project.send(chat(3, 25, parent=2), chat(4, 30, parent=2))
    assert project.figures("input_tokens") == (55,)


@BOTH
def test_nan_is_null_and_spoils_no_figure(project, kind):
    nan = float("nan")
    odd = chat(2, nan, {"operation.cost": nan, "score": nan, "gen_ai.usage.output_tokens": -4})
    project.send(
        span(1), odd, chat(3, 25, {"operation.cost": 0.5}), tool(4, params='{"n": NaN}'), kind=kind
    )

    assert project.figures("input_tokens", "output_tokens", "cost_usd") == (25, None, 0.5)
    _, second, _, call = project.story().spans
    assert (second.attributes["score"], call.params) == (None, {"n": None})


def test_nul_and_half_an_emoji_are_kept_in_json_and_in_protobuf(project):
    project.send(span(1, name="a\0b"), tool(2, "re\0fund", output="a\0b \ud83d"))
    whole = as_protobuf(traces(tool(3, output="a\0b 😀")))
    project.accept(whole.replace("😀".encode(), "😀".encode()[:3] + b"!"), PROTOBUF)

    assert [it.output for it in project.story().spans[1:]] == ["a\0b \ufffd", "a\0b \ufffd!"]
    assert project.figures("completed", "actions") == (1, 2)


def test_a_span_of_many_mb_is_kept_and_what_is_cut_is_marked(project):
    kept, long = "k" * 3 * limits.MIB, "x" * 5 * limits.MIB
    many = {f"part {n}": kept for n in range(4)}
    project.send(tool(2, params=kept, output=long), span(3, 1, many | {"n": 1}), kind=PROTOBUF)

    call, other = project.story().spans
    assert (call.params, call.output["bytes"], len(call.output["sha256"])) == (
        kept,
        len(long) + 2,
        64,
    )
    assert (other.attributes["part 0"]["cut"], other.attributes["n"]) == (True, 1)
    assert project.figures("actions") == (1,)


def test_what_nests_too_deep_is_kept_as_text(project):
    deep, deeper = ("[" * depth + "]" * depth for depth in (200, 100_000))
    project.send(tool(2, params=deep, output=deeper))

    assert [(it.params, it.output) for it in project.story().spans] == [(deep, deeper)]


@BOTH
def test_credentials_are_masked_wherever_a_span_holds_them(project, kind):
    key, word = "sk-" + "a1" * 15, "hunter22"
    attributes = {
        "http.request.header.authorization": [word],
        "input.value": f"Use {key}",
        "brainloop.tag.note": key,
        "settings": {"api_key": word},
    }
    root = span(1, None, attributes, name=key, status={"code": 2, "message": f"password={word}"})
    call = tool(2, params=json.dumps({"password": word, "n": 1}), output=f"https://a:{word}@b")
    project.send(root, call, kind=kind, resource={"client_secret": word})

    assert project.story().spans[1].params == {"password": MASK, "n": 1}
    stored = stored_bytes(project.server.folder)
    assert (key.encode() in stored, word.encode() in stored) == (False, False)


def test_attributes_events_and_links_that_are_not_understood_are_kept(project):
    event = {"name": "retry", "timeUnixNano": "5", "attributes": []}
    link = {"traceId": "ab" * 16, "spanId": "cd" * 8}
    project.send(span(1, None, {"shop": {"ids": [1, 2.5, True]}}, events=[event] * 2, links=[link]))

    assert project.story().spans[0].attributes == {
        "shop": {"ids": [1, 2.5, True]},
        "retry/time_ns": 5,
        "retry#2/time_ns": 5,
        "otel.links": [{"trace_id": "ab" * 16, "span_id": "cd" * 8}],
    }


def test_an_agents_key_names_the_agent_and_cannot_write_into_anothers_trace(project):
    project.send(span(1, None, {"gen_ai.agent.name": "boss"}), key=project.key("agent", "one"))
    project.send(tool(2), key=project.key("agent", "two"))

    found = {
        it.id: (it.agent, project.client.intent(it.id).steps) for it in project.client.intents()
    }
    assert found == {TRACE: ("one", 0), f"{TRACE}.two": ("two", 1)}


@pytest.mark.parametrize("intent_id", ["gated", TRACE])
def test_a_run_that_is_governed_and_traced_counts_once_and_its_intent_is_untouched(
    project, intent_id
):
    client = project.client
    client.apply_policy(SUPPORT_POLICY)
    client.open_intent("Refund W1", id=intent_id, agent="support")
    if intent_id != TRACE:
        project.send(chat(2))
        client.send(intent_id, Traced(id="link", trace_id=TRACE))
    [contract] = client.propose(intent_id, act("look_up_order", {"order": "W1"})).contracts
    version = client.report(intent_id, contract.action_id, "SUCCESS", output={}).version
    project.send(span(1), chat(2), tool(3, "look_up_order"))

    assert project.figures("intents", "actions", "input_tokens", agent="support") == (1, 1, 25)
    assert client.intent(intent_id).version == version
    client.verdict(TRACE, "wrong")
    assert client.intent(intent_id).verdict == "wrong"
