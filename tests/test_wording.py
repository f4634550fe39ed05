import pytest

from brainloop.sdk import wording
from brainloop.sdk.timeline import entries_of


@pytest.mark.parametrize(
    ("rate", "shown"),
    [(None, "–"), (0, "0.0%"), (1e-6, "<0.01%"), (0.003, "0.30%"), (0.999999, ">99.99%")],
)
def test_a_rate_is_never_rounded_to_none_or_all(rate, shown):
    assert wording.figure(rate, "rate") == shown


@pytest.mark.parametrize(
    ("now", "before", "better", "told"),
    [
        (0.2, 0.1, "lower", ("▲ from 10.0%", "bad")),
        (0.2, 0.1, "higher", ("▲ from 10.0%", "good")),
        (0.1, 0.2, None, ("▼ from 20.0%", "plain")),
        (0.20001, 0.2, "lower", ("unchanged", "plain")),
        (0.2, None, "lower", ("nothing to compare", "plain")),
    ],
)
def test_a_change_is_good_or_bad_by_which_way_is_better(now, before, better, told):
    assert wording.change(now, before, "rate", better) == told


def test_a_trace_is_told_in_the_order_of_time_and_each_call_once():
    def span(id, kind, start_ns, end_ns, **facts):
        return {"id": id, "kind": kind, "start_ns": start_ns, "end_ns": end_ns, **facts}

    batches = [
        [span("run", "run", 100, 190), span("pay", "tool", 150, 150, name="pay", unanswered=True)],
        [span("pay", "tool", 150, 160, name="pay"), span("think", "model", 110, 140, parent="o")],
        [span("o", "model", 105, 145, text="Pay.")],
    ]
    events = [{"type": "intent.opened", "version": 1, "actor": "a", "facts": {"observed": True}}]
    events += [
        {"type": "spans.observed", "version": version, "facts": {"spans": spans}}
        for version, spans in enumerate(batches, start=2)
    ]
    events.append({"type": "trace.revised", "facts": {"repeats": {"o": True}}})
    assert entries_of(events)[1].line.detail == "Pay."
    told = [(it.line.lane, it.version, it.start_ns, it.end_ns) for it in entries_of(events)]
    assert told[1:] == [("Brain", 3, 10, 40), ("Harness", 3, 50, 60), ("Loop", 2, 90, 90)]


def test_what_is_erased_is_said_to_be_so_and_spend_is_no_message():
    spans = [
        {"id": "m", "kind": "model", "place": 1},
        {"id": "t", "kind": "tool", "name": "pay", "place": 2},
    ]
    usage = [{"id": "u", "kind": "other", "input_tokens": 1200, "cost_usd": 2, "place": 3}]
    events = [
        {"type": "intent.opened", "version": 1, "actor": "a", "facts": {"observed": True}},
        {"type": "spans.observed", "version": 2, "facts": {"spans": spans}, "withheld": "erased"},
        {"type": "spans.observed", "version": 3, "facts": {"spans": usage}},
    ]
    assert [(it.line.title, it.line.detail) for it in entries_of(events)[1:]] == [
        ("answers", "(erased)"),
        ("pay", "(erased)"),
        ("spend of the whole run", "1,200 input tokens · $2.00"),
    ]
