"""An inspection line, with a tactical request, a business rule, a fallback and people's review."""

from dataclasses import dataclass
from functools import partial

from brainloop import ActionContext, ActionFailed, Briefing, Harness
from brainloop.demo.premises import Premises
from brainloop.domain.views import IntentView
from brainloop.sdk.briefing import Thought

PANEL_MM, WIDEST_PX = 100, 2000


@dataclass(frozen=True)
class Panel:
    scratch_mm: float
    width_px: int = 1000
    camera_works: bool = True


PANELS = {
    "P1": Panel(0.4),
    "P2": Panel(2.2, width_px=4000),  # too large to measure, so the Harness asks the Brain
    "P3": Panel(6.1),  # the Brain is lenient, and the rule is not
    "P4": Panel(1.5, camera_works=False),
}


def grade_for(scratch_mm: float) -> str:
    return "severe" if scratch_mm > 5 else "minor" if scratch_mm > 1 else "pass"


def brain(panel: str, briefing: Briefing) -> Thought:
    if briefing.tactic:
        return briefing.choose("downscale", reason="Cropping could cut the scratch off.")
    results = briefing.results
    if not (results["photograph"] or results["photograph_spare"]):
        return briefing.act("photograph", {"panel": panel}, reason="Take its picture.")
    if not results["measure"]:
        return briefing.act("measure", {"panel": panel}, reason="Look for scratches.")
    if results["grade"]:
        return briefing.finish(reason="The panel is graded.")
    scratch_mm = results["measure"][-1]["scratch_mm"]
    grade, reason = grade_for(scratch_mm), f"The scratch is {scratch_mm} mm."
    if grade == "severe" and not briefing.rejection:
        grade, reason = "minor", "The scratch is long, but it looks shallow."
    params = {"panel": panel, "grade": grade}
    return briefing.act("grade", params, reason=reason, next_stage="grading")


def run(premises: Premises) -> list[IntentView]:
    client, line, harness = premises.client, premises.room("line"), Harness()

    @harness.action
    def photograph(panel: str) -> dict[str, int]:
        if not PANELS[panel].camera_works:
            raise ActionFailed("The camera sent no frame.", code="ERR_NO_FRAME")
        return photograph_spare(panel)

    @harness.action
    def photograph_spare(panel: str) -> dict[str, int]:
        """A line-scan picture: one row of grey values, dark where the scratch is."""
        width_px = PANELS[panel].width_px
        dark_px = round(PANELS[panel].scratch_mm / PANEL_MM * width_px)
        (line / f"{panel}.raw").write_bytes(bytes(dark_px).center(width_px, b"\xe0"))
        return {"width_px": width_px}

    @harness.action(version="1")
    def measure(context: ActionContext, panel: str) -> dict[str, float]:
        row = (line / f"{panel}.raw").read_bytes()
        px_a_mm = len(row) / PANEL_MM
        if len(row) > WIDEST_PX:
            question = f"The picture is {len(row)} px wide, and {WIDEST_PX} can be measured."
            match context.ask(question, ["downscale", "crop", "reject"], default="reject"):
                case "downscale":
                    row, px_a_mm = row[::2], px_a_mm / 2
                case "crop":
                    row = row[:WIDEST_PX]
                case _:
                    raise ActionFailed(question, code="ERR_IMAGE_TOO_LARGE", retryable=False)
        return {"scratch_mm": round(row.count(0) / px_a_mm, 1)}

    @harness.action
    def grade(panel: str, grade: str) -> dict[str, str]:
        (line / f"{panel}.grade").write_text(grade)
        return {"panel": panel, "grade": grade}

    def inspect(panel: str) -> IntentView:
        intent = client.run(
            f"Inspect panel {panel}",
            id=f"demo-inspection-{panel[1:]}",
            agent="inspection",
            brain=partial(brain, panel),
            harness=harness,
        )
        if intent.state == "completed" and intent.verdict is None:
            right = intent.results["grade"][-1]["grade"] == grade_for(PANELS[panel].scratch_mm)
            client.verdict(intent.id, "right" if right else "wrong", basis="sample")
        return intent

    premises.govern("inspection")
    return [inspect(panel) for panel in PANELS]
