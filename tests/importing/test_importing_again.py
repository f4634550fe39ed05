import pytest

from tests.importing.logs import NOON, agent, calls, chat, result, user


def counts(report):
    return report.imported, report.duplicates, report.rejected


def test_a_longer_file_adds_only_its_new_runs(load):
    load(chat(user("a"), agent()))

    assert counts(load(chat(user("a"), agent()), chat(user("b"), agent()))) == (1, 1, 0)


def test_a_run_that_has_grown_gains_its_messages_its_ending_and_its_verdict(store, load):
    so_far = (user(), calls(), result())
    load(chat(*so_far, id="a"))
    assert store.intent("a").state == "failed"

    assert counts(load(chat(*so_far, agent(), id="a", verdict="right"))) == (1, 0, 0)

    kinds = [it["facts"].get("kind") or it["facts"].get("verdict") for it in store.events("a")]
    assert (kinds.count("tool"), kinds[-1], store.intent("a").state) == (1, "right", "completed")


@pytest.mark.parametrize(
    "lines",
    [
        [it | {"session_id": "s"} for it in (user(), agent(), user("More"), agent())],
        [it | {"timestamp": NOON} for it in (user(), agent(), user("More"))],
        [
            chat(*[user(), agent()] * turn, user(), response="Done.", session_id="s", cost=1)
            for turn in range(3)
        ],
    ],
)
def test_a_log_that_has_grown_extends_its_run(store, load, lines):
    load(*lines[:2])

    assert counts(load(*lines)) == (1, 0, 0)
    assert counts(load(*lines)) == (0, 1, 0)
    assert store.replay().replayed == 1


def test_another_run_under_a_known_id_is_refused_until_it_has_a_prefix(load):
    load(chat(id="1"))
    other = chat(user(), agent("No."), id="1")

    assert "--id-prefix" in load(other).problems[0].problem
    assert counts(load(other, id_prefix="may-")) == (1, 0, 0)


def test_a_call_that_was_recorded_without_its_result_is_not_rewritten(store, load):
    load(chat(user(), calls(), id="a"))

    report = load(chat(user(), calls(), result(), agent(), id="a"))

    assert "What is recorded cannot change" in report.problems[0].problem
    assert store.intent("a").state == "failed"
