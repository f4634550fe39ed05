import json

import pytest

from tests.importing.logs import (
    NOON,
    actions,
    agent,
    calls,
    chat,
    cut_off,
    result,
    texts,
    tokens,
    user,
)

REFUND = [("refund", {"order": 7}, "ok", False)]
USE = {"type": "tool_use", "id": "c1", "name": "refund", "input": {"order": 7}}
ITEM = {"type": "function_call", "call_id": "c1", "name": "refund", "arguments": '{"order": 7}'}
FLAT = {"id": "c1", "name": "refund", "arguments": {"order": 7}}
DIALECTS = {
    "chat completions": [calls(order=7), result()],
    "legacy functions": [
        agent(None, function_call={"name": "refund", "arguments": '{"order": 7}'}),
        {"role": "function", "name": "refund", "content": "ok"},
    ],
    "responses": [ITEM, {"type": "function_call_output", "call_id": "c1", "output": "ok"}],
    "responses, custom tool": [
        {"type": "custom_tool_call", "call_id": "c1", "name": "refund", "input": '{"order": 7}'},
        {"type": "custom_tool_call_output", "call_id": "c1", "output": "ok"},
    ],
    "responses, MCP": [
        {"type": "mcp_list_tools", "tools": []},
        {**FLAT, "type": "mcp_call", "output": "ok", "error": None},
    ],
    "anthropic": [
        agent([USE]),
        user([{"type": "tool_result", "tool_use_id": "c1", "content": [{"text": "ok"}]}]),
    ],
    "listed twice": [agent([USE], tool_calls=[FLAT]), result()],
    "tau2": [agent(None, tool_calls=[FLAT]), {"role": "tool", "id": "c1", "content": "ok"}],
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_gives_the_same_action(read, dialect):
    run = read(chat(user(), *DIALECTS[dialect], agent())).run

    assert (run.intent.goal, actions(run), cut_off(run)) == ("Refund order 7", REFUND, False)


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("log.jsonl.gz", [chat(id="a"), "", chat(id="b")]),
        ("log.jsonl", ["\ufeff" + json.dumps(chat(id="a")) + "\r", chat(id="b")]),
        ("log.jsonl", [[chat(id="a"), chat(id="b")]]),
        ("lines.json", [chat(id="a"), chat(id="b")]),
        ("log.json", [json.dumps([chat(id="a"), chat(id="b")], indent=2)]),
        ("log.jsonl", [json.dumps([chat(id="a"), chat(id="b")], indent=2)]),
        ("log.json.gz", [{"conversations": [chat(id="a"), chat(id="b")]}]),
        ("log.jsonl", [{"id": it, "conversations": [user(), agent()]} for it in "ab"]),
        ("log.jsonl", [{"id": it, "messages": json.dumps([user(), agent()])} for it in "ab"]),
        ("log.jsonl", [chat(id=it, role="admin", results=[1]) for it in "ab"]),
    ],
)
def test_runs_are_found_in_every_container(read, name, lines):
    got = read(*lines, name=name)

    assert (got.ids, got.problems) == (["a", "b"], [])


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-16", "\r\n"), ("utf-8", "\r")])
def test_lines_are_read_as_other_systems_save_them(read, tmp_path, encoding, line_end):
    lines = [json.dumps(chat(user("Größe"), agent(), id=it), ensure_ascii=False) for it in "ab"]
    (tmp_path / "log.jsonl").write_bytes(line_end.join([*lines, ""]).encode(encoding))

    got = read()

    assert (got.ids, got.problems, got.runs[0].intent.goal) == (["a", "b"], [], "Größe")


def test_a_bare_list_of_messages_is_one_run(read):
    assert texts(read([user(), agent()], name="log.json").run) == ["Refund order 7", "Done."]
    assert len(read([user("a"), agent()], [user("b"), agent()]).runs) == 2


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (chat(user(), agent(), user("Thanks")), False),
        (chat(user()), True),
        (chat(user(), calls()), True),
        (chat(user(), calls(), result()), True),
        (chat(user(), agent(stop_reason="max_tokens")), True),
        (chat(finish_reason="length"), True),
        (chat(termination_reason="max_steps"), True),
        (chat(user(), calls(), result(), termination_reason="agent_stop"), False),
        ({"messages": [], "termination_reason": "infrastructure_error"}, True),
        ({"traj": [user(), agent()], "info": {"reward_info": None}}, True),
        ({"traj": [], "reward": 0.0, "info": {"error": "Rate limit"}}, True),
        ({"input": "Hi", "output": [agent()], "status": "incomplete"}, True),
        ({"input": "Hi", "output": "Hello"}, False),
        (chat(user(), response={"label": "refund"}), False),
        (chat(user(), agent(), user("Thanks"), output=None), False),
        ({"request": chat(user(), agent(), user()), "response": {"error": {"code": 500}}}, True),
    ],
)
def test_a_run_that_was_cut_off_has_failed(read, record, expected):
    assert cut_off(read(record).run) is expected


def test_a_tool_that_the_provider_runs_does_not_cut_the_run_off(read):
    found = {"type": "web_search_tool_result", "tool_use_id": "c1", "content": "ok"}
    blocks = [USE | {"type": "server_tool_use"}, found, {"type": "text", "text": "Done."}]
    run = read(chat(user(), agent(blocks))).run

    assert (actions(run), cut_off(run)) == (REFUND, False)


@pytest.mark.parametrize(
    ("answer", "failed"),
    [
        (result("Error: no such order"), True),
        (result('{"error": "no such order"}'), True),
        (result('{"error": null}'), False),
        (result(""), False),
        (result("Error log is empty") | {"error": False}, False),
        (user([{"type": "tool_result", "tool_use_id": "c1", "is_error": True}]), True),
    ],
)
def test_an_action_fails_if_its_result_says_so(read, answer, failed):
    assert actions(read(chat(user(), calls(), answer, agent())).run)[0][3] is failed


def test_a_result_answers_the_latest_open_call_with_its_id(read):
    run = read(chat(user(), calls("first"), calls("second"), result("b"), agent())).run

    assert [(it[0], it[2]) for it in actions(run)] == [("first", None), ("second", "b")]


def test_only_the_agents_own_call_is_an_action_or_a_hand_off(read):
    by_user = user(None, tool_calls=[FLAT | {"name": "escalate"}])
    run = read(chat(user(), by_user, calls("escalate", "c2")), hand_off_tools=("escalate",)).run

    assert [span.id for span in run.spans if span.hand_off or span.kind == "tool"] == ["m3.1"]


def test_a_react_agents_written_calls_are_actions(read):
    wrote = agent('Thought:\nGo on.\nAction:\n{"name": "refund", "arguments": {"order": 7}}')
    answered = agent('Action:\n{"name": "respond", "arguments": {"content": "Done."}}')
    run = read({"traj": [user(), wrote, user("API output: ok"), answered, user("Bye")]}).run

    assert actions(run) == REFUND
    assert [span.text for span in run.spans if span.kind == "person"] == ["Refund order 7", "Bye"]


def test_of_a_benchmarks_answer_key_only_the_verdict_is_kept(read):
    info = {"agent_info": {"llm": "small", "llm_args": {"base": "HIDDEN"}}}
    simulation = chat(task_id=3, trial=0, reward_info={"reward": 0.5, "actions": "HIDDEN"})
    results = {"info": info, "tasks": ["HIDDEN"], "simulations": [simulation]}
    run = read(results, name="small_retail.json").run

    assert "HIDDEN" not in repr(run)
    assert (run.verdict.verdict, run.intent.tags) == ("wrong", {"task": "3", "trial": "0"})
    assert (run.intent.agent, run.spans[1].model) == ("small_retail", "small")


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100, "completion_tokens": 5},
        {"prompt_tokens": "100", "completion_tokens": 5.0},
        {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 60}},
        {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 5},
    ],
)
def test_tokens_count_once_whether_on_the_message_the_run_or_both(read, usage):
    counted = (user(), agent(usage=usage))
    runs = read(chat(usage=usage), chat(*counted), chat(*counted, usage=usage)).runs

    assert [tokens(run) for run in runs] == [(100, 5)] * 3


def test_a_cost_of_zero_is_unpriced(read):
    run = read(chat(user(), agent(cost=0.0, usage={"prompt_tokens": 9}), agent_cost=0.0)).run

    assert {span.cost_usd for span in run.spans} == {None}


def completion(message, **fields):
    usage = {"prompt_tokens": 10, "completion_tokens": 1}
    return {"choices": [{"message": message}], "usage": usage, **fields}


@pytest.mark.parametrize(
    "record",
    [
        chat(user()) | completion(agent()),
        {"request": chat(user()), "response": completion(agent())},
        {"request": chat(user()), "response": json.dumps(completion(agent()))},
        {"custom_id": "a", "body": chat(user()), "response": {"body": completion(agent())}},
        {
            "custom_id": "a",
            "params": chat(user()),
            "result": {"message": agent(usage={"input_tokens": 10, "output_tokens": 1})},
        },
        {
            "request": {"input": "Refund order 7"},
            "response": {"output": [agent()], "usage": {"input_tokens": 10, "output_tokens": 1}},
        },
    ],
)
def test_a_logged_call_is_its_request_and_its_response(read, record):
    run = read(record).run

    assert (texts(run), tokens(run), cut_off(run)) == (["Refund order 7", "Done."], (10, 1), False)


def test_calls_that_resend_their_history_are_one_run(read):
    history = chat(user(), calls(order=7), result())
    first, other = read(
        {"id": "a", "request": chat(user()), "response": completion(calls(order=7))},
        {"id": "b", "request": chat(user("Hi")), "response": completion(agent())},
        {"id": "c", "request": history, "response": {"error": "Overloaded"}},
        {"id": "d", "request": history, "response": completion(agent())},
    ).runs

    assert (first.intent.id, other.intent.id) == ("a", "b")
    assert (actions(first), tokens(first), cut_off(first)) == (REFUND, (20, 2), False)


def test_equal_calls_and_calls_with_a_verdict_each_stay_apart(read):
    equal = [chat(user(), id=it, response="Done.") for it in "ab"]
    judged = chat(user("Hi"), id="c", response="Yes?", verdict="wrong")
    after = chat(user("Hi"), agent("Yes?"), user(), id="d", response="Done.", verdict="right")

    assert read(*equal, judged, after).ids == ["a", "b", "c", "d"]


def test_responses_calls_are_chained_by_the_previous_id(read):
    second = {"input": DIALECTS["responses"][1:], "previous_response_id": "r1"}
    run = read(
        {"request": {"input": "Refund"}, "response": {"id": "r1", "output": [ITEM]}},
        {"request": second, "response": {"id": "r2", "output": [agent()]}},
    ).run

    assert (actions(run), cut_off(run)) == (REFUND, False)


@pytest.mark.parametrize("key", ["session_id", "run_id"])
def test_interleaved_messages_are_gathered_by_their_run(read, key):
    lines = [user("a"), user("b"), agent("B"), agent("A")]
    runs = read(*[it | {"id": n, key: it["content"].lower()} for n, it in enumerate(lines)]).runs

    assert [texts(run) for run in runs] == [["a", "A"], ["b", "B"]]


def test_an_answer_that_is_logged_block_by_block_spends_its_tokens_once(read):
    def line(message):
        return {"type": message["role"], "sessionId": "s", "timestamp": NOON, "message": message}

    blocks = [
        agent(text, id="msg_1", usage={"input_tokens": 50, "output_tokens": so_far})
        for text, so_far in (("One", 2), ("Two", 9))
    ]
    run = read({"type": "summary", "summary": "A refund"}, line(user()), *map(line, blocks)).run

    assert tokens(run) == (50, 9)
