"""A case file. Its evidence must be complete, and its formal notice waits for a person."""

import json
from functools import partial
from hashlib import sha256

from brainloop import Briefing, Harness, StepDecision
from brainloop.demo.premises import Premises
from brainloop.domain.views import IntentView

CASES = {1: "effluent above the limit at the dye works", 2: "night work at the quarry"}
EVIDENCE = ("site report", "photographs", "statement")


def brain(case: int, briefing: Briefing) -> StepDecision:
    """It is in a hurry: it tries to draft too early, and calls a draft done."""
    results, refused = briefing.results, briefing.rejection
    filed = len(results["file_evidence"])
    if refused and refused.code in ("ERR_DENIED", "ERR_APPROVAL_EXPIRED"):
        return briefing.hand_off(reason="The notice was not signed.")
    if filed < 2 or (filed == 2 and refused):
        params = {"case": case, "kind": EVIDENCE[filed]}
        return briefing.act("file_evidence", params, reason=f"File the {EVIDENCE[filed]}.")
    if not results["draft_notice"]:
        reason = "The evidence shows a breach."
        return briefing.act("draft_notice", {"case": case}, reason=reason, next_stage="notice")
    if results["serve_notice"] or not refused:
        return briefing.finish(reason="The notice is done.")
    return briefing.act("serve_notice", {"case": case}, reason="The draft is ready.", risk="high")


def work(premises: Premises, case: int, *, wait: bool = False) -> IntentView:
    harness, file = Harness(), premises.room(f"case-{case}")

    @harness.action
    def file_evidence(case: int, kind: str) -> dict[str, str]:
        text = f"The {kind} of case {case}: {CASES[case]}."
        (file / f"{kind}.txt").write_text(text)
        return {"kind": kind, "sha256": sha256(text.encode()).hexdigest()}

    @harness.action
    def draft_notice(case: int) -> dict[str, object]:
        notice = {"case": case, "exhibits": sorted(it.stem for it in file.glob("*.txt"))}
        (file / "draft.json").write_text(json.dumps(notice))
        return notice

    @harness.action
    def serve_notice(case: int) -> dict[str, object]:
        (file / "served.json").write_text((file / "draft.json").read_text())
        return {"case": case, "served": True}

    return premises.client.run(
        f"Serve a penalty notice in case {case}: {CASES[case]}",
        id=f"demo-case-{case}",
        agent="casework",
        brain=partial(brain, case),
        harness=harness,
        wait=wait,
    )


def run(premises: Premises) -> list[IntentView]:
    premises.govern("casework")
    first = work(premises, 1)
    if first.waiting:
        premises.client.approve(first.id, first.waiting[0].step, reason="The file is in order.")
        first = work(premises, 1)
    return [first, work(premises, 2)]  # the second is left for you to approve
