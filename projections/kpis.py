"""Each KPI, defined once. The API, the terminal, the pages and the docs all take them from here.

The SQL runs over `intents`. Its arrays hold only what the filter and the group select.
"""

from brainloop.domain.errors import BrainLoopError
from brainloop.domain.figures import Better, KpiDefinition
from brainloop.domain.policy_lint import suggestion
from brainloop.projections.formulas import (
    Kpi,
    count,
    mean_part,
    percentiles,
    rate,
    tally,
    total,
    wilson,
)

ENDED = "state IN ('completed', 'failed', 'cancelled', 'handed_off')"
WAITING = "state IN ('waiting_human', 'needs_input')"
_COMPLETED, _WRONG, _VERIFIED = "state = 'completed'", "verdict = 'wrong'", "verdict != ''"
_FALSE, _TRUE = f"{_COMPLETED} AND {_WRONG}", f"{_COMPLETED} AND verdict = 'right'"
_CHECKED = f"{_COMPLETED} AND {_VERIFIED}"
_FAILURES = "arraySum(its_attempts.first_failure)"
_CONTRADICTED = "arraySum(its_attempts.contradicted)"
_REJECTED = "arrayFilter((v, r) -> r = 'rejected', its_rulings.{}, its_rulings.ruling)"
_FIRED = "fired + not_recorded"
_REST = "latency_s - brain_s - harness_s - people_s"
_LATENCY = "From `requested_at`, or else the opening, to the end of an intent that has ended."


def _recovered(name: str, label: str, meaning: str, where: str) -> Kpi:
    part = f"arrayCount(r -> {where}, its_recoveries)"
    return rate(name, label, meaning, part, "arraySum(its_attempts.fault)")


# fmt: off
SECTIONS: dict[str, list[Kpi]] = {
    "Outcomes": [
        count("intents", "Intents", "Units of work, governed or observed.", "true"),
        count("completed", "Completed", "Intents that the agent closed as done.", _COMPLETED),
        count("failed", "Failed", "Intents given up, abandoned, cut off or past their deadline.",
              "state = 'failed'"),
        count("cancelled", "Cancelled", "Intents that a person cancelled.", "state = 'cancelled'"),
        count("handed_off", "Handed off", "Intents that a person carried on.",
              "state = 'handed_off'"),
        count("open", "Open", "Intents that have not ended.", f"NOT {ENDED}"),
        count("waiting_for_people", "Waiting for people",
              "Open intents that need an approval, a recovery or input.",
              WAITING),
        rate("reported_success_rate", "Reported success",
             "Of the intents that have ended, the share that the agent closed as done.",
             _COMPLETED, ENDED),
        tally("failure_causes", "Causes of failure",
              "Failed, cancelled and handed-off intents, by the cause of their ending.", "[cause]"),
    ],
    "Truth": [
        count("verified", "Verified", "Intents with a verdict.", _VERIFIED),
        count("verified_right", "Verified right", "Intents whose latest verdict is right.",
              "verdict = 'right'"),
        count("completed_right", "Completed and right",
              "Completed intents whose latest verdict is right.", _TRUE),
        count("completed_unverified", "Completed, not verified",
              "Completed intents without a verdict.", f"{_COMPLETED} AND verdict = ''"),
        rate("verified_success_rate", "Verified success",
             "Of the intents that have ended and have a verdict, the share that was completed "
             "and right.", _TRUE, f"{ENDED} AND {_VERIFIED}"),
        count("false_successes", "False successes",
              "Completed intents whose latest verdict is wrong.", _FALSE),
        rate("false_success_rate", "False-success rate",
             "Of the completed intents with a verdict, the share that was wrong.",
             _FALSE, _CHECKED),
        wilson("low", _FALSE, _CHECKED),
        wilson("high", _FALSE, _CHECKED),
        rate("verified_share", "Share verified",
             "The share of completed intents that has a verdict.",
             _CHECKED, _COMPLETED),
        rate("wrong_rate", "Wrong rate",
             "Of all intents with a verdict, the share that was wrong. Giving up cannot lower it.",
             _WRONG, _VERIFIED),
        count("wrong_handoffs", "Wrong hand-offs",
              "Handed-off intents whose latest verdict is wrong.",
              f"state = 'handed_off' AND {_WRONG}"),
        rate("review_pass_rate", "Review pass rate",
             "Of the intents that a person reviewed, the share they last found right.",
             "review = 'right'", "review != ''"),
        Kpi("pass_k", "Repeatability, pass^k", "rates",
            "For k = 1, 2, …: the chance that k verified runs of one `task` tag are all right, "
            "averaged over the tasks that have k.",
            behind=f"{_VERIFIED} AND mapContains(tags, 'task')"),
    ],
    "Time": [
        *percentiles("latency", "Latency", _LATENCY, "[latency_s]", 50, 95, 99),
        *percentiles("net_latency", "Net latency", "Latency less the waiting for people.",
                     "[latency_s - people_s]", 50, 95),
        *percentiles("reply", "Reply latency",
                     "In a conversation, from a person's message to the agent's next answer.",
                     "replies_s", 50, 95),
        mean_part("brain_mean_s", "Brain, mean", "Time spent waiting for a proposal.", "brain_s"),
        mean_part("loop_mean_s", "Loop, mean",
                  "The rest of a governed intent's time: queueing, rulings and transport.",
                  f"if(observed, NULL, greatest(round({_REST}, 9), 0))"),
        mean_part("harness_mean_s", "Harness, mean", "Time spent in actions and their retries.",
                  "harness_s"),
        mean_part("people_mean_s", "People, mean", "Time spent waiting for people.", "people_s"),
        count("missed_deadlines", "Missed deadlines", "Intents ended by their deadline.",
              "missed_deadline"),
        Kpi("downtime_s", "Downtime", "seconds",
            "The union of declared outages, gaps in the server's heartbeat, and the time that "
            "critical intents stood stalled by a failed action. It is a lower bound unless "
            "`watched_share` is 100%.", behind="notEmpty(stalls)"),
        Kpi("watched_share", "Time watched", "rate",
            "The share of the period in which a gap in the heartbeat would have been seen."),
    ],
    "Actions": [
        total("actions", "Actions", "Actions that were approved or observed.",
              "length(its_actions)"),
        total("attempts", "Attempts", "Attempts that were reported or fell overdue.",
              "length(its_attempts.status)"),
        total("action_failures", "Action failures",
              "Actions whose first attempt went wrong, whether or not they recovered.",
              _FAILURES),
        rate("action_failure_rate", "Action failure rate",
             "Of the actions that were attempted, the share whose first attempt went wrong.",
             _FAILURES, "arraySum(its_attempts.first)"),
        total("action_false_successes", "Action false successes",
              "Reported successes that a check, a level or a verdict contradicted.", _CONTRADICTED),
        rate("action_false_success_rate", "Action false-success rate",
             "Of the reported successes that met a check, a level or a verdict, the share that "
             "it contradicted.",
             _CONTRADICTED, "arraySum(its_attempts.checked)"),
        _recovered("recovery_rate", "Recovered with no person",
                   "Of the governed actions that failed, the share that a retry or an "
                   "alternative made good.", "r.tier != 'person'"),
        _recovered("recovery_by_retry_rate", "Recovered by retry",
                   "The share that a retry made good.", "r.tier = 'retry'"),
        _recovered("recovery_by_alternative_rate", "Recovered by alternative",
                   "The share that an alternative made good.", "r.tier = 'alternative'"),
        _recovered("recovery_by_person_rate", "Recovered by a person",
                   "The share that a person made good.", "r.tier = 'person'"),
        _recovered("recovery_within_30s_rate", "Recovered within 30 s",
                   "The share made good within 30 s and with no person.",
                   "r.tier != 'person' AND r.seconds <= 30"),
        *percentiles("action", "Action duration", "Of one attempt, as reported.",
                     "its_attempts.seconds", 50, 95, 99),
        Kpi("action_cpu_s", "Action CPU", "seconds", "CPU time of the attempts that measured it.",
            "sumArray(its_attempts.cpu_ms) / 1000"),
        Kpi("action_peak_memory_mb", "Action peak memory, MB", "amount",
            "The most that one attempt measured.", "maxArray(its_attempts.peak_memory_mb)"),
        Kpi("action_network_bytes", "Action network bytes", "amount",
            "Of the attempts that measured them.", "sumArray(its_attempts.network_bytes)"),
        Kpi("drifting_inputs", "Inputs with drifting output", "amount",
            "Of the inputs that have hashes, those for which one action gave more than one "
            "`output_hash`.",
            behind="arrayExists(a -> (a.action, a.input) IN $drifting, its_attempts)"),
        tally("statuses", "Statuses", "Attempts by reported status.", "its_attempts.status"),
        tally("error_codes", "Error codes", "Attempts by error code.", "its_attempts.code"),
    ],
    "Control": [
        total("rejections", "Rejections", "Proposals rejected, denied or left to expire.",
              "countEqual(its_rulings.ruling, 'rejected')"),
        total("refused_finishes", "Refused finishes", "Claims to be done that were rejected.",
              f"countEqual({_REJECTED.format('kind')}, 'finish')"),
        total("holds", "Holds", "Proposals held for a person.",
              "countEqual(its_rulings.ruling, 'held')"),
        tally("rejections_by_rule", "Rejections by rule", "By the rule or quota that decided.",
              _REJECTED.format("rule")),
        tally("rejections_by_code", "Rejections by code", "By the ruling's code.",
              _REJECTED.format("code")),
        tally("holds_by_rule", "Holds by rule", "By the rule that asked for a person.",
              "arrayFilter((v, r) -> r = 'held', its_rulings.rule, its_rulings.ruling)"),
        tally("shadow_findings", "Findings in shadow",
              "What rules in shadow would have denied or held, by rule.",
              "arrayFlatten(its_rulings.shadow)"),
        *percentiles("approval_wait", "Approval wait", "From a hold to a person's answer.",
                     "its_rulings.waited_s", 50, 95),
        *percentiles("tactical", "Tactical round trip",
                     "From a tactical request to its accepted answer.", "tactics_s", 50, 95),
    ],
    "Reflexes": [  # over firings, not intents
        total("reflex_firings", "Reflex firings", "Times that a reflex acted on a sample.", _FIRED),
        rate("reflex_filtered_share", "Samples filtered",
             "Of the samples that reflexes saw, the share that they let pass as routine.",
             f"seen - not_read - ({_FIRED})", "seen"),
        count("reflex_false_alarms", "False alarms", "Firings whose latest verdict is wrong.",
              _WRONG),
        rate("reflex_false_alarm_rate", "False-alarm rate",
             "Of the firings with a verdict, the share that was wrong.", _WRONG, _VERIFIED),
        *percentiles("reflex_reaction", "Reflex reaction",
                     "From a sample to the start of its action.", "[reaction_ms / 1000]", 50, 99),
    ],
    "Spend": [
        Kpi("input_tokens", "Input tokens", "amount", "The agent's own, where known.",
            "sumArray(its_calls.input_tokens)"),
        Kpi("output_tokens", "Output tokens", "amount", "The agent's own, where known.",
            "sumArray(its_calls.output_tokens)"),
        Kpi("cost_usd", "Cost", "usd", "Of the model calls that have a price.",
            "round(sumArray(its_calls.cost_usd), 9)"),
        total("unpriced_calls", "Unpriced calls",
              "Model calls that spent tokens at an unknown price. They are not free.",
              "arrayCount(c -> c.cost_usd IS NULL AND "
              "coalesce(c.input_tokens, c.output_tokens) IS NOT NULL, its_calls)"),
    ],
}
# fmt: on

KPIS = [kpi for section in SECTIONS.values() for kpi in section]
BY_NAME = {kpi.name: kpi for kpi in KPIS}

_HIGHER = (
    *("completed_right", "verified_right", "verified_share", "reported_success_rate"),
    *("verified_success_rate", "review_pass_rate", "pass_k", "recovery_rate"),
    *("recovery_by_retry_rate", "recovery_by_alternative_rate", "recovery_within_30s_rate"),
    "reflex_filtered_share",
)
_LOWER = (
    *("failed", "waiting_for_people", "false_successes", "false_success_rate", "wrong_rate"),
    *("wrong_handoffs", "missed_deadlines", "action_failures", "action_failure_rate"),
    *("action_false_successes", "action_false_success_rate", "recovery_by_person_rate"),
    *("drifting_inputs", "refused_finishes", "cost_usd", "unpriced_calls"),
    *("reflex_false_alarms", "reflex_false_alarm_rate"),
)


def better(kpi: Kpi) -> Better | None:
    if kpi.name in _LOWER or kpi.unit == "seconds":
        return "lower"
    return "higher" if kpi.name in _HIGHER else None


def listable(kpi: Kpi) -> bool:
    return bool(kpi.behind) and kpi not in SECTIONS["Reflexes"]


def named(name: str) -> Kpi:
    if name not in BY_NAME:
        hint = suggestion(name, BY_NAME) or " `brainloop kpi --explain` lists them."
        raise BrainLoopError("ERR_INVALID", f"There is no KPI named {name!r}.{hint}")
    return BY_NAME[name]


def definitions() -> list[KpiDefinition]:
    return [
        KpiDefinition(it.name, it.label, it.unit, it.meaning, section, better(it), listable(it))
        for section, kpis in SECTIONS.items()
        for it in kpis
    ]
