"""What an objective can be set on: what it counts, and the words for that."""

from typing import Literal

from msgspec import Struct

from brainloop.projections.kpis import BY_NAME, ENDED, better

Kind = Literal["rate", "latency", "downtime", "pass_k"]


class Measure(Struct, frozen=True, kw_only=True):
    """In words: "3 of 500 `things` were `quality`". In SQL: what an intent adds to each number."""

    kind: Kind
    label: str
    things: str
    quality: str
    definition: str
    part: str = ""
    whole: str = ""
    at_least: bool = True
    sampled: bool = False  # it rests on verdicts or checks, which only some of the work has


def _rate(name: str, things: str, quality: str, sampled: bool = False) -> Measure:
    kpi = BY_NAME[name]
    part, whole = kpi.ratio or ("", "")
    return Measure(
        kind="rate" if kpi.ratio else "pass_k",
        label=kpi.label,
        things=things,
        quality=quality,
        definition=kpi.meaning,
        part=part,
        whole=whole,
        at_least=better(kpi) == "higher",
        sampled=sampled,
    )


def _latency(label: str, things: str, done: str, definition: str, times: str) -> Measure:
    """Of `times`, a null is left out and `inf` is never within the limit."""
    return Measure(
        kind="latency",
        label=label,
        things=things,
        quality=f"{done} within {{within}}",
        definition=definition,
        part=f"arrayCount(s -> s <= {{within_s}}, {times})",
        whole=f"arrayCount(s -> s IS NOT NULL, {times})",
    )


def _if_overdue(seconds: str) -> str:
    return f"if({seconds} > {{within_s}}, inf, NULL)"


def _of_intent(ended_s: str, so_far_s: str) -> str:
    return f"[multiIf(state = 'failed', inf, {ENDED}, {ended_s}, {_if_overdue(so_far_s)})]"


_AGE = "({now_ns} - started_ns) / 1e9"
_WITH_PEOPLE = "state IN ('waiting_human', 'needs_input', 'paused')"
_NET_AGE = f"(if({_WITH_PEOPLE}, last_ns, {{now_ns}}) - started_ns) / 1e9 - coalesce(people_s, 0)"
_UNANSWERED = f"if(conversation != '' AND empty(replies_s), {_of_intent('NULL', _AGE)}, [])"
_WAITS = "arrayMap(r -> if(r.code = 'ERR_APPROVAL_EXPIRED', inf, r.waited_s), its_rulings)"
_HELD = "state = 'waiting_human' AND its_rulings[-1].ruling = 'held'"
_STILL_HELD = f"[if({_HELD}, {_if_overdue('({now_ns} - last_ns) / 1e9')}, NULL)]"
_NEVER = " A failed intent is never within the limit, and nor is one that is still open past it."
_FAILED_ACTIONS = "failed actions"

# fmt: off
MEASURES: dict[str, Measure] = {
    "latency": _latency(
        "Latency", "intents", "finished",
        "From the request to the end of the intent." + _NEVER, _of_intent("latency_s", _AGE)),
    "net_latency": _latency(
        "Net latency", "intents", "finished, apart from waiting for people,",
        "From the request to the end of the intent, less the time spent waiting for people."
        + _NEVER, _of_intent("round(latency_s - coalesce(people_s, 0), 9)", _NET_AGE)),
    "reply_latency": _latency(
        "Reply latency", "messages", "answered",
        "In a conversation, from a person's message to the agent's next answer. A turn that failed "
        "with no answer, or still has none past the limit, is never within it.",
        f"arrayConcat(replies_s, {_UNANSWERED})"),
    "action_latency": _latency(
        "Action duration", "attempts", "finished",
        "Of one attempt at an action, as reported. One that fails is never within the limit.",
        "arrayMap(a -> if(a.code != '', inf, a.seconds), its_attempts)"),
    "approval_wait": _latency(
        "Approval wait", "requests for approval", "answered",
        "From a hold to a person's answer. A request that expired, or still waits past the limit, "
        "is never within it.", f"arrayConcat({_WAITS}, {_STILL_HELD})"),
    "tactical_round_trip": _latency(
        "Tactical round trip", "tactical requests", "answered",
        "From a tactical request to its accepted answer. One that timed out is never within the "
        "limit.", "arrayMap(s -> coalesce(s, inf), tactics_s)"),
    "reflex_reaction": _latency(
        "Reflex reaction", "reflex firings", "acted on",
        "From a sample to the start of its action. A firing whose action failed, or was never "
        "reported, is never within the limit.",
        "[multiIf(NOT fired, NULL, status != 'SUCCESS', inf, round(reaction_ms / 1000, 9))]"),
    "downtime": Measure(
        kind="downtime", label="Downtime", things="", quality="", at_least=False,
        definition="Declared outages, gaps in the server's heartbeat, and the time that critical "
        "intents stood stalled by a failed action. Time that lies in several counts once. "
        "Time in which nothing watched the service is not taken to be good."),
    **{
        name: _rate(name, things, quality, sampled=True)
        for name, things, quality in (
            ("false_success_rate", "verified completions", "found wrong"),
            ("wrong_rate", "verified intents", "found wrong"),
            ("verified_success_rate", "verified intents", "completed and right"),
            ("review_pass_rate", "intents reviewed by a person", "found right"),
            ("action_false_success_rate", "checked action successes", "found untrue"),
            ("reflex_false_alarm_rate", "judged reflex firings", "false alarms"),
            ("pass_k", "repeated tasks", "right in each of {k} runs"),
        )
    },
    **{
        name: _rate(name, things, quality)
        for name, things, quality in (
            ("reported_success_rate", "ended intents", "closed as done"),
            ("verified_share", "completed intents", "verified"),
            ("action_failure_rate", "actions", "unsuccessful at the first attempt"),
            ("reflex_filtered_share", "samples", "filtered out as routine"),
            ("recovery_rate", _FAILED_ACTIONS, "made good with no person"),
            ("recovery_by_retry_rate", _FAILED_ACTIONS, "made good by a retry"),
            ("recovery_by_alternative_rate", _FAILED_ACTIONS, "made good by an alternative"),
            ("recovery_by_person_rate", _FAILED_ACTIONS, "made good by a person"),
            ("recovery_within_30s_rate", _FAILED_ACTIONS, "made good within 30 s with no person"),
        )
    },
}
# fmt: on
