import json
import subprocess
import sys

import pytest

from brainloop import BrainLoopError
from brainloop.server.bundles import (
    assert_replays,
    assert_stopped,
    open_bundle,
    replay_bundle,
    verify_bundle,
)
from tests.evidence.make_bundles import BUNDLES
from tests.evidence.records import refunded
from tests.support import SUPPORT_POLICY, looked_up, refund

PASSING, DIVERGENT, TAMPERED = (
    BUNDLES / f"{name}.json" for name in ("passing", "divergent", "tampered")
)
KEPT = BUNDLES / "checkpoint.txt"


@pytest.fixture
def strict(tmp_path):
    file = tmp_path / "strict.policy.yaml"
    file.write_text(SUPPORT_POLICY.read_text().replace("amount > 100", "amount > 50"))
    return file


def exported(client, intent_id, folder, **options):
    file = folder / f"{intent_id}.json"
    file.write_bytes(client.export(intent_id, **options))
    return file


@pytest.mark.parametrize(
    ("bundle", "verifies", "diverges"),
    [(PASSING, True, False), (DIVERGENT, True, True), (TAMPERED, False, True)],
    ids=["passing", "divergent", "tampered"],
)
def test_the_committed_bundles_need_no_server_and_no_data(bundle, verifies, diverges, cli, folder):
    found = cli("verify", bundle, "--checkpoint", KEPT, "--json", code=int(not verifies)).json
    report = cli("replay", "--from", bundle, "--json", code=int(diverges)).json
    assert (found["ok"], report["replayed"], report["diverged"]) == (verifies, 1, diverges)
    assert not folder.exists()


def test_a_bundle_and_a_checkpoint_verify_as_an_editor_on_windows_saves_them(tmp_path):
    def saved(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    for bundle, verifies in ((PASSING, True), (TAMPERED, False)):
        file = tmp_path / bundle.name
        file.write_bytes(saved(json.dumps(json.loads(bundle.read_bytes()), indent=4)).encode())
        assert verify_bundle(file, checkpoint=saved(KEPT.read_text())).ok == verifies
    assert_replays(tmp_path / PASSING.name)


def test_a_divergence_and_a_change_are_told_apart():
    [ruling], [change] = (replay_bundle(it).divergences for it in (DIVERGENT, TAMPERED))
    assert (ruling.cause, ruling.recorded, ruling.recomputed) == ("ruling", "approved", "held")
    assert (change.cause, change.version) == ("chain", 6)
    with pytest.raises(BrainLoopError, match="was changed"), open_bundle(TAMPERED):
        pass


def test_the_helpers_fail_a_test_for_the_right_reason(strict):
    assert_replays(PASSING)
    assert_replays(PASSING, policy=SUPPORT_POLICY)
    assert_stopped(PASSING, policy=strict, rule="large-refund")
    for attempt, reason in (
        (lambda: assert_replays(DIVERGENT), "was 'approved', and is now 'held'"),
        (lambda: assert_replays(PASSING, policy=strict), "large-refund"),
        (lambda: assert_stopped(PASSING, policy=SUPPORT_POLICY), "stops nothing"),
        (lambda: assert_stopped(PASSING, policy=strict, rule="other"), "not stopped by other"),
        (lambda: assert_stopped(TAMPERED, policy=strict), "was changed"),
    ):
        with pytest.raises(AssertionError, match=reason):
            attempt()


def test_no_event_can_be_left_out_moved_or_emptied(tmp_path):
    opening, *events, closing = PASSING.read_text().splitlines()
    events = [it.removesuffix(",") for it in events]
    head, proof = events[1].partition(',"salt"')[0], events[1].rpartition(',"proof"')[2]
    emptied = f'{head},"withheld":"erased"}},"proof"{proof}'
    file = tmp_path / "bundle.json"
    for changed, ok in (
        (events, True),
        (events[:-1], False),
        ([*events[:-2], events[-1], events[-2]], False),
        ([events[0], emptied, *events[2:]], False),
        ([], False),
    ):
        file.write_text("\r\n".join([opening, ",\r\n".join(changed), closing]))
        assert verify_bundle(file).ok == ok


def test_a_kept_checkpoint_pins_the_signer_and_the_history(client, tmp_path):
    refunded(client, "i1")
    kept = client.checkpoint()
    refunded(client, "i2", "W2")

    plain, proven = (
        exported(client, "i1", tmp_path),
        exported(client, "i2", tmp_path, checkpoint=kept),
    )
    file = tmp_path / "kept.txt"
    file.write_text(kept.text)

    assert "Anyone can sign" in verify_bundle(plain).notes[0]
    assert "does not prove" in verify_bundle(plain, checkpoint=file).notes[0]
    found = verify_bundle(proven, checkpoint=file)
    assert (found.ok, found.notes) == (True, [])
    assert "another key" in verify_bundle(PASSING, checkpoint=file).fault.message


def test_a_bundle_holds_earlier_turns_and_nothing_else_of_the_project(client, tmp_path):
    client.create_key("treasurer", "admin")
    refunded(client, "unrelated", "W9")
    looked_up(client, "turn-1", "W1", conversation="c", subject="zoe")
    client.open_intent("Now refund it", id="turn-2", agent="support", conversation="c")
    assert client.propose("turn-2", refund(80.0, "W1")).ruling == "approved"
    client.open_intent("Thanks", id="turn-3", agent="support", conversation="c")

    file = exported(client, "turn-2", tmp_path)

    assert_replays(file)
    assert [it for it in ("treasurer", "unrelated", "turn-3") if it in file.read_text()] == []


def test_an_export_becomes_a_regression_test(client, cli, strict, tmp_path):
    refunded(client, "it's 1")
    bundle, test = tmp_path / "incident.json", tmp_path / "test_incident.py"
    cli("export", "it's 1", "-o", bundle, "--test", test, "--policy", strict)
    pytest_ = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", test]

    assert "assert_stopped" in test.read_text()
    assert subprocess.run(pytest_, cwd=tmp_path, capture_output=True).returncode == 0


def test_no_test_is_written_that_would_fail(client, cli, tmp_path):
    refunded(client, "i1")
    slower, test = tmp_path / "slower.yaml", tmp_path / "test_incident.py"
    slower.write_text(SUPPORT_POLICY.read_text().replace("timeout_s: 3", "timeout_s: 9"))
    done = cli("export", "i1", "-o", tmp_path / "b", "--test", test, "--policy", slower, code=2)
    assert ("not stopped" in done.stderr, test.exists()) == (True, False)


def test_an_export_replaces_only_the_same_intents_bundle(client, cli, tmp_path):
    refunded(client, "i1")
    refunded(client, "i2", "W2")
    file = exported(client, "i1", tmp_path)
    assert "not a bundle of 'i2'" in cli("export", "i2", "-o", file, code=2).stderr
    cli("export", "i1", "-o", file)


@pytest.mark.usefixtures("client")
def test_a_file_in_the_wrong_place_gets_the_option_that_takes_it(cli):
    assert "--checkpoint FILE" in cli("verify", KEPT, code=2).stderr
    assert "--from FILE" in cli("show", PASSING, code=2).stderr


def test_a_bundle_travels_over_http(server, client, tmp_path):
    refunded(client, "i1")
    assert_replays(exported(server.client("vi", "viewer"), "i1", tmp_path))


@pytest.mark.parametrize("text", ["", "[]", '{"format": "other"}', "\x00\xff"])
def test_a_file_that_is_no_bundle_is_refused(text, tmp_path):
    file = tmp_path / "bundle.json"
    file.write_bytes(text.encode("latin-1"))
    with pytest.raises(BrainLoopError, match="not a bundle"):
        verify_bundle(file)
