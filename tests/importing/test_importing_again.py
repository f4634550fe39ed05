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

    intent = store.intent("a")
    assert (intent.steps, intent.verdict, intent.state) == (1, "right", "completed")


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


def test_a_run_that_was_imported_in_mid_call_gains_the_result_and_its_new_total(store, load):
    early = chat(user(), calls(), id="a", usage={"input_tokens": 10}, cost=0.25)
    later = chat(user(), calls(), result(), agent(), id="a", usage={"input_tokens": 30}, cost=1)
    load(early)

    assert counts(load(later)) == (1, 0, 0)
    assert counts(load(early)) == counts(load(later)) == (0, 1, 0)

    intent, kpis = store.intent("a"), store.kpis()
    assert (intent.state, intent.results, intent.cost_usd) == ("completed", {"refund": ["ok"]}, 1)
    assert (kpis["actions"], kpis["input_tokens"], kpis["cost_usd"]) == (1, 30, 1)
    assert store.replay().diverged == 0


def test_a_verdict_can_change_back(store, load):
    for verdict in ("right", "wrong", "right"):
        assert counts(load(chat(id="a", verdict=verdict))) == (1, 0, 0)
        assert store.intent("a").verdict == verdict


def test_importing_again_does_not_undo_what_a_person_found(store, load):
    load(chat(id="a", verdict="right"))
    store.verdict("a", "wrong")

    assert counts(load(chat(id="a", verdict="right"))) == (0, 1, 0)
    assert store.intent("a").verdict == "wrong"


def test_a_subject_that_is_named_on_a_second_import_can_be_erased(store, load):
    run = chat(user("I live at 9 Elm Row"), agent(), id="r1", task_id=4)
    load(run)

    assert [load(run | {"subject": "cust-7"}).duplicates for _ in range(2)] == [0, 1]
    assert store.replay().diverged == 0
    assert store.erase("cust-7").intents == 1
    assert "Elm Row" not in str(store.events("r1"))
    assert [(it.state, it.tags) for it in store.intents()] == [("completed", {"task": "4"})]


def test_messages_are_the_same_run_however_their_times_are_spelt(load):
    def log(time):
        return user(session_id="s1", timestamp=time), agent(session_id="s1", timestamp=time)

    load(*log("2026-03-14T12:00:00Z"))

    assert load(*log("2026-03-14 17:30:00+05:30")).duplicates == 1
