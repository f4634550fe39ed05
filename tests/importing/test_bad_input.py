import copy
import json
from hashlib import sha256

import pytest

from brainloop.domain import limits
from tests.importing.logs import NOON, actions, agent, calls, chat, result, user, write
from tests.importing.test_formats import DIALECTS, completion


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ('{"messages": [', "Not valid JSON"),
        ("42", "'42', not an object"),
        pytest.param("[" * 500_000 + "]" * 500_000, "nest", id="nested"),
        ({"turns": [user()]}, "--map messages=PATH. Its keys: turns."),
        ({"messages": []}, "is empty"),
        (chat(user(), {"role": "critic"}), "Message 2 is not usable: its role is 'critic'"),
        (chat({"role": "user", "parts": [{"text": "Hi"}]}), "no `content`"),
        (chat(user(), agent([{"toolUse": {"name": "refund"}}])), "'toolUse' is not an OpenAI"),
        (chat(verdict=0.7), "verdict is '0.7'"),
        (chat(duration="long"), "duration is 'long'"),
        (chat(time="01/02/2026"), "--date-order"),
        (chat(time="2026-03-14 12:00 CST"), "more than one zone"),
        (chat(time="12:00"), "lacks the year"),
        (chat(time=NOON, end_time="2026-03-13"), "before it starts"),
        ({"custom_id": "a", "body": chat(user())}, "half of a batch call"),
        ({"custom_id": "a", "response": {"body": completion(agent())}}, "half of a batch call"),
    ],
    ids=lambda it: str(it)[:30],
)
def test_a_bad_record_is_named_with_its_cause_and_the_others_are_kept(read, bad, cause):
    got = read(chat(id="a"), "", bad, chat(id="b"))

    [(position, problem)] = got.problems
    assert (got.ids, position) == (["a", "b"], "line 3")
    assert cause in problem


def test_a_bad_record_of_an_array_is_named_by_its_number(read):
    got = read([chat(id="a"), None, chat(id="b")], name="log.json")

    assert (got.ids, got.problems[0][0]) == (["a", "b"], "record 2")


def test_a_bad_message_line_holds_back_its_own_run_only(read):
    got = read(user(run_id="a"), user(run_id="b"), {"role": "critic", "run_id": "a"})

    assert (got.ids, [position for position, _ in got.problems]) == (["b"], ["line 3"])


def test_an_unreadable_line_holds_back_the_runs_that_it_may_belong_to(read):
    a, b, c = ({"run_id": it} for it in "abc")
    got = read(user(**a), user(**b), '{"run_id": "b", "ro', agent(**b), user(**c), '{"run_id": "c"')

    assert got.ids == ["a", "c"]  # a line that is cut off at the end can still follow
    assert ("line 2", "The run that starts here may lack line 3: repair or delete that.") in (
        got.problems
    )


@pytest.mark.parametrize("count", [1, 300])
def test_a_truncated_gzip_keeps_the_lines_before_the_cut(read, tmp_path, count):
    noise = "".join(sha256(bytes(n)).hexdigest() for n in range(50))
    file = write(tmp_path / "log.jsonl.gz", *[chat(id=n) for n in range(count)], chat(user(noise)))
    file.write_bytes(file.read_bytes()[:-500])

    got = read(name=file.name)

    assert got.ids == [str(n) for n in range(count)]
    assert [position for position, _ in got.problems] == [f"after line {count}"]


@pytest.mark.parametrize("content", ["", "[]"])
def test_an_empty_file_is_named(read, content):
    assert read(content, name="log.json").problems == [("the file", "It holds no records.")]


def test_a_line_over_the_limit_is_skipped_whole(read, monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES", 2000)

    got = read(chat(user("x" * 5000)), chat(id="a"))

    assert (got.ids, [position for position, _ in got.problems]) == (["a"], ["line 1"])


def places(value):
    keys = list(value) if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_no_value_in_any_place_crashes_the_import(read):
    labels = {"id": "a", "time": NOON, "duration": 1, "reward": 1, "metadata": {}, "system": "Hi"}
    records = copy.deepcopy(
        [
            *(chat(user(timestamp=NOON), *it, agent(), **labels) for it in DIALECTS.values()),
            {"request": chat(user(), model="m"), "response": completion(calls(), id="r")},
            {"input": "Hi", "output": [agent(cost=1, id="m")], "previous_response_id": "r"},
            {"traj": [agent('Action: {"name": "a"}'), user("API output: 1")], "info": {"error": 1}},
            {"session_id": "s", "message": agent(model="m", usage={"input_tokens": 1})},
        ]
    )
    lines = []
    for record in records:
        for holder, key in places(record):
            kept = holder[key]
            for holder[key] in (None, True, -1, 1e300, 10**30, "", "\0", [], [[]], {}, {"a": [1]}):
                lines.append(json.dumps(record))
            holder[key] = kept

    got = read(*lines)

    assert got.runs
    assert got.problems


def test_nan_nul_and_half_an_emoji_reach_the_figures(store, load):
    odd = chat(user("a\0b \ud83d"), calls("re\0fund", amount=float("nan")), result(), agent())
    load(odd | {"id": "odd", "cost": float("nan"), "time": NOON}, chat(cost=2))

    [call] = [it for it in store.events("odd")[1:] if it["facts"]["spans"][0]["kind"] == "tool"]
    name, params = call["facts"]["spans"][0]["name"], call["content"]["details"][0]["params"]
    assert (name, params) == ("re fund", {"amount": None})
    assert store.intent("odd").goal == "a\0b \ufffd"
    assert [store.kpis()[name] for name in ("completed", "actions", "cost_usd")] == [2, 1, 2]


def test_a_value_of_several_mb_is_kept_or_cut_with_its_length_and_hash(read):
    kept, large = "x" * 3_000_000, "y" * 6_000_000
    run = read(chat(user(), calls(), result(kept), calls(), result(large), agent())).run

    first, second = (output for _, _, output, _ in actions(run))
    assert first == kept
    assert (second["cut"], second["bytes"]) == (True, 6_000_002)
    assert second["sha256"] == sha256(json.dumps(large).encode()).hexdigest()
