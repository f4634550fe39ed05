"""The inspection line's past, so that charts and an SLA report have something to show.

The panels, times, verdicts and the server's heartbeat are made up, and the intents are tagged
`simulated`. The rulings are the real Loop's, on a supplied clock. In the first month the rule on
long scratches is in shadow.
"""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta
from functools import partial
from random import Random
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import Raw, json

from brainloop.demo.inspection import grade_for
from brainloop.demo.premises import POLICIES, SUPERVISOR
from brainloop.domain import commands
from brainloop.domain.alerts import HEARTBEAT, HeartbeatKept
from brainloop.domain.contracts import Contract
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.loop import Stamp
from brainloop.domain.project import apply_policy, declare
from brainloop.domain.requests import Item, Outage
from brainloop.domain.streams import INTENT
from brainloop.domain.values import SECOND, Object, to_ns
from brainloop.domain.views import Answer, Caller
from brainloop.ingest.dispatch import Dispatcher
from brainloop.sdk.operations import COMMAND_TYPES
from brainloop.server.batches import job_for
from brainloop.store.committer import Committer
from brainloop.store.draft import Draft

ZONE = ZoneInfo("Asia/Shanghai")
PANELS_A_DAY = 24
CANARY_SHARE = 0.05
PARTS = {"door": "车门", "bonnet": "引擎盖", "wing": "翼子板"}
_NAMES = {it.shape: it.name for it in COMMAND_TYPES}


class Shift:
    """One working day, which is one commit: else a running server would find its steps overdue."""

    def __init__(self, draft: Draft, caller: Caller, day: date) -> None:
        self.draft, self.caller, self.day = draft, caller, day
        self.start = datetime.combine(day, time(8), ZONE)
        self.now_ns, self.dice = to_ns(self.start), Random(day.toordinal())
        self.dispatcher = Dispatcher(draft, caller, lambda: self.now_ns)
        self.bad_day = day.weekday() == 1 and 8 <= day.day <= 14  # the camera's cable is loose
        self.intent_id, self.sent = "", 0

    def work(self) -> None:
        midnight_ns = to_ns(datetime.combine(self.day, time(), ZONE))
        watched = HeartbeatKept(
            start_ns=midnight_ns, end_ns=midnight_ns + 86_400 * SECOND, agent="inspection"
        )
        heartbeat = self.draft.stream(self.caller.project, HEARTBEAT)
        stamp = Stamp(max(watched.end_ns, heartbeat.at_ns), SUPERVISOR)
        self.draft.append(heartbeat, watched, stamp)
        if self.bad_day:
            start, reason = self.start + timedelta(hours=3), "Simulated: the cable is replaced."
            end, name = start + timedelta(seconds=110), f"demo-sim-{self.day}"
            outage = Outage(id=name, start=start, end=end, agent="inspection", reason=reason)
            self.dispatcher.change_project(lambda project: declare(project, outage))
        for number in range(PANELS_A_DAY):
            self.now_ns = to_ns(self.start + timedelta(minutes=20 * number))
            self.wait(5, 200)
            self.inspect(f"{self.day:%Y%m%d}-{number:02}")

    def inspect(self, panel: str) -> None:
        dice, self.intent_id, self.sent = self.dice, f"demo-sim-{panel}", 0
        part, scratch_mm = dice.choice(list(PARTS)), round(dice.expovariate(1 / 2.5), 1)
        goal = f"检查{PARTS[part]} / Inspect {part} {panel}"
        tags = {"simulated": "true", "part": part}
        self.send(commands.Intent, id=self.intent_id, goal=goal, agent="inspection", tags=tags)
        self.photograph(self.act("photograph", {"panel": panel}, "Take its picture.").contracts[0])
        canary = dice.random() < CANARY_SHARE
        self.measure(panel, scratch_mm, canary, "Look for scratches.")
        if scratch_mm == 1.0:  # the same picture then gives another length: its output drifts
            scratch_mm = 1.1
            self.measure(panel, scratch_mm, canary, "It lies on the line between two grades.")

        right = grade_for(scratch_mm)
        given = "minor" if dice.random() < {"severe": 0.25, "pass": 0.006}.get(right, 0) else right
        for grade in (given, right):
            params, reason = {"panel": panel, "grade": grade}, f"The scratch is {scratch_mm} mm."
            if contracts := self.act("grade", params, reason, next_stage="grading").contracts:
                break
        self.report(contracts[0], 0.1, output=params)
        self.think(kind="finish", reason="The panel is graded.")
        self.review(grade, right)

    def photograph(self, contract: Contract) -> None:
        while contract.action_type == "photograph":
            if self.dice.random() > (0.3 if self.bad_day else 0.015):
                break
            failure = {"error_code": "ERR_NO_FRAME", "message": "The camera sent no frame."}
            [contract] = self.report(contract, 1.8, "FAILED", **failure).contracts
            self.wait(0.1, 0.11)
            self.send(commands.Claim, action_id=contract.action_id)
        self.report(contract, 0.4, output={"width_px": 2048})

    def measure(self, panel: str, scratch_mm: float, canary: bool, reason: str) -> None:
        """Version 2 is on trial. It is quicker, and disagrees on long scratches."""
        [contract] = self.act("measure", {"panel": panel}, reason).contracts
        output = {"scratch_mm": scratch_mm}
        if canary:
            trial: Object = {"version": "2", "canary": True, "matches_stable": scratch_mm < 6}
            self.report(contract, 0.3, output=output, **trial)
        else:
            self.report(contract, 0.5, output=output, version="1")

    def review(self, given: str, right: str) -> None:
        """A gauge further down checks most panels, and a person samples some."""
        draw = self.dice.random()
        if draw < 0.85:
            self.wait(120, 600)
            how = {"basis": "sample"} if draw < 0.3 else {"source": "check"}
            verdict, reason = ("right", "") if given == right else ("wrong", f"It is {right}.")
            self.send(commands.Verdict, verdict=verdict, reason=reason, **how)

    def act(self, action: str, params: Object, reason: str, **fields: Any) -> Answer:
        request = commands.ActionRequest(action_type=action, params=params)
        return self.think(kind="act", reason=reason, actions=(request,), **fields)

    def think(self, **fields: Any) -> Answer:
        self.wait(0.4, 1.3)
        read, written = self.dice.randint(700, 1400), self.dice.randint(40, 120)
        spend = {
            "input_tokens": read,
            "output_tokens": written,
            "cost_usd": (read + 4 * written) / 1e6,
        }
        return self.send(commands.StepDecision, model="simulated", **spend, **fields)

    def report(
        self, contract: Contract, about_s: float, status: str = "SUCCESS", **fields: Any
    ) -> Answer:
        start_ns = self.now_ns
        self.wait(about_s * 0.7, about_s * 1.3)
        fields |= {"action_id": contract.action_id, "start_ns": start_ns, "end_ns": self.now_ns}
        return self.send(commands.StatusReport, status=status, **fields)

    def wait(self, least_s: float, most_s: float) -> None:
        self.now_ns += int(self.dice.uniform(least_s, most_s) * SECOND)

    def send(self, shape: type, **fields: Any) -> Answer:
        self.sent += 1
        body = Raw(json.encode({"id": f"c{self.sent}", **fields}))
        item = Item(type=_NAMES[shape], body=body, intent_id=self.intent_id)
        reply = job_for(self.caller, item, lambda: self.now_ns)(self.draft)
        if reply.problem:
            raise BrainLoopError(reply.problem.code, reply.problem.detail)
        assert reply.answer
        return reply.answer


def simulate(committer: Committer, project: str, today: date) -> int:
    """From the first of the month before last, until yesterday. Returns the count of intents."""
    caller = Caller(SUPERVISOR, "admin", project, local=True)
    last_month = _month_before(today)
    days = list(_workdays(_month_before(last_month), today))
    policy = (POLICIES / "inspection.policy.yaml").read_text()
    in_shadow = policy.replace("shadow: false", "shadow: true")

    def work(day: date, draft: Draft) -> bool:
        if draft.stream(project, f"{INTENT}demo-sim-{day:%Y%m%d}-00").version:
            return False
        shift = Shift(draft, caller, day)
        known = shift.dispatcher.world.project
        texts = [it.source.text for it in known.versions.values() if it.name == "demo-inspection"]
        if known.halts or texts not in ([], [in_shadow], [in_shadow, policy]):
            return False  # you have stepped in, and this script knows only its own policy
        text = in_shadow if day < last_month and policy not in texts else policy
        if text not in texts:
            shift.dispatcher.change_project(lambda it: apply_policy(it, text, "the demo's policy"))
        shift.work()
        return True

    return PANELS_A_DAY * sum(committer.write(partial(work, day)) for day in days)


def _month_before(day: date) -> date:
    return (day.replace(day=1) - timedelta(days=1)).replace(day=1)


def _workdays(first: date, until: date) -> Iterator[date]:
    days = (first + timedelta(days=n) for n in range((until - first).days))
    return (day for day in days if day.weekday() < 5)
