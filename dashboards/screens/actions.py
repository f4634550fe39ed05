"""Do the tools do what they report?"""

from itertools import pairwise

import streamlit as st

from brainloop.dashboards import address, look
from brainloop.dashboards.figures import Figures, no_intents, show_bars, top
from brainloop.dashboards.look import explained, tag
from brainloop.dashboards.visit import Visit
from brainloop.sdk.wording import UNKNOWN, figure

_HEADLINE = (
    "actions",
    "action_failure_rate",
    "action_false_success_rate",
    "recovery_rate",
    "action_p95_s",
)
_NOTES = ("attempts", "action_failures", "action_false_successes", "action_p50_s")
_TIERS = {
    "recovery_by_retry_rate": "good",
    "recovery_by_alternative_rate": "accent",
    "recovery_by_person_rate": "wait",
}
_COLUMNS = {
    "actions": "Calls",
    "action_failures": "Failed",
    "action_failure_rate": "Failure rate",
    "action_false_success_rate": "False success",
    "recovery_rate": "Recovered",
    "action_p50_s": "Median",
    "action_p95_s": "p95",
    "action_cpu_s": "Total CPU",
    "action_peak_memory_mb": "Peak MB",
    "action_network_bytes": "Network bytes",
    "drifting_inputs": "Output drift",
}


def draw(visit: Visit) -> None:
    names = [*_NOTES, *_TIERS, "recovery_within_30s_rate", "error_codes", "intents"]
    kpis = Figures(visit, names, compared=_HEADLINE)
    if kpis.now["intents"]:
        _headline(kpis)
        with look.card("By action"):
            _by_action(visit, kpis)
        errors, tiers = st.columns(2)
        with errors, look.card("Errors", "Attempts, by their code"):
            show_bars(top(kpis.tally("error_codes", "bad", "code")), "No attempt failed.")
        with tiers, look.card("Fallback tiers", "What made a failed action good"):
            kpis.bars(_TIERS, "No governed action needed its fallback.")
    else:
        no_intents(visit)
    with look.card("Canary against stable"):
        _versions(visit)
    with look.card("Reflexes"):
        _reflexes(visit)


def _headline(kpis: Figures) -> None:
    in_time = f"{kpis['recovery_within_30s_rate']} within 30 s"
    unchecked = kpis.now["action_false_success_rate"] is None
    notes = (
        f"{kpis['attempts']} attempts",
        f"{kpis['action_failures']} failed at first",
        "None was checked" if unchecked else f"{kpis['action_false_successes']} contradicted",
        "No governed action failed" if kpis.now["recovery_rate"] is None else in_time,
        "Not timed" if kpis.now["action_p50_s"] is None else f"median {kpis['action_p50_s']}",
    )
    kpis.tiles(dict(zip(_HEADLINE, notes, strict=True)))


def _by_action(visit: Visit, kpis: Figures) -> None:
    groups = visit.client.kpis(**visit.filters, by="action", only=list(_COLUMNS))
    used = sorted((it for it in groups if it["group"]), key=lambda it: -it["actions"])
    if not used:
        return look.empty("These intents took no action")
    kpis.groups("action", used, _COLUMNS)
    return None


def _versions(visit: Visit) -> None:
    ran = visit.client.action_versions(**visit.filters)
    compared = {one.action for one, other in pairwise(ran) if one.action == other.action}
    if not (versions := [it for it in ran if it.action in compared or it.canary]):
        return look.empty("No canary ran", "Two versions of one action are compared here.")
    same = "Of the inputs that another version also answered, those with the same output."
    heads = ("Action", "Version", "Attempts", "Failed", "Errors", "Median", "p95")
    rows = (
        (
            tag("a", it.action, href=address.link("intents", action=it.action)),
            look.joined((it.version, look.pill("canary", "wait") if it.canary else None), " "),
            f"{it.attempts:,}",
            f"{it.failures:,}",
            figure(it.error_codes, "counts"),
            figure(it.p50_s, "seconds"),
            figure(it.p95_s, "seconds"),
            _of(it.matched, it.compared) or _of(it.same_outputs, it.shared_inputs) or UNKNOWN,
        )
        for it in versions
    )
    return look.show(look.table((*heads, explained("Same output", same)), rows, "llrrrrrr"))


def _of(part: int, whole: int) -> str | None:
    return f"{part:,} of {whole:,}" if whole else None


def _reflexes(visit: Visit) -> None:
    if not (reflexes := visit.client.reflexes(**visit.filters, by="policy")):
        return look.empty("No reflex reported", "A reflex acts on a sensor stream with no Brain.")
    heads = (
        "Reflex",
        "Agent",
        "Policy",
        "Samples",
        explained("Filtered", "The share of samples that were routine, and went no further."),
        "Firings",
        explained("False alarms", "Of the firings with a verdict, the share that was wrong."),
        explained("Median reaction", "From the sample to the action."),
        "p99",
    )
    rows = (
        (
            it.name,
            it.agent,
            it.group,
            f"{it.samples:,}",
            figure(it.filtered_share, "rate"),
            f"{it.firings:,}",
            f"{figure(it.false_alarm_rate, 'rate')} of {it.judged:,}" if it.judged else UNKNOWN,
            *(
                figure(ms and ms / 1000, "seconds")
                for ms in (it.reaction_p50_ms, it.reaction_p99_ms)
            ),
        )
        for it in reflexes
    )
    return look.show(look.table(heads, rows, "lllrrrrrr"))
