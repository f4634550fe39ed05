"""Objectives and their results, as a manager would say them."""

from datetime import date, timedelta
from fractions import Fraction
from itertools import groupby
from math import floor

from brainloop.domain.lifecycle import WAITING_FOR_PEOPLE
from brainloop.domain.sla import (
    WEEKDAYS,
    Counts,
    Hours,
    Objective,
    Outcome,
    budget,
    duration,
    evidence_needed,
    value_of,
)
from brainloop.domain.values import Object
from brainloop.projections.sla.measures import MEASURES

_ENDINGS = {
    "deadline": "It missed its deadline",
    "abandoned": "The agent fell silent",
    "give_up": "The agent gave up",
    "take_over": "A person took it over",
    "hand_off": "It was handed to a person",
    "erasure": "It was cancelled when its data was erased",
    "run_failed": "The run failed",
}
_PARTS = {"brain_s": "in the model", "harness_s": "in actions", "people_s": "waiting for people"}


def label(objective: Objective) -> str:
    name = f"Repeatability, pass^{objective.k}" if objective.k else MEASURES[objective.kpi].label
    return f"{name} ({objective.action})" if objective.action else name


def promise(objective: Objective) -> str:
    if objective.kpi == "downtime":
        return f"The service is down for at most {duration(objective.limit)} a month"
    side, absolute = ("least", "All") if objective.at_least else ("most", "No")
    share = (
        f"At {side} {_exact(objective.limit * 100)}% of" if objective.allowed_share else absolute
    )
    return f"{share} {MEASURES[objective.kpi].things} are {_quality(objective)}"


def shown(objective: Objective, counts: Counts) -> str:
    """With as many digits as it takes to tell the figure from the limit, from none and from all."""
    if (value := value_of(objective, counts)) is None:
        return "–"
    downtime = objective.kpi == "downtime"
    if downtime:
        scale, unit = (1, " s") if 0 < value < 1 else (60, " min")
        number, marks = counts.bad / scale, [Fraction(), objective.limit / scale]
    else:
        number, unit, marks = value * 100, "%", [Fraction(), objective.limit * 100, Fraction(100)]

    def tells(rounded: Fraction) -> bool:
        return all((rounded < it, rounded > it) == (number < it, number > it) for it in marks)

    digits = next((n for n in range(1 if downtime else 2, 12) if tells(round(number, n))), 12)
    text = _exact(round(number, digits)) + unit
    return f"≥ {text}" if counts.bad and counts.unwatched else text


def sentence(objective: Objective, counts: Counts, outcome: Outcome) -> str:
    measure, allowed = MEASURES[objective.kpi], budget(objective, counts)
    if objective.kpi == "downtime":
        return _of_downtime(counts, allowed, outcome)
    if outcome == "No data":
        return f"There were no {measure.things}."
    part = counts.good if objective.at_least else counts.bad
    found = (
        f"{_exact(round(part, 1))} of {_exact(counts.total)} {measure.things} "
        f"{'was' if part == 1 else 'were'} {_quality(objective)}"
    )
    if outcome == "Not enough evidence":
        return f"{found}. It takes {evidence_needed(objective, measure.sampled):,} to judge."
    margin = _exact(round(abs((allowed if objective.k else floor(allowed)) - counts.bad), 1))
    if outcome == "Missed":
        return f"{found}: {margin} too {'few' if objective.at_least else 'many'}."
    if margin == "0":
        return f"{found}, which is as far as the objective allows." if counts.bad else f"{found}."
    return f"{found}, with {margin} to spare."


def _of_downtime(counts: Counts, allowed: Fraction, outcome: Outcome) -> str:
    if outcome == "No data":
        return "No server watched any work, so nothing shows that the service was up."
    down = f"The service was down for {duration(counts.bad)}"
    if outcome == "Missed":
        found = f"{down}, {duration(counts.bad - allowed)} more than allowed."
    elif not counts.bad:
        found = "The service had no recorded downtime."
    elif counts.unwatched:
        found = f"{down}."
    else:
        found = f"{down}, with {duration(allowed - counts.bad)} to spare."
    if counts.unwatched:
        found += f" For {duration(counts.unwatched)} nothing watched it."
    return found


def change(objective: Objective, now: Counts, before: Counts, month: date) -> str:
    new, old, name = value_of(objective, now), value_of(objective, before), f"{month:%B}"
    if old is None:
        return f"Nothing to compare in {name}"
    if new is None or now.unwatched or before.unwatched:
        return f"{name}: {shown(objective, before)}"
    if new == old:
        return f"The same as in {name}"
    word = "Better" if (new > old) == objective.at_least else "Worse"
    return f"{word} than in {name} ({shown(objective, before)})"


def summary(outcomes: list[Outcome], final: bool) -> str:
    met, missed, n = outcomes.count("Met"), outcomes.count("Missed"), len(outcomes)

    def some(count: int, done: str) -> str:
        verb = ("was", "were") if final else ("is", "are")
        every = {1: "the objective", 2: "both objectives"}.get(n, f"all {n} objectives")
        which = every if count == n else f"{count} of {n} objectives"
        return f"{which} {verb[count != 1]} {done}"

    unknown = n - met - missed
    if unknown == n:
        text = "there is too little data to judge any objective"
    else:
        text = some(missed, "missed") if missed else some(met, "met")
        text += f", and {unknown} cannot be judged" if unknown else ""
    return f"{text.capitalize()}." if final else f"So far {text}."


def service_hours(shifts: tuple[Hours, ...]) -> str:
    def days(numbers: tuple[int, ...]) -> str:
        runs = groupby(enumerate(numbers), key=lambda it: it[1] - it[0])
        names = [[WEEKDAYS[day].title() for _, day in run] for _, run in runs]
        return ", ".join(f"{it[0]} to {it[-1]}" if len(it) > 1 else it[0] for it in names)

    def clock(after: timedelta) -> str:
        hour, minute = divmod(int(after.total_seconds()) // 60, 60)
        return f"{hour % 24:02}:{minute:02} the next day" if hour > 24 else f"{hour:02}:{minute:02}"

    spans = (f"{days(it.days)}, {clock(it.opens)} to {clock(it.closes)}" for it in shifts)
    return "; ".join(spans) or "At all times"


def cause(row: Object, slow: bool) -> str:
    """From facts alone, so that it reads the same after content is erased."""
    said = []
    if row["cause"]:
        said.append(_ENDINGS.get(row["cause"], f"It ended with {row['cause']}"))
    elif row["state"] != "completed":
        said.append(
            "It still waited for a person"
            if row["state"] in WAITING_FOR_PEOPLE
            else "It had not ended"
        )
    if "wrong" in (row["verdict"], row["review"]):
        judge = row["verdict_source"] if row["verdict"] == "wrong" else "person"
        done = "It was reported as done, but a" if row["state"] == "completed" else "A"
        said.append(f"{done} {judge} found it wrong")
    for action, code in row["faults"][:3]:
        fault = f"failed ({code})" if code else "reported a success that was untrue"
        said.append(f"The action {action} {fault}")
    part = max(_PARTS, key=lambda it: row[it] or 0)
    if slow and row["latency_s"]:
        most = f", of which {duration(row[part])} was spent {_PARTS[part]}" if row[part] else ""
        said.append(f"It took {duration(row['latency_s'])}{most}")
    return " ".join(f"{it}." for it in said)


def _quality(objective: Objective) -> str:
    within = f"{_exact(objective.within_s or 0)} s"
    return MEASURES[objective.kpi].quality.format(within=within, k=objective.k)


def _exact(number: Fraction | float) -> str:
    return (
        f"{float(number):,.12g}" if number >= 1 else f"{float(number):.12f}".rstrip("0").rstrip(".")
    )
