"""Writes the files of the current format: `python -m tests.formats.freeze`.

They stand for what users have stored, so those of a released format are never made again.
"""

import json
import shutil
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import brainloop
from brainloop.domain.commands import Intent, Run, TacticalAnswer, TacticalRequest
from brainloop.domain.envelope import FORMAT
from brainloop.domain.spans import Span
from brainloop.domain.values import from_ns
from brainloop.server.recovery import back_up
from brainloop.store.settings import settings_from
from tests.evidence.records import refunded
from tests.formats.fields import promises
from tests.support import ROOT, SUPPORT_POLICY, Clock, act, figures, looked_up, refund


def record(client, clock):
    client.apply_policy(SUPPORT_POLICY)
    client.apply_sla(ROOT / "examples" / "inspection.sla.yaml")
    client.create_key("gone", "viewer")
    client.revoke_keys("gone")
    refunded(client, "archived", "W1")
    clock.advance(86_400)
    client.archive(from_ns(clock.ns))
    refunded(client, "encrypted", "W2", subject="kept@example.com", conversation="chat")
    refunded(client, "erased", "W3", subject="gone@example.com")
    client.erase("gone@example.com")
    client.verdict("encrypted", "wrong", reason="The customer wanted an exchange.")
    client.legal_hold(intent_id="encrypted", reason="A dispute.")

    client.open_intent("Look again", id="cancelled", agent="support", tags={"task": "look"})
    action_id = (
        client.propose("cancelled", act("look_up_order", {"order": "W4"})).contracts[0].action_id
    )
    client.send(
        "cancelled",
        TacticalRequest(id="t", action_id=action_id, question="Where?", options=("a", "b")),
    )
    client.send("cancelled", TacticalAnswer(id="u", request="t", choice="b"))
    client.report("cancelled", action_id, "FAILED", error_code="ERR_BUSY")
    client.propose("cancelled", act("no_such_action", {}))
    client.cancel("cancelled", reason="No longer wanted.")

    times = {"start_ns": clock.ns, "end_ns": clock.ns + 2 * 10**9}
    spans = (
        Span(id="m", kind="model", model="m1", input_tokens=12, output_tokens=3, **times),
        Span(id="t", kind="tool", name="search", output="车门 " * 3000, **times),
        Span(id="r", kind="run", **times),
    )
    client.send(None, Run(intent=Intent(id="observed", goal="Search", agent="other"), spans=spans))
    client.outage(from_ns(clock.ns - 60 * 10**9), from_ns(clock.ns))
    client.halt("other")

    looked_up(client, "waiting", "W5")
    client.propose("waiting", refund(200, "W5", id="large"))


def main():
    home, clock = Path(__file__).with_name(str(FORMAT)), Clock()
    shutil.rmtree(home, ignore_errors=True)
    home.mkdir()
    (home / "fields.txt").write_text("\n".join(sorted(promises())) + "\n")
    with TemporaryDirectory() as scratch:
        folder = Path(scratch, "data")
        with brainloop.open(folder, actor="ana", clock=clock) as client:
            record(client, clock)
            (home / "bundle.json").write_bytes(client.export("encrypted"))
            (home / "checkpoint.txt").write_bytes(client.checkpoint().text.encode())
            expected = {"at_ns": clock.ns, "kpis": figures(client.kpis())}
        (home / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
        back_up(settings_from(folder), home / "backup.gz")
        with tarfile.open(home / "data.tar.gz", "w:gz") as packed:
            for path in (*folder.glob("events.sqlite*"), folder / "keyring", folder / "archive"):
                packed.add(path, path.name)


if __name__ == "__main__":
    main()
