"""Writes the bundles that the tests replay: `python -m tests.evidence.make_bundles`.

They stand for histories in users' hands, so make them again only when the event format changes.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import brainloop
from brainloop.domain.policy_file import parse_policy
from brainloop.domain.project import Version
from tests.evidence.records import refunded
from tests.support import SUPPORT_POLICY, Clock

BUNDLES = Path(__file__).with_name("bundles")


def main():
    with (
        TemporaryDirectory() as folder,
        brainloop.open(folder, actor="ana", clock=Clock()) as client,
    ):
        client.apply_policy(SUPPORT_POLICY)
        refunded(client, "passing", "W1", 80.0)
        # A Loop with a fault: it pays $180 without asking, which the recorded policy forbids.
        lax = parse_policy(SUPPORT_POLICY.read_text().replace("amount > 100", "amount > 1000"))
        with patch.object(Version, "policy", property(lambda _: lax)):
            refunded(client, "divergent", "W2", 180.0)
        passing = client.export("passing")
        (BUNDLES / "passing.json").write_bytes(passing)
        (BUNDLES / "divergent.json").write_bytes(client.export("divergent"))
        (BUNDLES / "tampered.json").write_bytes(passing.replace(b":80.0", b":8.0"))
        (BUNDLES / "checkpoint.txt").write_bytes(client.checkpoint().text.encode())


if __name__ == "__main__":
    main()
