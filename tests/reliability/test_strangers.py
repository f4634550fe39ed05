"""A policy, an SLA or a bundle from a stranger. Each aims at a trap that the test has set."""

import ast
import json
import os
import select
import socket
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

import brainloop
import brainloop.server.projects
from brainloop.domain import project
from brainloop.domain.errors import BrainLoopError
from brainloop.domain.policy_file import parse_policy
from brainloop.projections.sla.file import parse_sla
from tests.support import SUPPORT_POLICY, looked_up


@pytest.fixture
def traps(tmp_path):
    """A file that tells when it is opened, a listener, and a file that only code would make."""
    bait, made, opened = tmp_path / "bait", tmp_path / "made", threading.Event()
    os.mkfifo(bait)

    def watch():
        with bait.open("w"):
            opened.set()

    threading.Thread(target=watch, daemon=True).start()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        yield SimpleNamespace(file=bait, made=made, url=url)
        sprung = opened.is_set(), made.exists(), bool(select.select([listener], [], [], 0)[0])
    os.close(os.open(bait, os.O_RDONLY | os.O_NONBLOCK))
    assert sprung == (False, False, False)


def tags(traps):
    return [
        f"!!python/object/apply:os.mkdir ['{traps.made}']",
        f"!!python/object/new:pathlib.Path ['{traps.made}']",
        f"!include {traps.file}",
    ]


def policies(traps):
    action = "name: support\nactions:\n  look_up_order:\n    effect: read\n    "
    schemas = [
        {key: target}
        for key in ("$ref", "$dynamicRef", "$schema")
        for target in (traps.url, traps.file.as_uri())
    ]
    schemas.append({"$id": traps.url, "properties": {"order": {"$ref": "other.json"}}})
    checks = [f"__import__('os').mkdir('{traps.made}')", f"open('{traps.file}').read() == ''"]
    return [
        *(f"name: {it}" for it in tags(traps)),
        *(f"{action}params: {json.dumps(it)}" for it in schemas),
        *(f"{action}check: {json.dumps(it)}" for it in checks),
    ]


def test_a_policy_or_an_sla_reaches_nothing(traps):
    for text in policies(traps):
        with suppress(BrainLoopError):
            parse_policy(text)
            assert "$schema" in text  # which only names a dialect
    for tag in tags(traps):
        with pytest.raises(BrainLoopError):
            parse_sla(f"name: {tag}")


def test_the_text_of_an_sla_fetches_nothing_for_its_report(traps, client, cli, tmp_path):
    name, customer = (f'</style><img src="{it}">' for it in (traps.url, traps.file.as_uri()))
    objectives = [{"kpi": "false_success_rate", "at_most": "1%"}]
    sla, pdf = tmp_path / "sla.yaml", tmp_path / "report.pdf"
    sla.write_text(json.dumps({"name": name, "customer": customer, "objectives": objectives}))
    cli("report", sla, "--month", "2026-01", "-o", pdf)
    assert pdf.read_bytes().startswith(b"%PDF")


def test_a_well_signed_bundle_with_a_hostile_policy_reaches_nothing(traps, tmp_path, monkeypatch):
    harmless = parse_policy(SUPPORT_POLICY.read_text())
    hostile = [it for it in policies(traps) if "$schema" not in it]
    for n, text in enumerate(hostile):
        bundle, policy = tmp_path / f"{n}.json", tmp_path / f"{n}.yaml"
        policy.write_text(text)
        with monkeypatch.context() as patch, brainloop.open(tmp_path / f"stranger-{n}") as stranger:
            for module in (project, brainloop.server.projects):  # the stranger's own build
                patch.setattr(module, "parse_policy", lambda *_: harmless)
            stranger.apply_policy(policy)
            looked_up(stranger, "i1")
            bundle.write_bytes(stranger.export("i1"))
        with pytest.raises((BrainLoopError, AssertionError), match=r"policy:\d+: "):
            brainloop.assert_replays(bundle)


def test_an_intents_id_is_only_text_in_the_test_that_export_writes(client, cli, tmp_path):
    intent_id = 'x"""+str(exit(7))+"""\'+exit(7)+\''
    looked_up(client, intent_id)
    cli("export", intent_id, "-o", tmp_path / "b.json", "--test", tmp_path / "test_it.py")
    tree = ast.parse((tmp_path / "test_it.py").read_text())
    assert "exit" not in {it.id for it in ast.walk(tree) if isinstance(it, ast.Name)}
