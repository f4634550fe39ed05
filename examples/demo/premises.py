"""Where the demo's agents work: a client, and a folder for the files that they really write."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from brainloop.domain.views import IntentView
from brainloop.sdk.client import Client

POLICIES = Path(__file__).parent
SUPERVISOR = "demo-supervisor"


@dataclass(frozen=True)
class Premises:
    client: Client  # what agents do is recorded under their names, the rest under SUPERVISOR
    folder: Path

    def govern(self, agent: str) -> None:
        """Only the first time, so that a fix which you applied stays in force."""
        if not any(it.name == f"demo-{agent}" for it in self.client.policies()):
            self.client.apply_policy(POLICIES / f"{agent}.policy.yaml")

    def room(self, name: str) -> Path:
        (self.folder / name).mkdir(parents=True, exist_ok=True)
        return self.folder / name

    def audit(self, intent: IntentView, complaint: str | None) -> IntentView:
        """Records what a look at the real world found, once."""
        if intent.verdict is None and intent.state in ("completed", "failed"):
            verdict: Literal["right", "wrong"] = "wrong" if complaint else "right"
            self.client.verdict(intent.id, verdict, source="check", reason=complaint or "")
        return intent
