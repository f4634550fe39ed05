"""Reading an SLA, and judging counts against it."""

from fractions import Fraction

import pytest

from brainloop import BrainLoopError
from brainloop.domain.limits import SLA_BYTES
from brainloop.domain.sla import Counts, outcome_of
from brainloop.projections.kpis import KPIS
from brainloop.projections.sla import words
from brainloop.projections.sla.file import parse_sla
from brainloop.projections.sla.measures import MEASURES
from tests.support import ROOT

EXAMPLE = (ROOT / "examples" / "inspection.sla.yaml").read_text()


def changed(old, new):
    assert old in EXAMPLE
    return parse_sla(EXAMPLE.replace(old, new), "line.yaml")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        (" ", "\N{NO-BREAK SPACE}"),
        ("99.5%", "0.995"),
        ("99.5%", "99.5"),
        ("99.5%", '"99,5 %"'),
        ("99.5%", "99.50\uff05"),
        ("within_s: 8", 'within_s: "8.0"'),
        ("kpi: latency", "kpi: Latency"),
        ("Asia/Shanghai", "asia/shanghai"),
        ("[mon, tue, wed, thu, fri]", "Monday-Friday"),
        ('"08:00", to: "16:00"', "8:00, to: 4:00 PM"),
        ('"2026-11-18 12:00"', "2026-11-18 12:00:00"),
        ('"2026-11-18 12:00"', "2026-11-18T04:00:00Z"),
        ('"2026-11-18 12:00"', "2026-11-18T05:00:00+01:00"),
        ('"2026-11-18 12:00"', "2026/11/18 12:00"),
        ('"2026-11-18 12:00"', "18 Nov 2026 12:00"),
        ('"2026-11-18 12:00"', "18.11.2026 12:00"),
    ],
)
def test_other_spellings_give_the_same_terms(old, new):
    assert changed(old, new) == parse_sla(EXAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("timezone:", "timzone:", ":4: unknown key 'timzone'. Did you mean 'timezone'?"),
        ("Shanghai", "Shanghia", ":4: 'Asia/Shanghia' is not a time zone. Did you mean"),
        ("thu,", "t,", ":7: 't' is not a day"),
        ('"16:00"', '"25:00"', ":7: '25:00' is not a time of day"),
        ('"16:00"', '"08:00"', ":7: these service hours are empty"),
        ("2026-11-18 12:00", "11/12/2026", ":9: Cannot read the time '11/12/2026': day and month"),
        ("2026-11-18 13:00", "19 Nov 2026", ":9: `to: 19 Nov 2026` could be that day's start or"),
        ("2026-11-18 13:00", "2026-11-18 11:00", ":9: maintenance must end after it starts"),
        (
            "kpi: latency",
            "kpi: latency_p95_s",
            ":12: no objective is set on 'latency_p95_s'. For a",
        ),
        ("within_s: 8, ", "", ":12: latency needs `within_s`"),
        ("within_s: 8", "within_s: .nan", ":12: latency needs `within_s`"),
        ("at_most_minutes: 3", "at_most: 3", ":13: downtime does not take `at_most`"),
        ("99.5%", "199.5%", ":14: `at_least` cannot be over 100%"),
        ("at_most: 0.3%", "at_most: 0.3", ":15: `at_most: 0.3` is unclear. Write 0.3% or 30%."),
        ("at_most: 1%", "at_least: 1%", ":16: false_success_rate does not take `at_least`"),
        ("agent:", "name:", ":3: duplicate key 'name'"),
    ],
)
def test_a_mistake_is_named_by_its_line(old, new, message):
    with pytest.raises(BrainLoopError) as refused:
        changed(old, new)
    assert refused.value.message.startswith("line.yaml" + message)


def test_maintenance_in_an_hour_that_comes_twice_needs_an_offset():
    berlin = EXAMPLE.replace("Asia/Shanghai", "Europe/Berlin")
    with pytest.raises(BrainLoopError, match="the clocks change"):
        parse_sla(berlin.replace("2026-11-18 12:00", "2026-10-25 02:30"))
    assert parse_sla(berlin.replace("2026-11-18 12:00", "2026-10-25 02:30+01:00")).maintenance


def test_a_tag_is_matched_as_it_is_written():
    tags = changed("agent: inspection", "tags: {line: 007, simulated: true}").tags
    assert tags == {"line": "007", "simulated": "true"}
    with pytest.raises(BrainLoopError, match=r"line\.yaml:3: tags"):
        changed("agent: inspection", "tags: {line: [1, 2]}")


def test_a_file_has_a_limit():
    full = EXAMPLE.ljust(SLA_BYTES, "#")
    assert parse_sla(full) == parse_sla(EXAMPLE)
    with pytest.raises(BrainLoopError, match="is over"):
        parse_sla(full + "#")


def test_an_objective_can_be_set_on_every_rate():
    assert {it.name for it in KPIS if it.ratio} <= MEASURES.keys()


@pytest.mark.parametrize(
    ("index", "good", "total", "outcome", "shown"),
    [
        (0, 99, 100, "Met", "99%"),
        (0, 98_999, 100_000, "Missed", "98.999%"),
        (0, 1, 1, "Met", "100%"),
        (0, 0, 0, "No data", "–"),
        (1, 820, 1000, "Met", "3 min"),
        (1, Fraction("819.9"), 1000, "Missed", "3.002 min"),
        (2, 199, 200, "Met", "99.5%"),
        (2, 199, 199, "Not enough evidence", "100%"),
        (3, 10, 10, "Not enough evidence", "0%"),
        (3, 9, 10, "Missed", "10%"),
        (3, 997, 1000, "Met", "0.3%"),
        (3, 999_999, 10**6, "Met", "0.0001%"),
        (4, 299, 299, "Not enough evidence", "0%"),
        (4, 297, 300, "Met", "1%"),
        (4, 296, 300, "Missed", "1.33%"),
    ],
)
def test_exact_counts_decide_and_rounding_never_hides_a_miss(index, good, total, outcome, shown):
    objective, counts = (
        parse_sla(EXAMPLE).objectives[index],
        Counts(Fraction(good), Fraction(total)),
    )
    assert outcome_of(objective, counts, MEASURES[objective.kpi].sampled) == outcome
    assert words.shown(objective, counts) == shown
