"""A silent overrun: asked to keep 7 days of backups, the tool keeps 30 and reports success."""

from functools import partial

from brainloop import Briefing, Harness, StepDecision
from brainloop.demo.premises import Premises
from brainloop.domain.views import IntentView

KEEP_DAYS = 7
LOCAL_SETTINGS = {"db-2": {"keep_days": 30}}  # left on the host, and they outrank what is asked


def brain(host: str, briefing: Briefing) -> StepDecision:
    if briefing.results["prune_backups"]:
        return briefing.finish(reason="The old backups are gone.")
    params = {"host": host, "keep_days": KEEP_DAYS}
    return briefing.act("prune_backups", params, reason="Retention is one week.")


def run(premises: Premises) -> list[IntentView]:
    harness = Harness()

    @harness.action
    def prune_backups(host: str, keep_days: int) -> dict[str, object]:
        keep_days = LOCAL_SETTINGS.get(host, {}).get("keep_days", keep_days)
        old = sorted(premises.room(host).glob("*.dump"))[keep_days:]
        for backup in old:
            backup.unlink()
        return {"host": host, "keep_days": keep_days, "deleted": len(old)}

    def prune(number: int, host: str) -> IntentView:
        disk = premises.room(host)
        if not any(disk.iterdir()):
            for age in range(45):
                (disk / f"{age:02}-days-old.dump").write_text("a backup")
        intent = premises.client.run(
            f"Keep {KEEP_DAYS} days of backups on {host}",
            id=f"demo-backups-{number}",
            agent="backups",
            tags={"task": "prune backups"},
            brain=partial(brain, host),
            harness=harness,
        )
        too_many = len(list(disk.iterdir())) > KEEP_DAYS
        return premises.audit(intent, f"The disk of {host} is filling up." if too_many else None)

    premises.govern("backups")
    return [prune(1, "db-1"), prune(2, "db-2")]
