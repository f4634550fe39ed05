"""Each KPI, defined once. The API, the terminal, the pages and the docs all take them from here.

The SQL runs over `intents`. Its arrays hold only what the filter and the group select.
"""

from typing import Literal

from msgspec import Struct

from brainloop.domain.views import KpiDefinition, Unit


class Kpi(Struct, frozen=True):
    name: str
    label: str
    unit: Unit
    meaning: str
    sql: str | None  # None: worked out in `queries`, from a query of its own


def _count(name: str, label: str, meaning: str, where: str) -> Kpi:
    return Kpi(name, label, "count", meaning, f"countIf({where})")


def _total(name: str, label: str, meaning: str, each: str) -> Kpi:
    return Kpi(name, label, "count", meaning, f"sum({each})")


def _rate(name: str, label: str, meaning: str, part: str, whole: str) -> Kpi:
    return Kpi(name, label, "rate", meaning, f"({part}) / nullIf({whole}, 0)")


def _tally(name: str, label: str, meaning: str, values: str) -> Kpi:
    named = f"arrayFilter(v -> v != '', CAST({values} AS Array(String)))"
    counts = f"sumMap({named}, arrayMap(v -> toUInt64(1), {named}))"
    return Kpi(name, label, "counts", meaning, f"mapFromArrays({counts}.1, {counts}.2)")


def _percentiles(name: str, label: str, meaning: str, values: str, *levels: int) -> list[Kpi]:
    known = f"arrayMap(v -> assumeNotNull(v), arrayFilter(v -> v IS NOT NULL, {values}))"
    fractions = ", ".join(str(level / 100) for level in levels)
    all_levels = f"quantilesExactInclusiveArray({fractions})({known})"
    return [
        Kpi(
            f"{name}_p{level}_s",
            f"{label} p{level}",
            "seconds",
            meaning,
            f"if(sum(length({known})) = 0, NULL, {all_levels}[{n}])",
        )
        for n, level in enumerate(levels, start=1)
    ]


def _wilson(side: Literal["low", "high"], part: str, whole: str) -> Kpi:
    z, sign, n = 1.959963984540054, "-" if side == "low" else "+", f"nullIf({whole}, 0)"
    spread = f"{z} * sqrt({part} * (1 - {part} / {n}) + {z * z / 4})"
    bound = f"round(({part} + {z * z / 2} {sign} {spread}) / ({n} + {z * z}), 12)"
    meaning = f"The {side} end of the false-success rate's 95% Wilson interval."
    return Kpi(
        f"false_success_rate_{side}",
        f"False-success rate, {side}",
        "rate",
        meaning,
        f"abs({bound})",
    )


def _mean_part(name: str, label: str, meaning: str, part: str) -> Kpi:
    return Kpi(name, label, "seconds", meaning, f"avgIf({part}, latency_s IS NOT NULL)")


def _known(function: str, values: str) -> str:
    return f"{function}Array({values})"


def _recovered(name: str, label: str, meaning: str, where: str) -> Kpi:
    part = f"sum(arrayCount(r -> {where}, its_recoveries))"
    return _rate(name, label, meaning, part, "sum(arraySum(its_attempts.fault))")


_WRONG, _VERIFIED = "verdict = 'wrong'", "verdict != ''"
_FALSE = f"countIf(state = 'completed' AND {_WRONG})"
_CHECKED = f"countIf(state = 'completed' AND {_VERIFIED})"
_ENDED = "state IN ('completed', 'failed', 'cancelled', 'handed_off')"
_REJECTED = "arrayFilter(r -> r.ruling = 'rejected', its_rulings)"
_LATENCY = "From `requested_at`, or else the opening, to the end of an intent that has ended."

# fmt: off
SECTIONS: dict[str, list[Kpi]] = {
    "Outcomes": [
        _count("intents", "Intents", "Units of work, governed or observed.", "true"),
        _count("completed", "Completed", "Intents that the agent closed as done.",
               "state = 'completed'"),
        _count("failed", "Failed", "Intents given up, cut off or past their deadline.",
               "state = 'failed'"),
        _count("cancelled", "Cancelled", "Intents that a person cancelled.", "state = 'cancelled'"),
        _count("handed_off", "Handed off", "Intents that a person carried on.",
               "state = 'handed_off'"),
        _count("open", "Open", "Intents that have not ended.", f"NOT {_ENDED}"),
        _count("waiting_for_people", "Waiting for people",
               "Open intents that need an approval, a recovery or input.",
               "state IN ('waiting_human', 'needs_input')"),
    ],
    "Truth": [
        _count("verified", "Verified", "Intents with a verdict.", _VERIFIED),
        _count("verified_right", "Verified right", "Intents whose latest verdict is right.",
               "verdict = 'right'"),
        Kpi("false_successes", "False successes", "count",
            "Completed intents whose latest verdict is wrong.", _FALSE),
        _rate("false_success_rate", "False-success rate",
              "Of the completed intents with a verdict, the share that was wrong.",
              _FALSE, _CHECKED),
        _wilson("low", _FALSE, _CHECKED),
        _wilson("high", _FALSE, _CHECKED),
        _rate("verified_share", "Completed and verified",
              "The share of completed intents that has a verdict.",
              _CHECKED, "countIf(state = 'completed')"),
        _rate("wrong_rate", "Wrong rate",
              "Of all intents with a verdict, the share that was wrong. Giving up cannot lower it.",
              f"countIf({_WRONG})", f"countIf({_VERIFIED})"),
        _count("wrong_handoffs", "Wrong hand-offs",
               "Handed-off intents whose latest verdict is wrong.",
               f"state = 'handed_off' AND {_WRONG}"),
        _rate("review_pass_rate", "Review pass rate",
              "Of the intents that a person reviewed, the share they last found right.",
              "countIf(review = 'right')", "countIf(review != '')"),
        Kpi("pass_k", "Repeatability, pass^k", "rates",
            "For k = 1, 2, …: the chance that k verified runs of one `task` tag are all right, "
            "averaged over the tasks that have k.", None),
    ],
    "Time": [
        *_percentiles("latency", "Latency", _LATENCY, "[latency_s]", 50, 95, 99),
        *_percentiles("net_latency", "Net latency", "Latency less the waiting for people.",
                      "[latency_s - people_s]", 50, 95),
        *_percentiles("reply", "Reply latency",
                      "In a conversation, from a person's message to the agent's next answer.",
                      "replies_s", 50, 95),
        _mean_part("brain_mean_s", "Brain, mean", "Time spent waiting for a proposal.", "brain_s"),
        _mean_part("loop_mean_s", "Loop, mean",
                   "The rest of a governed intent's time: queueing, rulings and transport.",
                   "if(observed, NULL, latency_s - brain_s - harness_s - people_s)"),
        _mean_part("harness_mean_s", "Harness, mean", "Time spent in actions and their retries.",
                   "harness_s"),
        _mean_part("people_mean_s", "People, mean", "Time spent waiting for people.", "people_s"),
        _count("missed_deadlines", "Missed deadlines", "Intents ended by their deadline.",
               "missed_deadline"),
        Kpi("downtime_s", "Downtime", "seconds",
            "The union of declared outages and the time that critical intents stood stalled by a "
            "failed action.", None),
    ],
    "Actions": [
        _total("actions", "Actions", "Actions that were approved or observed.",
               "length(its_actions)"),
        _total("attempts", "Attempts", "Attempts that were reported or fell overdue.",
               "length(its_attempts)"),
        _total("action_failures", "Action failures",
               "Actions whose first attempt went wrong, whether or not they recovered.",
               "arraySum(its_attempts.first_failure)"),
        _rate("action_false_success_rate", "Action false-success rate",
              "Of the reported successes that met a check, a level or a verdict, the share that "
              "it contradicted.",
              "sum(arraySum(its_attempts.contradicted))", "sum(arraySum(its_attempts.checked))"),
        _recovered("recovery_rate", "Recovered with no person",
                   "Of the governed actions that failed, the share that a retry or an "
                   "alternative made good.", "r.tier != 'person'"),
        _recovered("recovery_by_retry_rate", "Recovered by retry",
                   "The share that a retry made good.", "r.tier = 'retry'"),
        _recovered("recovery_by_alternative_rate", "Recovered by alternative",
                   "The share that an alternative made good.", "r.tier = 'alternative'"),
        _recovered("recovery_within_30s_rate", "Recovered within 30 s",
                   "The share made good within 30 s and with no person.",
                   "r.tier != 'person' AND r.seconds <= 30"),
        *_percentiles("action", "Action duration", "Of one attempt, as reported.",
                      "its_attempts.seconds", 50, 95, 99),
        Kpi("action_cpu_s", "Action CPU", "seconds", "CPU time of the attempts that measured it.",
            _known("sum", "its_attempts.cpu_ms") + " / 1000"),
        Kpi("action_peak_memory_mb", "Action peak memory, MB", "amount",
            "The most that one attempt measured.", _known("max", "its_attempts.peak_memory_mb")),
        Kpi("action_network_bytes", "Action network bytes", "amount",
            "Of the attempts that measured them.", _known("sum", "its_attempts.network_bytes")),
        Kpi("drifting_inputs", "Inputs with drifting output", "count",
            "Inputs for which one action gave more than one `output_hash`.", None),
        _tally("statuses", "Statuses", "Attempts by reported status.", "its_attempts.status"),
        _tally("error_codes", "Error codes", "Attempts by error code.", "its_attempts.code"),
    ],
    "Control": [
        _total("rejections", "Rejections", "Proposals rejected, denied or left to expire.",
               f"length({_REJECTED})"),
        _total("refused_finishes", "Refused finishes", "Claims to be done that were rejected.",
               f"arrayCount(r -> r.kind = 'finish', {_REJECTED})"),
        _total("holds", "Holds", "Proposals held for a person.",
               "arrayCount(r -> r.ruling = 'held', its_rulings)"),
        _tally("rejections_by_rule", "Rejections by rule", "By the rule or quota that decided.",
               f"{_REJECTED}.rule"),
        _tally("rejections_by_code", "Rejections by code", "By the ruling's code.",
               f"{_REJECTED}.code"),
        _tally("shadow_findings", "Findings in shadow",
               "What rules in shadow would have denied or held, by rule.",
               "arrayFlatten(its_rulings.shadow)"),
        *_percentiles("approval_wait", "Approval wait", "From a hold to a person's answer.",
                      "its_rulings.waited_s", 50, 95),
        *_percentiles("tactical", "Tactical round trip",
                      "From a tactical request to its accepted answer.", "tactics_s", 50, 95),
    ],
    "Spend": [
        Kpi("input_tokens", "Input tokens", "amount", "The agent's own, where known.",
            _known("sum", "its_calls.input_tokens")),
        Kpi("output_tokens", "Output tokens", "amount", "The agent's own, where known.",
            _known("sum", "its_calls.output_tokens")),
        Kpi("cost_usd", "Cost", "usd", "Of the model calls that have a price.",
            f"round({_known('sum', 'its_calls.cost_usd')}, 9)"),
        _total("unpriced_calls", "Unpriced calls",
               "Model calls that spent tokens at an unknown price. They are not free.",
               "arrayCount(c -> c.cost_usd IS NULL AND "
               "coalesce(c.input_tokens, c.output_tokens) IS NOT NULL, its_calls)"),
    ],
}
# fmt: on

KPIS = [kpi for section in SECTIONS.values() for kpi in section]


def definitions() -> list[KpiDefinition]:
    return [
        KpiDefinition(kpi.name, kpi.label, kpi.unit, kpi.meaning, section)
        for section, kpis in SECTIONS.items()
        for kpi in kpis
    ]
