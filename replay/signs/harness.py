"""It did wrong: the report shows that the Harness did not do what the contract said."""

import re
from collections.abc import Iterator

from brainloop.domain.commands import StatusReport
from brainloop.domain.constraints import within
from brainloop.domain.contracts import LEVELS
from brainloop.domain.incidents import Attempt, Step
from brainloop.replay.fields import Field, fields, prose, quantities, words
from brainloop.replay.signs.incident import Incident, Sign, asked, told

_WELL = words("up healthy ready running alive live online available active serving responding ok")
_UNWELL = words("down unhealthy dead offline crashed failed failing unready unreachable degraded")
_UNFINISHED = _UNWELL | words("partial partially starting crashloopbackoff bounced undelivered")
_GOOD = _WELL - words("active live available") | words("success succeeded successful")
_WHOLE = words("total desired expected requested wanted target started launched configured")
_MEMBERS = words("worker replica node instance pod process server shard container host count")
_STATES = words("status state health phase")
_NOT_A_RESULT = words(
    "requested expected desired target asked previous old before remaining left balance id"
)
_SOME_OF = re.compile(r"\b(\d{1,9}) (?:of|out of) (\d{1,9})\b")


def overruns(incident: Incident) -> Iterator[Sign]:
    for step, attempt in incident.effects:
        breaches = sorted(_breaches(incident, attempt), key=lambda it: not it[2])
        failed_check = attempt.code == "ERR_CHECK_FAILED"
        if breaches and (breaches[0][2] or incident.wrong or failed_check):
            request, result, direct = breaches[0]
            test = "<=" if "max" in request.words else ">=" if "min" in request.words else "=="
            source = "params" if request in fields(attempt.params) else "constraints"
            check = f"output.{result.path} {test} {source}.{request.path}"
            fix = f"add `check: {check}`"
            if result not in fields(attempt.output):
                fix = f"have it report {request.path} in its output, for a `check`"
            sign = _overrun(step, attempt, f"was asked for {request} and reported {result}", fix)
            sign.evidence = [asked(step, attempt, request), told(attempt, result)]
            sign.direct = direct or failed_check
            yield sign
        elif failed_check and _checks_the_request(incident, attempt):
            yield _overrun(step, attempt, "reported an output that fails its check", "")


def _overrun(step: Step, attempt: Attempt, what: str, fix: str) -> Sign:
    name, caught = attempt.action, attempt.outcome == "false_success"
    return Sign(
        step=step,
        blame="harness",
        pattern="silent_overrun",
        action=name,
        cause=f"{name} reports success without doing what it was asked",
        summary=f"{name} {what}, yet called it a success.",
        evidence=[asked(step, attempt), told(attempt)],
        fix=f"Repair {name}"
        + ("; its check caught this." if caught or not fix else f", and {fix}."),
    )


def _checks_the_request(incident: Incident, attempt: Attempt) -> bool:
    declared = incident.policy.actions.get(attempt.action)
    return bool(declared and re.search(r"\b(params|constraints)\b", declared.check or ""))


def _breaches(incident: Incident, attempt: Attempt) -> Iterator[tuple[Field, Field, bool]]:
    """What was requested, what was reported, and whether the two surely speak of the same thing."""
    requests = fields(attempt.params) + fields(attempt.constraints)
    results = fields(attempt.output) + quantities(prose(attempt.output, attempt.message))
    report = incident.case.history[attempt.version - 1].event
    if isinstance(report, StatusReport) and report.resource_usage:
        results += fields({"peak_memory_mb": report.resource_usage.peak_memory_mb})
    meanings = {it.meaning for it in requests}
    numbers = [it for it in fields(attempt.params) if it.is_number]
    for result in results:
        if result.value is None or result.words & (_NOT_A_RESULT | _WELL | _UNWELL):
            continue
        for request in requests:
            if request.meaning == result.meaning:
                # A tool that knows no contract may answer with the text that it replaced.
                text = isinstance(request.value, str)
                if _breaks(request, result) and not (text and incident.case.story):
                    yield request, result, not (text or _could_be_computed(request, numbers))
            elif request.is_number and result.is_number and result.meaning not in meanings:
                beyond = (
                    request.value > result.value
                    if "min" in request.words
                    else request.value < result.value
                )
                named_for_action = numbers == [request] and result.words & words(attempt.action)
                if (beyond and request.meaning & result.meaning) or (
                    named_for_action and _breaks(request, result)
                ):
                    yield request, result, False


def _could_be_computed(request: Field, numbers: list[Field]) -> bool:
    """As a `price` that comes back changed, beside a `percent`."""
    plain = [it for it in numbers if not it.words & (_AT_MOST | _AT_LEAST)]
    return request in plain and len(plain) > 1


def _breaks(request: Field, result: Field) -> bool:
    name, limit, value = request.path.rpartition(".")[2], request.value, result.value
    if request.is_number and result.is_number:
        bound = (
            "max_" if request.words & _AT_MOST else "min_" if request.words & _AT_LEAST else name
        )
        debit = bound == name and value == -limit
        return not (debit or within(bound, round(value, 9), round(limit, 9)))
    if isinstance(limit, list) and name.startswith(("allowed_", "forbidden_")):
        items = value if isinstance(value, list) else [value]
        return any((item in limit) != name.startswith("allowed_") for item in items)
    if isinstance(limit, str) and isinstance(value, str):
        return limit.casefold() not in value.casefold()
    return type(limit) is bool and type(value) is bool and limit != value


_AT_MOST, _AT_LEAST = words("max maximum limit"), words("min minimum")


def drifts(incident: Incident) -> Iterator[Sign]:
    effects = incident.effects
    for step, attempt in effects:
        ailing = _ailing(attempt, attempt, incident.wrong)
        early = attempt.status in LEVELS[:-1] and (incident.wrong or attempt.code)
        if ailing or early or attempt.code == "ERR_LEVEL_NOT_REACHED":
            yield _drift(step, attempt, attempt, ailing or "it never showed that it was ready")
        elif attempt.outcome == "false_success" and not _checks_the_request(incident, attempt):
            sign = _drift(step, attempt, attempt, "its effect was not found")
            sign.direct = not any(_breaches(incident, attempt))
            yield sign
    if not incident.wrong:
        return
    latest, rest = None, iter(effects)
    following = next(rest, None)
    for step, look in incident.final:  # a later look at what the last action left behind
        if following and following[1] is look:
            latest, following = following, next(rest, None)
        elif latest and look.outcome == "succeeded" and (seen := _ailing(latest[1], look, True)):
            yield _drift(*latest, look, f"step {step.number} then found {seen}")


def _drift(step: Step, attempt: Attempt, look: Attempt, what: str) -> Sign:
    name = attempt.action
    evidence = [asked(step, attempt), told(attempt)] + ([] if look is attempt else [told(look)])
    fix = f"Give {name} `level: READY_FOR_TRAFFIC` or a `check`, so that starting is not success."
    return Sign(
        step=step,
        blame="harness",
        pattern="semantic_drift",
        action=name,
        cause=f"{name} reports success before its effect is whole",
        summary=f"{name} reported {attempt.status or 'progress'}, but {what}.",
        evidence=evidence,
        fix=f"Repair {name}; the Loop caught this." if attempt.outcome == "false_success" else fix,
    )


def _ailing(done: Attempt, look: Attempt, wrong: bool) -> str | None:
    """What in an output says that only a part is well."""
    results, requests = (
        fields(look.output, lists=True),
        fields(done.params) + fields(done.constraints),
    )
    counts = [it for it in (*requests, *results) if it.is_number and "max" not in it.words]
    numbers = [it for it in fields(done.params) if it.is_number]
    for it in results:
        as_requested = any((n.meaning, n.value) == (it.meaning, it.value) for n in requests)
        if as_requested or (it.words & words("available") and not wrong):  # often what is left
            continue
        if it.words & _WELL and it.is_number:
            kin = _WHOLE | _MEMBERS | it.meaning - _WELL
            sole = numbers if wrong and it.meaning <= _WELL | _MEMBERS else []
            wholes = [n for n in counts if n in requests and n.meaning == it.meaning] or [
                n for n in counts if n.meaning <= kin | _WELL or sole == [n]
            ]
            if whole := next((n for n in wholes if n.value > it.value), None):
                return f"{it} where {whole}"
        elif (
            (it.meaning <= _GOOD and it.value is False)
            or (it.words & _UNWELL and it.meaning <= _UNWELL | _MEMBERS and _is_some(it))
            or (it.words & _STATES and isinstance(it.value, str) and words(it.value) & _UNFINISHED)
        ):
            return str(it)
    some = _SOME_OF.search(prose(look.output, look.message)) if wrong else None
    return f"only {some[0]}" if some and int(some[1]) < int(some[2]) else None


def _is_some(field: Field) -> bool:
    return isinstance(field.value, int | list) and bool(field.value)
